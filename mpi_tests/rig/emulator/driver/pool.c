/* Stream-ordered memory. It belongs to a pool, and to no context. */
#include <string.h>

#include "work.h"

#define POOL_ATTRIBUTES 9
#define FIRST_WIDE_ATTRIBUTE 4 /* the reuse policies are ints; the rest, 64 bits */

struct pool {
    struct handle handle;
    int handle_types;
    uint64_t attributes[POOL_ATTRIBUTES];
};

static struct pool default_pool = {.handle = {.kind = POOL}};

static CUresult alloc_from_pool(CUdeviceptr *address, size_t size, struct pool *pool,
                                struct stream *stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (capture_is_active(stream->capture))
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(handle_check(pool, POOL));
    if (!size) {
        *address = 0;
        return CUDA_SUCCESS;
    }
    struct region region = {
        .kind = POOLED, .size = size, .origin = pool, .handle_types = pool->handle_types};
    return region_allocate(region, address);
}
EXPORT_PTSZ(cuMemAllocFromPoolAsync, alloc_from_pool,
            (CUdeviceptr *address, size_t size, struct pool *pool, struct stream *stream),
            (address, size, pool, stream));

static CUresult alloc_async(CUdeviceptr *address, size_t size, struct stream *stream)
{
    return alloc_from_pool(address, size, &default_pool, stream);
}
EXPORT_PTSZ(cuMemAllocAsync, alloc_async,
            (CUdeviceptr *address, size_t size, struct stream *stream), (address, size, stream));

static CUresult get_default(struct pool **pool, int device)
{
    TRY(check_device(device));
    *pool = &default_pool;
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceGetDefaultMemPool, get_default);
EXPORT(cuDeviceGetMemPool, get_default);

static CUresult create(struct pool **pool, const struct pool_properties *properties)
{
    ENTER();
    TRY(check_placement(&properties->placement));
    *pool = handle_create(POOL, sizeof **pool, NULL);
    (*pool)->handle_types = properties->placement.handle_types;
    return CUDA_SUCCESS;
}
EXPORT(cuMemPoolCreate, create);

static CUresult destroy(struct pool *pool)
{
    ENTER();
    TRY(handle_check(pool, POOL));
    if (pool == &default_pool)
        return CUDA_ERROR_INVALID_VALUE;
    pool->handle.destroyed = true;
    return CUDA_SUCCESS;
}
EXPORT(cuMemPoolDestroy, destroy);

/* A pool holds nothing back, and the only device has access to it already. */
static CUresult check_pool(struct pool *pool)
{
    TRY(check_device(0));
    return handle_check(pool, POOL);
}
EXPORT(cuMemPoolTrimTo, check_pool);
EXPORT(cuMemPoolSetAccess, check_pool);

static CUresult get_access(unsigned *flags, struct pool *pool, const int *location_type)
{
    *flags = *location_type == LOCATION_DEVICE ? ACCESS_READ_WRITE : ACCESS_NONE;
    return check_pool(pool);
}
EXPORT(cuMemPoolGetAccess, get_access);

static CUresult set_attribute(struct pool *pool, unsigned attribute, const void *value)
{
    TRY(check_pool(pool));
    if (attribute >= POOL_ATTRIBUTES)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(&pool->attributes[attribute], value,
           attribute < FIRST_WIDE_ATTRIBUTE ? 4 : 8);
    return CUDA_SUCCESS;
}
EXPORT(cuMemPoolSetAttribute, set_attribute);

static CUresult get_attribute(struct pool *pool, unsigned attribute, void *value)
{
    TRY(check_pool(pool));
    if (attribute >= POOL_ATTRIBUTES)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(value, &pool->attributes[attribute],
           attribute < FIRST_WIDE_ATTRIBUTE ? 4 : 8);
    return CUDA_SUCCESS;
}
EXPORT(cuMemPoolGetAttribute, get_attribute);
