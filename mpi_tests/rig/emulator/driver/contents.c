/* How queued work finds the bytes behind an address. */
#include "driver.h"

/* Find the bytes behind `address`, and cut `size` to what is contiguous there. */
CUresult locate(CUdeviceptr address, enum memory_type type, unsigned access,
                char **bytes, size_t *size)
{
    const struct region *region = region_at(address);
    if (!region || region->kind == REGISTERED) {
        *bytes = (char *)address;
        return address && (region || type != MEMORY_DEVICE) ? CUDA_SUCCESS
                                                            : CUDA_ERROR_INVALID_VALUE;
    }
    if ((region->access & access) != access)
        return CUDA_ERROR_INVALID_VALUE;
    *bytes = region->bytes + (address - region->base);
    size_t room = region->base + region->size - address;
    if (*size <= room)
        return CUDA_SUCCESS;
    /* Only mappings that the program has put side by side can be crossed. */
    const struct region *next = region_at(address + room);
    if (region->kind != MAPPED || !next || next->kind != MAPPED)
        return CUDA_ERROR_INVALID_VALUE;
    *size = room;
    return CUDA_SUCCESS;
}

/* Returns null for an address that the card has no access to. */
void *region_reach(CUdeviceptr address)
{
    const struct region *region = region_at(address);
    return region && region->access != ACCESS_NONE ? region->bytes + (address - region->base)
                                                   : NULL;
}

/* Pageable memory has no region. */
bool region_is_host(const struct region *region)
{
    return !region || region->kind == PINNED || region->kind == REGISTERED;
}

/* Whether the program has asked that calls without Async always block on this memory. */
bool region_syncs_memops(const struct region *region, const struct context *context)
{
    enum { CONTEXT_SYNC_MEMOPS = 0x80 };
    return (region && region->sync_memops) || context->flags & CONTEXT_SYNC_MEMOPS;
}
