/* Reaches the CUDA runtime through this library's import table, as a program built with
 * `nvcc --cudart shared` does. The symbols bind to the libcudart that the worker has loaded.
 * Reproducers embed this file, so it includes no header of ours. */
#include <stddef.h>

typedef int cudaError_t;
cudaError_t cudaMalloc(void **devPtr, size_t size);
cudaError_t cudaFree(void *devPtr);

/* Allocates GPU memory with cudaMalloc. */
cudaError_t ucxdiag_allocate(void **address, size_t size)
{
    return cudaMalloc(address, size);
}

/* Frees it with cudaFree. */
cudaError_t ucxdiag_free(void *address)
{
    return cudaFree(address);
}
