/* The hooks on ucs_memtype_cache_lookup, one for each of its forms. They change the cache's answer
 * to "ask the driver" wherever it may be wrong. */
#include <errno.h>
#include <unistd.h>

#include "guard.h"

/* Whether a known UCX has used its cache in a process that has the driver. */
static bool has_started;

void keep_cache_from_being_empty(struct ucx_library *libucs, ucs_memtype_cache_t *cache)
{
    static char never_sent[16] __attribute__((aligned(16)));
    const ucs_memory_info_t info = {.type = UCS_MEMORY_TYPE_CUDA,
                                    .sys_dev = UCS_SYS_DEVICE_ID_UNKNOWN,
                                    .base_address = never_sent,
                                    .alloc_length = sizeof never_sent};
    void *update = find_real_function(libucs, CACHE_UPDATE, "ucs_memtype_cache_update");

    if (update && cache) {
        type_or_info_t memory = libucs->update_takes_info ? (type_or_info_t){.mem_info = &info}
                                                          : (type_or_info_t){.mem_type = info.type};
        ((private_cache_update_t *)update)(cache, never_sent, sizeof never_sent, memory);
    } else if (update) {
        global_cache_update_t *update_global = update;
        update_global(never_sent, sizeof never_sent, info.type, info.sys_dev, 0);
    }
}

/* UCX asks its cache only if it has a GPU module, and its CUDA module has loaded the driver. */
static __attribute__((noinline)) void handle_first_answer(struct ucx_library *libucs)
{
    int saved_errno = errno;

    if (libucs->is_known && search_for_driver()) {
        if (is_guarding || watch_lookup) {
            ucxdiag_ranges_follow();
        }
        if (!libucs->has_private_caches) {
            keep_cache_from_being_empty(libucs, NULL);
        }
        STORE(has_started, true);
    }
    bool is_first = !__atomic_exchange_n(&libucs->cache_has_answered, true, __ATOMIC_ACQ_REL);
    /* The self-check gives its own warning, with the reason. */
    bool is_unsupported = libucs->major && !libucs->is_known && !libucs->needs_self_check;
    if (is_first && is_unsupported && is_guarding && search_for_driver()) {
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
