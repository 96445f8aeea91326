/* Kernels and a host function for the tests of the emulated driver's streams. */
#include <unistd.h>

#include "../rig/emulator/kernel.h"

/* This takes a byte to add, and the address of a word for each thread. */
static void add(void **parameters, size_t threads, void *(*reach)(uintptr_t))
{
    uint32_t *words = reach(*(uintptr_t *)parameters[1]);
    for (size_t i = 0; i < threads; i++)
        words[i] += *(uint8_t *)parameters[0];
}

void spin_on(volatile uint32_t *flag)
{
    while (!*flag)
        usleep(100);
}

static void spin(void **parameters, size_t threads, void *(*reach)(uintptr_t))
{
    spin_on(reach(*(uintptr_t *)parameters[0]));
}

static const struct emulated_kernel kernels[] = {{"add", add, {1, 8}}, {"spin", spin, {8}}, {NULL}};
const struct emulated_module image = {EMULATED_MODULE_MAGIC, kernels};
