/* Allocations, copies and questions about pointers. */
#include "runtime.h"

/* The runtime, unlike the driver, allows an empty allocation. */
static int empty(void **address)
{
    *address = NULL;
    return record(enter_context());
}

PUBLIC int cudaMalloc(void **address, size_t size)
{
    return size ? WITH_CONTEXT(cuMemAlloc_v2, address, size) : empty(address);
}

PUBLIC int cudaMallocPitch(void **address, size_t *pitch, size_t width, size_t height)
{
    return WITH_CONTEXT(cuMemAllocPitch_v2, address, pitch, width, height, 4);
}

PUBLIC int cudaMallocManaged(void **address, size_t size, unsigned flags)
{
    return size ? WITH_CONTEXT(cuMemAllocManaged, address, size, flags) : empty(address);
}

PUBLIC int cudaHostAlloc(void **address, size_t size, unsigned flags)
{
    return size ? WITH_CONTEXT(cuMemHostAlloc, address, size, flags) : empty(address);
}

PUBLIC int cudaMallocHost(void **address, size_t size)
{
    return cudaHostAlloc(address, size, 0);
}

PUBLIC int cudaFree(void *address)
{
    return address ? WITH_CONTEXT(cuMemFree_v2, address) : record(enter_context());
}

PUBLIC int cudaFreeHost(void *address)
{
    return address ? WITH_CONTEXT(cuMemFreeHost, address) : record(enter_context());
}

PUBLIC int cudaHostRegister(void *address, size_t size, unsigned flags)
{
    return WITH_CONTEXT(cuMemHostRegister_v2, address, size, flags);
}

PUBLIC int cudaHostUnregister(void *address)
{
    return WITH_CONTEXT(cuMemHostUnregister, address);
}

PUBLIC int cudaHostGetDevicePointer(void **device, void *host, unsigned flags)
{
    return WITH_CONTEXT(cuMemHostGetDevicePointer_v2, device, host, flags);
}

PUBLIC int cudaMallocAsync(void **address, size_t size, void *stream)
{
    return WITH_CONTEXT(cuMemAllocAsync, address, size, stream);
}

PUBLIC int cudaMallocAsync_ptsz(void **address, size_t size, void *stream)
{
    return WITH_CONTEXT(cuMemAllocAsync_ptsz, address, size, stream);
}

PUBLIC int cudaMallocFromPoolAsync(void **address, size_t size, void *pool, void *stream)
{
    return WITH_CONTEXT(cuMemAllocFromPoolAsync, address, size, pool, stream);
}

PUBLIC int cudaMallocFromPoolAsync_ptsz(void **address, size_t size, void *pool,
                                        void *stream)
{
    return WITH_CONTEXT(cuMemAllocFromPoolAsync_ptsz, address, size, pool, stream);
}

PUBLIC int cudaFreeAsync(void *address, void *stream)
{
    return WITH_CONTEXT(cuMemFreeAsync, address, stream);
}

PUBLIC int cudaFreeAsync_ptsz(void *address, void *stream)
{
    return WITH_CONTEXT(cuMemFreeAsync_ptsz, address, stream);
}

PUBLIC int cudaDeviceGetDefaultMemPool(void **pool, int device)
{
    return WITH_DRIVER(cuDeviceGetDefaultMemPool, pool, device);
}

PUBLIC int cudaMemGetInfo(size_t *available, size_t *total)
{
    return WITH_CONTEXT(cuMemGetInfo_v2, available, total);
}

/* Addresses are unified, so the direction of a copy adds nothing. */
PUBLIC int cudaMemcpyAsync(void *target, const void *source, size_t size, int direction,
                           void *stream)
{
    return WITH_CONTEXT(cuMemcpyAsync, target, source, size, stream);
}

PUBLIC int cudaMemcpy(void *target, const void *source, size_t size, int direction)
{
    return WITH_CONTEXT(cuMemcpy, target, source, size);
}

static struct copy_2d rows(CUdeviceptr target, size_t target_pitch, CUdeviceptr source,
                           size_t source_pitch, size_t width, size_t height)
{
    return (struct copy_2d){
        .source = {.type = MEMORY_UNIFIED, .device = source, .pitch = source_pitch},
        .target = {.type = MEMORY_UNIFIED, .device = target, .pitch = target_pitch},
        .width = width,
        .height = height,
    };
}

PUBLIC int cudaMemcpy2DAsync(CUdeviceptr target, size_t target_pitch, CUdeviceptr source,
                             size_t source_pitch, size_t width, size_t height,
                             int direction, void *stream)
{
    struct copy_2d job = rows(target, target_pitch, source, source_pitch, width, height);
    return WITH_CONTEXT(cuMemcpy2DAsync_v2, &job, stream);
}

PUBLIC int cudaMemcpy2D(CUdeviceptr target, size_t target_pitch, CUdeviceptr source,
                        size_t source_pitch, size_t width, size_t height, int direction)
{
    struct copy_2d job = rows(target, target_pitch, source, source_pitch, width, height);
    return WITH_CONTEXT(cuMemcpy2DUnaligned_v2, &job);
}

PUBLIC int cudaMemsetAsync(void *target, int value, size_t size, void *stream)
{
    return WITH_CONTEXT(cuMemsetD8Async, target, value & 0xff, size, stream);
}

PUBLIC int cudaMemset(void *target, int value, size_t size)
{
    return WITH_CONTEXT(cuMemsetD8_v2, target, value & 0xff, size);
}

/* The layout that CUDA 11 introduced. */
struct pointer_attributes {
    int type, device;
    void *device_pointer, *host_pointer;
};

PUBLIC int cudaPointerGetAttributes(struct pointer_attributes *result, void *address)
{
    enum { TYPE_MANAGED = 3 };
    int managed;
    int attributes[] = {POINTER_MEMORY_TYPE, POINTER_DEVICE_ORDINAL, POINTER_DEVICE_POINTER,
                        POINTER_HOST_POINTER, POINTER_IS_MANAGED};
    void *results[] = {&result->type, &result->device, &result->device_pointer,
                       &result->host_pointer, &managed};
    TRY(WITH_DRIVER(cuPointerGetAttributes, 5, attributes, results, address));
    if (managed)
        result->type = TYPE_MANAGED;
    return CUDA_SUCCESS;
}
