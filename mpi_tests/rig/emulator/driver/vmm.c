/* Virtual memory management: addresses and memory are got apart, then joined. */
#include <sys/mman.h>

#include "driver.h"

/* CUmemAccessDesc */
struct access {
    struct location location;
    unsigned flags;
};

struct physical {
    struct handle handle;
    struct physical_properties properties;
    size_t offset, size;
    unsigned references; /* the program's, and one for each mapping */
};

static bool is_granular(size_t value)
{
    return value && value % GRANULARITY == 0;
}

static CUresult get_granularity(size_t *granularity,
                                const struct physical_properties *properties, int option)
{
    TRY(check_placement(&properties->placement));
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}
EXPORT(cuMemGetAllocationGranularity, get_granularity);

static CUresult create(struct physical **physical, size_t size,
                       const struct physical_properties *properties, uint64_t flags)
{
    ENTER();
    TRY(check_placement(&properties->placement));
    if (!is_granular(size) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    size_t offset;
    TRY(storage_take(size, &offset));
    struct physical *created = handle_create(PHYSICAL, sizeof *created, NULL);
    created->properties = *properties;
    created->offset = offset;
    created->size = size;
    created->references = 1;
    *physical = created;
    return CUDA_SUCCESS;
}
EXPORT(cuMemCreate, create);

static CUresult release(struct physical *physical)
{
    ENTER();
    if (handle_check(physical, PHYSICAL))
        return CUDA_ERROR_INVALID_VALUE;
    if (!--physical->references) {
        storage_return(physical->offset, physical->size);
        physical->handle.destroyed = true;
    }
    return CUDA_SUCCESS;
}
EXPORT(cuMemRelease, release);

static CUresult retain(struct physical **physical, CUdeviceptr address)
{
    ENTER();
    const struct region *region = region_at(address);
    if (!region || region->kind != MAPPED)
        return CUDA_ERROR_INVALID_VALUE;
    *physical = region->origin;
    (*physical)->references++;
    return CUDA_SUCCESS;
}
EXPORT(cuMemRetainAllocationHandle, retain);

static CUresult get_properties(struct physical_properties *properties,
                               struct physical *physical)
{
    ENTER();
    if (handle_check(physical, PHYSICAL))
        return CUDA_ERROR_INVALID_VALUE;
    *properties = physical->properties;
    return CUDA_SUCCESS;
}
EXPORT(cuMemGetAllocationPropertiesFromHandle, get_properties);

static CUresult reserve(CUdeviceptr *address, size_t size, size_t alignment,
                        CUdeviceptr wish, uint64_t flags)
{
    ENTER();
    if (!is_granular(size) || alignment & (alignment - 1) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    *address = address_reserve(size, alignment > GRANULARITY ? alignment : GRANULARITY,
                               wish, PROT_NONE);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
EXPORT(cuMemAddressReserve, reserve);

static CUresult free_address(CUdeviceptr address, size_t size)
{
    ENTER();
    if (region_overlapping(address, size) || !address_release(address, size))
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}
EXPORT(cuMemAddressFree, free_address);

static CUresult map(CUdeviceptr address, size_t size, size_t offset,
                    struct physical *physical, uint64_t flags)
{
    ENTER();
    if (handle_check(physical, PHYSICAL) || !is_granular(address) ||
        !is_granular(size) || size > physical->size || offset || flags ||
        !address_reservation(address, size).size || region_overlapping(address, size))
        return CUDA_ERROR_INVALID_VALUE;
    char *bytes = storage_view(storage_fd(), physical->offset, size);
    if (!bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    physical->references++;
    region_add((struct region){.kind = MAPPED, .base = address, .size = size,
                               .bytes = bytes, .origin = physical,
                               .handle_types = physical->properties.placement.handle_types,
                               .rdma_capable = physical->properties.rdma_capable});
    return CUDA_SUCCESS;
}
EXPORT(cuMemMap, map);

/* A range must be made of whole mappings, with no gaps. */
static CUresult check_mapped(CUdeviceptr address, size_t size)
{
    for (CUdeviceptr end = address + size; address < end;) {
        const struct region *region = region_at(address);
        if (!region || region->kind != MAPPED || region->base != address ||
            region->size > end - address)
            return CUDA_ERROR_INVALID_VALUE;
        address += region->size;
    }
    return size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult set_access(CUdeviceptr address, size_t size,
                           const struct access *access, size_t count)
{
    ENTER();
    TRY(check_mapped(address, size));
    if (count != 1 || access->location.type != LOCATION_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(check_device(access->location.id));
    for (CUdeviceptr end = address + size; address < end;) {
        struct region *region = region_at(address);
        region->access = access->flags;
        address += region->size;
    }
    return CUDA_SUCCESS;
}
EXPORT(cuMemSetAccess, set_access);

static CUresult get_access(uint64_t *flags, const struct location *location,
                           CUdeviceptr address)
{
    ENTER();
    const struct region *region = region_at(address);
    if (!region || region->kind != MAPPED)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = location->type == LOCATION_DEVICE ? region->access : ACCESS_NONE;
    return CUDA_SUCCESS;
}
EXPORT(cuMemGetAccess, get_access);

static CUresult unmap(CUdeviceptr address, size_t size)
{
    ENTER();
    TRY(check_mapped(address, size));
    for (struct region *region; (region = region_overlapping(address, size));) {
        struct physical *physical = region->origin;
        region_free(region);
        release(physical);
    }
    return CUDA_SUCCESS;
}
EXPORT(cuMemUnmap, unmap);
