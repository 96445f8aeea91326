/* A libucs that has only a memory type cache, in the form of one release. */
#include <stdio.h>
#include <string.h>

#include "cache_forms.h"

static struct fake_ucx state;
void *ucs_memtype_cache_global_instance;

struct fake_ucx *ucs_fake_state(void)
{
    return &state;
}

const char *ucs_status_string(void)
{
    return "";
}

void ucs_global_opts_print(FILE *stream, int flags)
{
    fprintf(stream, "UCX_LOG_LEVEL=%d\nUCX_MEMTYPE_CACHE=%s\n", flags,
            state.cache_is_off ? "n" : "try");
}

#if IS_FUTURE

int8_t ucs_memtype_cache_lookup(LOOKUP_PARAMETERS)
{
    memcpy(state.arguments, (long[]){a0, a1, a2, a3, a4, a5}, 6 * sizeof a0);
    return NO_ELEM;
}

void ucs_memtype_cache_update(UPDATE_PARAMETERS)
{
    memcpy(state.arguments, (long[]){a0, a1, a2, a3, a4, a5}, 6 * sizeof a0);
}

#else

#if IS_GLOBAL
static struct fake_ucx *const cache = &state;
#endif

int8_t ucs_memtype_cache_lookup(LOOKUP_PARAMETERS)
{
    if (cache->cache_is_off) {
        return UNSUPPORTED;
    }
    ucs_memtype_cache_global_instance = cache;
    for (unsigned i = cache->entry_count; i--;) {
        const struct fake_entry *entry = &cache->entries[i];
        uintptr_t offset = (uintptr_t)address - entry->start;
        if (offset < entry->size) {
            struct info info = {.type = offset + size <= entry->size ? entry->type : UNKNOWN_TYPE};
            /* AddressSanitizer checks a memcpy even in a library that was built without it. */
            memcpy(answer, &info, sizeof *answer);
            return OK;
        }
    }
    return NO_ELEM;
}

void ucs_memtype_cache_update(UPDATE_PARAMETERS)
{
#if UPDATE_TAKES_INFO
    int type = info->type;
#elif IS_GLOBAL
    state.arguments[0] = sys_dev;
#endif
#if IS_AT_LEAST(22, 0)
    state.arguments[1] = mem_flags;
#endif
    unsigned index = __atomic_fetch_add(&cache->entry_count, 1, __ATOMIC_SEQ_CST);
    cache->entries[index] = (struct fake_entry){(uintptr_t)address, size, type};
}

#endif
