/* A libucs that has only a memory type cache, in the form of one release. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache_forms.h"

static struct fake_ucx state;
void *ucs_memtype_cache_global_instance;
#ifdef RENUMBERED_TYPES
const char *ucs_memory_type_names[] = {"host", "host-pinned", "cuda", "cuda-managed"};
#else
const char *ucs_memory_type_names[] = {"host", "cuda", "cuda-managed"};
#endif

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

/* Only the self-check calls this, once, so a test can count its runs by making this file. */
int8_t ucs_global_opts_set_value(const char *name, const char *value)
{
    int log = open("self-checks", O_WRONLY | O_APPEND);

    dprintf(log, "ran\n");
    close(log);
    state.cache_is_off = !strcmp(name, "MEMTYPE_CACHE") && !strcmp(value, "n");
    return OK;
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
#ifdef ADDED_RESULT
    if (is_stale) {
        *is_stale = 0;
    }
#endif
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
#if IS_AT_LEAST(22, 0) && !UPDATE_TAKES_INFO
    state.arguments[1] = mem_flags;
#endif
#ifdef HANGS_ON_UNKNOWN_DEVICE
    while (sys_dev != SYS_DEV) {
    }
#endif
#ifdef EXITS_ON_UNKNOWN_DEVICE
    if (sys_dev != SYS_DEV) {
        puts("passed");
        exit(0);
    }
#endif
    unsigned index = __atomic_fetch_add(&cache->entry_count, 1, __ATOMIC_SEQ_CST);
    cache->entries[index] = (struct fake_entry){(uintptr_t)address, size, type};
}

#endif
