/* What the files of the emulated libcudart share. */
#pragma once

#include "../abi.h"
#include "../export.h"

#define PUBLIC __attribute__((visibility("default")))

/* Every argument of the driver's API is an integer or a pointer. */
typedef int (*driver_function)(uintptr_t, ...);
driver_function driver_entry(const char *name);
#define DRIVER(name, first, ...) driver_entry(#name)((uintptr_t)(first), ##__VA_ARGS__)

/* Make sure that this thread has a context, as most runtime calls do first. */
int enter_context(void);
PUBLIC int cudaGetDevice(int *device);

/* Keep a failure for cudaGetLastError, and return it. */
int record(int status);

#define WITH_DRIVER(...) record(DRIVER(cuInit, 0) ?: DRIVER(__VA_ARGS__))
#define WITH_CONTEXT(...) record(enter_context() ?: DRIVER(__VA_ARGS__))
