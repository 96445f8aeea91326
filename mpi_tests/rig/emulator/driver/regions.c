/* The table of address ranges that the driver knows.
 *
 * Device memory is an address range with no access rights, so the CPU faults on
 * it as it does on a GPU's. Its contents are mapped elsewhere, for copies. */
#include <stdlib.h>
#include <sys/mman.h>

#include "driver.h"

static struct region *regions;

struct region *region_add(struct region description)
{
    static unsigned long long last_id;
    struct region *region = malloc(sizeof *region);
    if (!region)
        abort();
    *region = description;
    region->id = ++last_id;
    region->device = current_device();
    region->access = region->kind == MAPPED ? ACCESS_NONE : ACCESS_READ_WRITE;
    region->next = regions;
    return regions = region;
}

struct region *region_overlapping(CUdeviceptr base, size_t size)
{
    struct region *region = regions;
    while (region && (base >= region->base + region->size || base + size <= region->base))
        region = region->next;
    return region;
}

struct region *region_at(CUdeviceptr address)
{
    return region_overlapping(address, 1);
}

struct region *region_imported(int exporter, size_t offset)
{
    struct region *region = regions;
    while (region && (region->exporter != exporter || region->offset != offset))
        region = region->next;
    return region;
}

static bool owns_storage(const struct region *region)
{
    return region->kind == DEVICE || region->kind == POOLED || region->kind == GRAPHED;
}

static bool cpu_can_access(const struct region *region)
{
    return region->kind >= MANAGED;
}

static void drop_contents(const struct region *region)
{
    if (region->bytes && !cpu_can_access(region))
        unmap_pages(region->bytes, region->size);
    if (owns_storage(region))
        storage_return(region->offset, region->size);
}

/* Give a region an address and its contents, unless it comes with them. */
CUresult region_allocate(struct region region, CUdeviceptr *address)
{
    if (!address || !region.size)
        return CUDA_ERROR_INVALID_VALUE;
    if (owns_storage(&region)) {
        TRY(storage_take(region.size, &region.offset));
        region.bytes = storage_view(storage_fd(), region.offset, region.size);
    }
    int protection = cpu_can_access(&region) ? PROT_READ | PROT_WRITE : PROT_NONE;
    bool has_contents = region.bytes || cpu_can_access(&region);
    if (has_contents && !region.base)
        region.base = address_reserve(region.size, GRANULARITY, 0, protection);
    if (!has_contents || !region.base) {
        drop_contents(&region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (cpu_can_access(&region))
        region.bytes = (char *)region.base;
    *address = region_add(region)->base;
    return CUDA_SUCCESS;
}

void region_free(struct region *region)
{
    struct region **link = &regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    drop_contents(region);
    if (region->kind != GRAPHED && region->kind != MAPPED && region->kind != REGISTERED)
        address_release(region->base, region->size);
    free(region);
}

void regions_free_all(const struct context *owner)
{
    for (struct region *region = regions, *next; region; region = next) {
        next = region->next;
        if (region->context == owner)
            region_free(region);
    }
}
