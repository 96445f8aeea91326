/* The exported look-up and creation of a memory type cache, untyped as dispatch.h explains. */
#include "dispatch.h"

enum { FAST_CALLERS = 512 };

/* Host messages must not get slower, so there is a fast path for the call sites of one libucs: the
 * first with a global cache to be guarded. */
static global_cache_lookup_t *fast_real_lookup;
static uintptr_t fast_callers[FAST_CALLERS];

static uintptr_t *find_fast_caller_entry(uintptr_t caller)
{
    return &fast_callers[(caller ^ caller >> 8) % FAST_CALLERS];
}

static void add_fast_caller(uintptr_t caller, global_cache_lookup_t *real)
{
    global_cache_lookup_t *first = NULL;
    uintptr_t *entry = find_fast_caller_entry(caller);

    if (!LOAD(*entry) && (COMPARE_AND_SWAP(fast_real_lookup, &first, real) || first == real)) {
        STORE(*entry, caller);
    }
}

void forget_fast_callers(void)
{
    for (unsigned i = 0; i < FAST_CALLERS; i++) {
        STORE(fast_callers[i], 0);
    }
}

/* Outside the driver's ranges a miss is right, and a hit may be for memory that has been freed. */
static ucs_status_t lookup_host_address(const void *address, size_t size,
                                        ucs_memory_info_t *mem_info)
{
    ucs_status_t status = fast_real_lookup(address, size, mem_info);

    return status == UCS_OK ? UCS_ERR_UNSUPPORTED : status;
}

static __attribute__((noinline)) ucs_status_t dispatch_by_release(REGISTER_PARAMETERS,
                                                                  uintptr_t caller)
{
    struct call_site site = identify_call_site((const void *)caller, LIBUCS);
    struct ucx_library *libucs = site.library;
    void *real =
        libucs ? find_real_function(libucs, CACHE_LOOKUP, "ucs_memtype_cache_lookup") : NULL;

    if (!real) {
        return UCS_ERR_UNSUPPORTED;
    }
    if (!libucs->is_known) {
        ucs_status_t status = ((__typeof__(dispatch_lookup) *)real)(REGISTERS);
        note_lookup_status(libucs, status);
        return status;
    }
    if (libucs->has_private_caches) {
        return lookup_in_private_cache(site, (ucs_memtype_cache_t *)r0, (const void *)r1, r2,
                                       (ucs_memory_type_t *)r3);
    }
    if (is_guarding && !watch_lookup && LOAD(libucs->cache_has_answered)) {
        add_fast_caller(caller, real);
    }
    return lookup_in_global_cache(site, (const void *)r0, r1, (ucs_memory_info_t *)r2);
}

ucs_status_t dispatch_lookup(REGISTER_PARAMETERS)
{
    uintptr_t caller = (uintptr_t)__builtin_return_address(0);

    if (LOAD(*find_fast_caller_entry(caller)) == caller && is_surely_outside_driver_ranges(r0)) {
        return lookup_host_address((const void *)r0, r1, (ucs_memory_info_t *)r2);
    }
    return dispatch_by_release(REGISTERS, caller);
}

EXPORTED extern __typeof__(dispatch_lookup) ucs_memtype_cache_lookup
    __attribute__((alias("dispatch_lookup")));

/* A private cache that stays empty, as with UCX_MEM_EVENTS=n, never gets a first look-up. */
EXPORTED ucs_status_t ucs_memtype_cache_create(REGISTER_PARAMETERS)
{
    struct ucx_library *libucs = identify_call_site(__builtin_return_address(0), LIBUCS).library;
    __typeof__(ucs_memtype_cache_create) *real =
        libucs ? find_real_function(libucs, CACHE_CREATE, "ucs_memtype_cache_create") : NULL;

    if (!real) {
        return UCS_ERR_UNSUPPORTED;
    }
    ucs_status_t status = real(REGISTERS);
    if (status == UCS_OK && libucs->has_private_caches && search_for_driver()) {
        if (libucs->is_known) {
            keep_cache_from_being_empty(libucs, *(ucs_memtype_cache_t **)r0);
        } else {
            note_lookup_status(libucs, status);
        }
    }
    return status;
}
