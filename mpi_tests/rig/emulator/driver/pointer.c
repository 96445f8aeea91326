/* Questions about an address. */
#include "driver.h"

#define INVALID_DEVICE (-2)

/* For virtual memory that is the whole reservation, mapped or not. */
static struct range range_of(const struct region *region)
{
    return region->kind == MAPPED ? address_reservation(region->base, region->size)
                                  : (struct range){region->base, region->size};
}

static uint64_t value_of(const struct region *region, int attribute, CUdeviceptr address)
{
    switch (attribute) {
    case POINTER_CONTEXT:
        return (uintptr_t)region->context;
    case POINTER_MEMORY_TYPE:
        return region_is_host(region) ? MEMORY_HOST : MEMORY_DEVICE;
    case POINTER_DEVICE_POINTER:
        return address;
    case POINTER_HOST_POINTER:
        return region_is_host(region) || region->kind == MANAGED ? address : 0;
    case POINTER_DEVICE_ORDINAL:
        return region->device;
    case POINTER_SYNC_MEMOPS:
        return region->sync_memops;
    case POINTER_BUFFER_ID:
    case POINTER_MEMORY_BLOCK_ID:
        return region->id;
    case POINTER_IS_MANAGED:
        return region->kind == MANAGED;
    case POINTER_IS_LEGACY_IPC_CAPABLE:
        return region->kind == DEVICE;
    case POINTER_RANGE_START:
        return range_of(region).base;
    case POINTER_RANGE_SIZE:
        return range_of(region).size;
    case POINTER_MAPPING_BASE:
        return region->base;
    case POINTER_MAPPING_SIZE:
        return region_is_host(region) ? region->size : round_up(region->size, GRANULARITY);
    case POINTER_MAPPED:
        return 1;
    case POINTER_ALLOWED_HANDLE_TYPES:
        return region->handle_types;
    case POINTER_IS_RDMA_CAPABLE:
        return region->kind == DEVICE || region->rdma_capable;
    case POINTER_ACCESS_FLAGS:
        return region->access;
    case POINTER_MEMPOOL_HANDLE:
        return region->kind == POOLED ? (uintptr_t)region->origin : 0;
    default:
        return 0;
    }
}

static CUresult store(void *result, int attribute, uint64_t value)
{
    switch (attribute) {
    case POINTER_MEMORY_TYPE:
    case POINTER_SYNC_MEMOPS:
    case POINTER_IS_MANAGED:
    case POINTER_DEVICE_ORDINAL:
    case POINTER_IS_LEGACY_IPC_CAPABLE:
    case POINTER_MAPPED:
    case POINTER_IS_RDMA_CAPABLE:
    case POINTER_ACCESS_FLAGS:
        *(uint32_t *)result = value;
        return CUDA_SUCCESS;
    default:
        if (attribute < POINTER_CONTEXT || attribute > POINTER_MEMORY_BLOCK_ID)
            return CUDA_ERROR_INVALID_VALUE;
        *(uint64_t *)result = value;
        return CUDA_SUCCESS;
    }
}

static CUresult get_attribute(void *result, int attribute, CUdeviceptr address)
{
    ENTER();
    const struct region *region = region_at(address);
    if (!region)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t value = value_of(region, attribute, address);
    if (attribute == POINTER_HOST_POINTER && !value)
        return CUDA_ERROR_INVALID_VALUE;
    return store(result, attribute, value);
}
EXPORT(cuPointerGetAttribute, get_attribute);

/* Unlike the call above, this one gives blank answers for an unknown address. */
static CUresult get_attributes(unsigned count, const int *attributes, void **results,
                               CUdeviceptr address)
{
    ENTER();
    const struct region *region = region_at(address);
    for (unsigned i = 0; i < count; i++) {
        uint64_t blank = attributes[i] == POINTER_DEVICE_ORDINAL ? INVALID_DEVICE : 0;
        TRY(store(results[i], attributes[i],
                  region ? value_of(region, attributes[i], address) : blank));
    }
    return CUDA_SUCCESS;
}
EXPORT(cuPointerGetAttributes, get_attributes);

static CUresult set_attribute(const unsigned *value, int attribute, CUdeviceptr address)
{
    ENTER();
    struct region *region = region_at(address);
    if (!region || attribute != POINTER_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    if (region->kind == MAPPED)
        return CUDA_ERROR_NOT_SUPPORTED;
    region->sync_memops = *value;
    return CUDA_SUCCESS;
}
EXPORT(cuPointerSetAttribute, set_attribute);

static CUresult get_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER();
    TRY(need_context());
    const struct region *region = region_at(address);
    if (!region || region->access == ACCESS_NONE)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->base;
    if (size)
        *size = region->size;
    return CUDA_SUCCESS;
}
EXPORT(cuMemGetAddressRange_v2, get_address_range);

static CUresult host_get_device_pointer(CUdeviceptr *device, CUdeviceptr host,
                                        unsigned flags)
{
    ENTER();
    TRY(need_context());
    const struct region *region = region_at(host);
    if (!region || !region_is_host(region))
        return CUDA_ERROR_INVALID_VALUE;
    *device = host;
    return CUDA_SUCCESS;
}
EXPORT(cuMemHostGetDevicePointer_v2, host_get_device_pointer);

/* Managed memory takes no advice here, so it is neither placed nor read-mostly. */
static CUresult range_get_attribute(int *result, size_t result_size, int attribute,
                                    CUdeviceptr address, size_t size)
{
    enum { READ_MOSTLY = 1, LAST_PREFETCH_LOCATION = 4 };
    ENTER();
    const struct region *region = region_at(address);
    if (!region || region->kind != MANAGED || attribute < READ_MOSTLY ||
        attribute > LAST_PREFETCH_LOCATION)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < result_size / sizeof *result; i++)
        result[i] = attribute == READ_MOSTLY ? 0 : INVALID_DEVICE;
    return CUDA_SUCCESS;
}
EXPORT(cuMemRangeGetAttribute, range_get_attribute);
