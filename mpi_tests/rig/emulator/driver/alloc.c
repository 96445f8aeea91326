/* Memory that belongs to a context: device, pitched, managed and page-locked. */
#include "work.h"

#define PITCH_ALIGNMENT 512
#define ON_DEVICE (1 << DEVICE | 1 << POOLED | 1 << GRAPHED | 1 << MANAGED)

static CUresult allocate(enum region_kind kind, CUdeviceptr *address, size_t size)
{
    ENTER();
    struct region region = {.kind = kind, .size = size};
    TRY(current_context(&region.context));
    TRY(capture_check_unsafe_call());
    return region_allocate(region, address);
}

static CUresult alloc_device(CUdeviceptr *address, size_t size)
{
    return allocate(DEVICE, address, size);
}
EXPORT(cuMemAlloc_v2, alloc_device);

static CUresult alloc_pitch(CUdeviceptr *address, size_t *pitch, size_t width,
                            size_t height, unsigned element)
{
    size_t size;
    if (element != 4 && element != 8 && element != 16)
        return CUDA_ERROR_INVALID_VALUE;
    *pitch = round_up(width, PITCH_ALIGNMENT);
    if (__builtin_mul_overflow(*pitch, height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return allocate(DEVICE, address, size);
}
EXPORT(cuMemAllocPitch_v2, alloc_pitch);

static CUresult alloc_managed(CUdeviceptr *address, size_t size, unsigned flags)
{
    enum { ATTACH_GLOBAL = 1, ATTACH_HOST = 2 };
    if (flags != ATTACH_GLOBAL && flags != ATTACH_HOST)
        return CUDA_ERROR_INVALID_VALUE;
    return allocate(MANAGED, address, size);
}
EXPORT(cuMemAllocManaged, alloc_managed);

static CUresult alloc_host(CUdeviceptr *address, size_t size)
{
    return allocate(PINNED, address, size);
}
EXPORT(cuMemAllocHost_v2, alloc_host);
EXPORT(cuMemHostAlloc, alloc_host);

/* Find the region that starts at `address`, if its kind is in the set. */
static CUresult find(CUdeviceptr address, unsigned kinds, struct region **found)
{
    struct region *region = *found = region_at(address);
    if (!region || region->base != address || !(kinds & 1 << region->kind) ||
        region->free_is_queued)
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address, unsigned kinds)
{
    ENTER();
    if (!address)
        return CUDA_SUCCESS;
    struct region *region;
    TRY(find(address, kinds, &region));
    TRY(capture_check_unsafe_call());
    struct context *context = region->context;
    if (context || !current_context(&context))
        queue_wait_for_context(context);
    /* Another thread may have freed it during the wait. */
    TRY(find(address, kinds, &region));
    region_free(region);
    return CUDA_SUCCESS;
}

static CUresult free_device(CUdeviceptr address)
{
    return release(address, ON_DEVICE);
}
EXPORT(cuMemFree_v2, free_device);

struct queued_free {
    struct work work;
    CUdeviceptr address;
    unsigned long long id;
};

static bool run_free(struct work *work)
{
    const struct queued_free *queued = (struct queued_free *)work;
    struct region *region = region_at(queued->address);
    if (region && region->id == queued->id)
        region_free(region);
    return true;
}

/* The memory lasts for as long as earlier work may use it, and no longer. */
static CUresult free_async(CUdeviceptr address, struct stream *stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (!address)
        return CUDA_SUCCESS;
    if (capture_is_active(stream->capture))
        return CUDA_ERROR_NOT_SUPPORTED;
    struct region *region;
    TRY(find(address, ON_DEVICE, &region));
    struct queued_free *queued = work_create(sizeof *queued, run_free);
    *queued = (struct queued_free){queued->work, address, region->id};
    if (queue_is_clear(stream))
        return queue_submit(stream, &queued->work, BEFORE_RETURN);
    TRY(queue_submit(stream, &queued->work, LATER));
    region->free_is_queued = true;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuMemFreeAsync, free_async, (CUdeviceptr address, struct stream *stream),
            (address, stream));

static CUresult free_host(CUdeviceptr address)
{
    return release(address, 1 << PINNED);
}
EXPORT(cuMemFreeHost, free_host);

static CUresult host_register(CUdeviceptr address, size_t size, unsigned flags)
{
    ENTER();
    struct region region = {
        .kind = REGISTERED, .base = address, .size = size, .bytes = (char *)address};
    TRY(current_context(&region.context));
    TRY(capture_check_unsafe_call());
    if (!address || !size)
        return CUDA_ERROR_INVALID_VALUE;
    const struct region *other = region_overlapping(address, size);
    if (other)
        return other->kind == REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                         : CUDA_ERROR_INVALID_VALUE;
    region_add(region);
    return CUDA_SUCCESS;
}
EXPORT(cuMemHostRegister_v2, host_register);

static CUresult host_unregister(CUdeviceptr address)
{
    ENTER();
    if (!region_at(address))
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    return release(address, 1 << REGISTERED);
}
EXPORT(cuMemHostUnregister, host_unregister);

static CUresult get_info(size_t *available, size_t *total)
{
    ENTER();
    TRY(need_context());
    *available = card_free_memory();
    *total = CARD_MEMORY;
    return CUDA_SUCCESS;
}
EXPORT(cuMemGetInfo_v2, get_info);
