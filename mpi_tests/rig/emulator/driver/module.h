/* What loading a kernel and launching one share. */
#pragma once

#include "../kernel.h"
#include "driver.h"

#define MOST_PARAMETERS 8

/* The parameters lie in one block, each aligned as a C value of its size would be. */
struct function {
    struct handle handle;
    struct function *next;
    struct emulated_kernel kernel;
    size_t parameter_count, offsets[MOST_PARAMETERS], block_size;
};
