/* Reaches the CUDA runtime through this library's import table, as a program built with
 * `nvcc --cudart shared` does. The symbols bind to the libcudart that the worker has loaded. */
#include <stddef.h>

int cudaMalloc(void **address, size_t size);
int cudaFree(void *address);

int ucxdiag_allocate(void **address, size_t size)
{
    return cudaMalloc(address, size);
}

int ucxdiag_free(void *address)
{
    return cudaFree(address);
}
