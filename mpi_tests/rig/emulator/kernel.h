/* Kernels written as host C functions. cuModuleLoadData takes an emulated_module as its image. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define EMULATED_MODULE_MAGIC "HOSTKRN"

/* `run` is called once a launch, with copies of the parameters. `reach` gives the CPU's view
 * of a device, pinned or managed address, and NULL for any other. The sizes end at the first 0. */
struct emulated_kernel {
    const char *name;
    void (*run)(void **parameters, size_t threads, void *(*reach)(uintptr_t device_address));
    size_t parameter_sizes[8];
};

/* The kernels end with one whose name is NULL. */
struct emulated_module {
    char magic[8];
    const struct emulated_kernel *kernels;
};
