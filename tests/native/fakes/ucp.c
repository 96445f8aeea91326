/* A libucp that sends nothing, but detects a buffer's memory type as its release does. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache_forms.h"
#include "ucp_calls.h"

#pragma weak fake_memory_type
#define state (*ucs_fake_state())

struct fake_ucx *fake_ucx(void)
{
    return &state;
}

void ucp_get_version(unsigned *major, unsigned *minor, unsigned *patch)
{
    *major = MAJOR, *minor = MINOR, *patch = PATCH;
}

void fake_cache_add(const void *address, size_t size, int type)
{
    state.entries[state.entry_count++] = (struct fake_entry){(uintptr_t)address, size, type};
}

#if IS_FUTURE

int fake_detect(const void *address, size_t size)
{
    const long sent[] = {-1, (long)address, size, -4, -5, -6};

    ucs_memtype_cache_lookup(sent[0], sent[1], sent[2], sent[3], sent[4], sent[5]);
    assert(!memcmp(state.arguments, sent, sizeof sent));
    memset(state.arguments, 0, sizeof sent);
    ucs_memtype_cache_update(sent[0], sent[1], sent[2], sent[3], sent[4], sent[5]);
    assert(!memcmp(state.arguments, sent, sizeof sent));
    return HOST;
}

#else

#if IS_GLOBAL
#define CACHE
#else
#define CACHE &state,
#endif

static void update_cache(const void *address, size_t size, const struct info *info)
{
    unsigned entries_before = state.entry_count;

#if UPDATE_TAKES_INFO
    ucs_memtype_cache_update(CACHE address, size, info);
#elif !IS_GLOBAL
    ucs_memtype_cache_update(CACHE address, size, info->type);
#elif !IS_AT_LEAST(22, 0)
    ucs_memtype_cache_update(address, size, info->type, SYS_DEV);
    assert(state.entry_count == entries_before || state.arguments[0] == SYS_DEV);
#else
    ucs_memtype_cache_update(address, size, info->type, SYS_DEV, MEM_FLAGS);
    assert(state.entry_count == entries_before ||
           (state.arguments[0] == SYS_DEV && state.arguments[1] == MEM_FLAGS));
#endif
    (void)entries_before;
}

void ucp_memory_detect_slowpath(void *context, const void *address, size_t size, struct info *info)
{
    (void)context;

    state.slow_path_count++;
    memset(info, 0, sizeof *info);
    info->type = fake_memory_type ? fake_memory_type(address) : HOST;
    /* Once its table is half full, the fake cache stays as it is. */
    if (info->type != HOST && state.entry_count < 32) {
        update_cache(address, size, info);
    }
}

int fake_detect(const void *address, size_t size)
{
    struct info info;
#ifdef ADDED_RESULT
    int8_t status = ucs_memtype_cache_lookup(address, size, &info, &(int){0});
#else
    int8_t status = ucs_memtype_cache_lookup(CACHE address, size, (void *)&info);
#endif

    if (status == NO_ELEM || (status != OK && !IS_GLOBAL && !state.cache_is_off)) {
        return HOST;
    }
    if (status != OK || info.type == UNKNOWN_TYPE) {
        ucp_memory_detect_slowpath(NULL, address, size, &info);
    }
    return info.type;
}

#endif

static void note_call(const char *name, const uintptr_t *arguments, size_t count)
{
    state.call = name;
    memcpy(state.arguments, arguments, count * sizeof *arguments);
}

/* Only ucp_tag_send_nbx detects its buffer's type. */
#define DEFINE_CALL(name, result, count, ...) \
    result name(SEVEN_PARAMETERS) \
    { \
        if (!strcmp(#name, "ucp_tag_send_nbx")) { \
            fake_detect((void *)a1, a2); \
        } \
        note_call(#name, (uintptr_t[]){a0, a1, a2, a3, a4, a5, a6}, count); \
        return (result)UCP_RESULT; \
    }
FOR_EACH_UCP_CALL(DEFINE_CALL)

int8_t ucp_mem_map(void *context, const uint64_t *params, void **memh_p)
{
    note_call(__func__, (uintptr_t[]){(uintptr_t)context, (uintptr_t)params, (uintptr_t)memh_p}, 3);
    return state.status;
}

int8_t uct_rkey_unpack(uintptr_t component, uintptr_t rkey_buffer, uintptr_t rkey_ob)
{
    note_call(__func__, (uintptr_t[]){component, rkey_buffer, rkey_ob}, 3);
    return state.status;
}

int8_t uct_rkey_unpack_v2(uintptr_t component, uintptr_t rkey_buffer, uintptr_t params,
                          uintptr_t rkey_ob)
{
    note_call(__func__, (uintptr_t[]){component, rkey_buffer, params, rkey_ob}, 4);
    return state.status;
}

int8_t ucp_init_version(unsigned major, unsigned minor, void *params, void *config, void **context)
{
    note_call(__func__, (uintptr_t[]){major, minor, (uintptr_t)params, (uintptr_t)config}, 4);
    *context = &state;
    return state.status;
}

void ucp_cleanup(void *context)
{
    note_call(__func__, (uintptr_t[]){(uintptr_t)context}, 1);
}

int8_t ucp_context_query(void *context, uint64_t *attributes)
{
    assert(context == &state);
    if (IS_AT_LEAST(10, 0) && attributes[0] & 4) {
        attributes[3] = 1 << HOST | (getenv("FAKE_WITHOUT_CUDA") ? 0 : 1 << CUDA);
    }
    return OK;
}

/* A configuration is the value of UCX_TLS. */
int8_t ucp_config_read(const char *prefix, const char *file, char **config)
{
    assert(!prefix && !file);
    *config = strdup("all");
    return OK;
}

void ucp_config_print(const char *config, FILE *stream, const char *title, int flags)
{
    assert(!title && flags == 1);
    fprintf(stream, "UCX_NET_DEVICES=all\nUCX_TLS=%s\n", config);
}

void ucp_config_release(char *config)
{
    free(config);
}
