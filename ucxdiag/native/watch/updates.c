/* Which calls to ucs_memtype_cache_update are dropped.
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

bool contains_cured_address(uintptr_t start, size_t size)
{
    for (unsigned i = 0; i < MAX_CURED; i++) {
        if (cured_addresses[i] && cured_addresses[i] - start < size) {
            return true;
        }
    }
    return false;
}
