/* The hooks on ucs_memtype_cache_update, one for each of its forms.
 *
 * When watch makes UCX ask the driver about a missed buffer, UCX caches the answer. That entry
 * would hide the next buffer that UCX misses at the same address or in the same allocation, and
 * would outlive the memory. So those updates are dropped. */
#include "watch.h"

enum { MAX_CURED = 64 };

/* This is a ring, in which 0 stands for a free entry. */
static uintptr_t cured_addresses[MAX_CURED];
static unsigned cure_count;

void remember_cured_address(uintptr_t address)
{
    if (cured_addresses[(cure_count - 1) % MAX_CURED] != address) {
        cured_addresses[cure_count++ % MAX_CURED] = address;
    }
}

void forget_cured_address(uintptr_t address)
{
    for (unsigned i = 0; i < MAX_CURED && i < cure_count; i++) {
        if (cured_addresses[i] == address) {
            cured_addresses[i] = 0;
        }
    }
}

static bool contains_cured_address(const void *start, size_t size)
{
    for (unsigned i = 0; i < MAX_CURED; i++) {
        if (cured_addresses[i] && cured_addresses[i] - (uintptr_t)start < size) {
            return true;
        }
    }
    return false;
}

void update_private_cache(private_cache_update_t *real, ucs_memtype_cache_t *memtype_cache,
                          const void *address, size_t size, type_or_info_t memory)
{
    if (!contains_cured_address(address, size)) {
        real(memtype_cache, address, size, memory);
    }
}

void update_global_cache(global_cache_update_t *real, const void *address, size_t size,
                         ucs_memory_type_t mem_type, ucs_sys_device_t sys_dev, uint8_t mem_flags)
{
    if (!contains_cured_address(address, size)) {
        real(address, size, mem_type, sys_dev, mem_flags);
    }
}
