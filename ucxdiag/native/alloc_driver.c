/* Reaches the CUDA driver through this library's import table, as a program linked with -lcuda
 * does. The symbols bind to the libcuda that the worker has already loaded. Reproducers embed
 * this file, so it includes no header of ours. */
#include <stddef.h>

typedef int CUresult;
typedef unsigned long long CUdeviceptr;
CUresult cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize);
CUresult cuMemFree_v2(CUdeviceptr dptr);

/* Allocates GPU memory with cuMemAlloc. */
CUresult ucxdiag_allocate(CUdeviceptr *address, size_t size)
{
    return cuMemAlloc_v2(address, size);
}

/* Frees it with cuMemFree. */
CUresult ucxdiag_free(CUdeviceptr address)
{
    return cuMemFree_v2(address);
}
