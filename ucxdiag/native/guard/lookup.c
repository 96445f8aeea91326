/* The hooks on ucs_memtype_cache_lookup, one for each of its forms. They change the cache's answer
 * to "ask the driver" wherever it may be wrong. */
#include <errno.h>
#include <unistd.h>

#include "guard.h"

bool is_guarding;
/* Whether a known UCX has used its cache in a process that has the driver. */
static bool has_started;

__attribute__((constructor)) static void decide_whether_to_guard(void)
{
    /* libguard guards if it is preloaded or linked. One that is being opened later is not in the
     * program's global scope yet. libwatch guards if it hides a libguard that comes after it. */
    void *scope = watch_lookup ? RTLD_NEXT : dlopen(NULL, RTLD_LAZY);

    is_guarding = dlsym(scope, "ucxdiag_guard_covers") != NULL;
    dlerror();
}

/* Stops AddressSanitizer from ending a program because this library was loaded before its own. */
EXPORTED const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* While its cache is empty, UCX sends short messages without a look-up. */
static void keep_cache_from_being_empty(struct ucx_library *libucs)
{
    static char never_sent[16] __attribute__((aligned(16)));
    global_cache_update_t *update =
        find_real_function(libucs, CACHE_UPDATE, "ucs_memtype_cache_update");

    if (update) {
        update(never_sent, sizeof never_sent, UCS_MEMORY_TYPE_CUDA, UCS_SYS_DEVICE_ID_UNKNOWN, 0);
    }
}

static __attribute__((noinline)) void handle_first_answer(struct ucx_library *libucs)
{
    int saved_errno = errno;

    if (libucs->is_known && find_driver()) {
        if (is_guarding || watch_lookup) {
            ucxdiag_ranges_follow();
        }
        if (!libucs->has_private_caches) {
            keep_cache_from_being_empty(libucs);
        }
        STORE(has_started, true);
    }
    bool is_first = !__atomic_exchange_n(&libucs->cache_has_answered, true, __ATOMIC_ACQ_REL);
    if (is_first && !libucs->is_known && is_guarding && libucs->major && find_driver()) {
        dprintf(STDERR_FILENO,
                "ucxdiag guard: UCX %u.%u.%u is not known to it, so it does nothing\n",
                libucs->major, libucs->minor, libucs->patch);
    }
    errno = saved_errno;
}

bool note_lookup_status(struct ucx_library *libucs, ucs_status_t status)
{
    if (status != UCS_OK && status != UCS_ERR_NO_ELEM) {
        return false;
    }
    if (!LOAD(libucs->cache_has_answered)) {
        handle_first_answer(libucs);
    }
    return true;
}

static inline bool may_be_wrong(const struct lookup *lookup)
{
    enum ranges_state state = is_guarding ? ucxdiag_ranges_state() : RANGES_NOT_FOLLOWED;
    enum range_kind range = ucxdiag_range_at(lookup->address);

    if (range == RANGE_ALWAYS_ASK || state == RANGES_INCOMPLETE) {
        return true;
    }
    if (state == RANGES_COMPLETE && range == RANGE_DRIVER && !lookup->is_hit) {
        /* UCX's hooks missed this memory's allocation, so they may miss its release too. */
        ucxdiag_range_always_ask(lookup->address, lookup->size);
        return true;
    }
    /* A hit outside the driver's ranges is for memory that the driver has given back. */
    return state == RANGES_COMPLETE && range == RANGE_OTHER && lookup->is_hit;
}

static inline bool should_ask_driver(const struct lookup *lookup)
{
    return may_be_wrong(lookup) || (watch_lookup && watch_lookup(lookup));
}

ucs_status_t lookup_in_private_cache(struct call_site site, ucs_memtype_cache_t *memtype_cache,
                                     const void *address, size_t size,
                                     ucs_memory_type_t *mem_type_p)
{
    private_cache_lookup_t *real = site.library->real_functions[CACHE_LOOKUP];
    ucs_status_t status = real(memtype_cache, address, size, mem_type_p);
    struct lookup lookup = {site, memtype_cache, (uintptr_t)address, size, status == UCS_OK,
                            status == UCS_OK ? *mem_type_p : UCS_MEMORY_TYPE_HOST};

    if (note_lookup_status(site.library, status) && should_ask_driver(&lookup)) {
        *mem_type_p = PRIVATE_CACHE_TYPE_UNKNOWN;
        return UCS_OK;
    }
    return status;
}

ucs_status_t lookup_in_global_cache(struct call_site site, const void *address, size_t size,
                                    ucs_memory_info_t *mem_info)
{
    global_cache_lookup_t *real = site.library->real_functions[CACHE_LOOKUP];
    ucs_status_t status = real(address, size, mem_info);
    struct lookup lookup = {site, NULL, (uintptr_t)address, size, status == UCS_OK,
                            status == UCS_OK ? mem_info->type : UCS_MEMORY_TYPE_HOST};

    if (note_lookup_status(site.library, status) && should_ask_driver(&lookup)) {
        /* This status means "the cache is off". The value of the unknown type would not do, since
         * it differs between these releases. */
        return UCS_ERR_UNSUPPORTED;
    }
    return status;
}

bool is_cached(const struct lookup *lookup, uintptr_t address)
{
    const struct ucx_library *libucs = lookup->site.library;
    ucs_memory_info_t answer;

    if (libucs->has_private_caches) {
        private_cache_lookup_t *real = libucs->real_functions[CACHE_LOOKUP];
        return real(lookup->cache, (const void *)address, 1, &answer.type) == UCS_OK;
    }
    global_cache_lookup_t *real = libucs->real_functions[CACHE_LOOKUP];
    return real((const void *)address, 1, &answer) == UCS_OK;
}

int ucxdiag_guard_covers(const void *address)
{
    if (ucxdiag_range_at((uintptr_t)address) == RANGE_ALWAYS_ASK) {
        return true;
    }
    /* The range is read again because asking for the state can bring the map up to date. */
    return is_guarding && LOAD(has_started) &&
           (ucxdiag_ranges_state() == RANGES_INCOMPLETE ||
            ucxdiag_range_at((uintptr_t)address) == RANGE_DRIVER);
}
