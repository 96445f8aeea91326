/* Reaches the CUDA driver through this library's import table, as a program linked with -lcuda
 * does. The symbols bind to the libcuda that the worker has already loaded. */
#include <stddef.h>

int cuMemAlloc_v2(unsigned long long *address, size_t size);
int cuMemFree_v2(unsigned long long address);

int ucxdiag_allocate(unsigned long long *address, size_t size)
{
    return cuMemAlloc_v2(address, size);
}

int ucxdiag_free(unsigned long long address)
{
    return cuMemFree_v2(address);
}
