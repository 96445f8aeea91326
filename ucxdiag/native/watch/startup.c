/* A UCX that starts: which one it is, the settings that it read, and what they make it cost. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "watch.h"

enum { PRINT_VALUES = 1, MEMORY_TYPES_FIELD = 4, ROUNDS = 5, LOOKUPS = 400 };

static object last_libucp;
static void *last_context;
static bool cache_is_off;

static bool is_ucx_setting(const char *name, size_t length)
{
    return length > 4 && !strncmp(name, "UCX_", 4);
}

/* The environment can differ: files, a caller's own changes, or a variable set too late. */
static void say_settings(int record, object libucp, void *given)
{
    int8_t (*read_config)(char *, char *, void **) = symbol_in(libucp, "ucp_config_read");
    void (*print)(void *, FILE *, char *, int) = symbol_in(libucp, "ucp_config_print");
    void (*release)(void *) = symbol_in(libucp, "ucp_config_release");
    void (*print_global)(FILE *, int) = symbol_in(libucp, "ucs_global_opts_print");
    void *config = given;
    char *text, *rest;
    size_t length;
    FILE *stream;

    if (!read_config || !print || !release || !print_global ||
        !(stream = open_memstream(&text, &length))) {
        return;
    }
    if (given || !read_config(NULL, NULL, &config)) {
        print(config, stream, NULL, PRINT_VALUES);
    }
    if (config != given) {
        release(config);
    }
    print_global(stream, PRINT_VALUES);
    fclose(stream);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (strstr(line, "UCX_TLS=") == line || strstr(line, "UCX_MEMTYPE_CACHE=") == line) {
            say(record, "setting %s", line);
            cache_is_off |= strstr(line, "UCX_MEMTYPE_CACHE=n") == line;
        }
    }
    free(text);
}

static void note_cuda_module(object loaded, void *found)
{
    *(bool *)found |= is_named(loaded, "libuct_cuda");
}

static void say_cuda_support(int record, object libucp, void *context)
{
    int8_t (*query)(void *, word *) = symbol_in(libucp, "ucp_context_query");
    /* A release before 1.10 leaves the memory types, the fourth word, as they are. */
    word attributes[32] = {MEMORY_TYPES_FIELD};
    bool has_module = false;

    if (query && !query(context, attributes) && attributes[3]) {
        say(record, "takes_cuda %d", (int)(attributes[3] >> CUDA & 1));
    }
    each_object(note_cuda_module, &has_module);
    say(record, "has_cuda_module %d", has_module);
}

EXPORTED int ucp_init_version(unsigned major, unsigned minor, void *parameters, void *config,
                              void **context)
{
    struct copy *copy = call_site(__builtin_return_address(0), LIBUCP).copy;
    int8_t (*real)(unsigned, unsigned, void *, void *, void **) =
        copy ? symbol_in(copy->library, "ucp_init_version") : NULL;
    int status = real ? real(major, minor, parameters, config, context) : NO_CACHE;

    if (!status && options.folder) {
        int record = record_begin("ucx");
        say(record, "library %s", copy->library->l_name);
        say(record, "version %u.%u.%u", copy->version[0], copy->version[1], copy->version[2]);
        say(record, "known %d", is_known(copy));
        say_settings(record, copy->library, config);
        say_cuda_support(record, copy->library, *context);
        say_variables(record, is_ucx_setting);
        record_end(record);
        last_libucp = copy->library;
        last_context = *context;
        prepare_unwinder();
        watch_endings();
        watch_deadline();
        follow_allocations();
    }
    return status;
}

EXPORTED void ucp_cleanup(void *context)
{
    struct copy *copy = call_site(__builtin_return_address(0), LIBUCP).copy;
    void (*real)(void *) = copy ? symbol_in(copy->library, "ucp_cleanup") : NULL;

    if (context == last_context) {
        last_context = NULL;
    }
    if (real) {
        real(context);
    }
}

static long nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* What UCX does for each end of each host message, as this process is set up. */
void time_detection(void)
{
    static char host[8];
    struct copy *libucs = last_context ? copy_for(last_libucp, LIBUCS) : NULL;
    long best = __LONG_MAX__;
    word answer[32];

    if (!libucs || !is_known(libucs) || has_private_caches(libucs)) {
        return;
    }
    /* A look-up would create the cache, and when that happens decides what UCX misses. */
    void **cache = symbol_in(libucs->library, "ucs_memtype_cache_global_instance");
    if (!cache_is_off && !(cache && *cache)) {
        return;
    }
    /* Through a guard that stands before this library, but not through the watching. */
    int8_t (*lookup)(void *, size_t, word *) = dlsym(RTLD_DEFAULT, "ucs_memtype_cache_lookup");
    if (object_at(lookup) == object_at(time_detection)) {
        lookup = symbol_in(libucs->library, "ucs_memtype_cache_lookup");
    }
    void (*ask)(void *, void *, size_t, word *) =
        symbol_in(last_libucp, "ucp_memory_detect_slowpath");
    for (int round = 0; lookup && ask && round < ROUNDS; round++) {
        long start = nanoseconds(), spent;
        for (int i = 0; i < LOOKUPS; i++) {
            if (lookup(host, sizeof host, answer) != NO_ELEMENT) {
                ask(last_context, host, sizeof host, answer);
            }
        }
        spent = nanoseconds() - start;
        best = spent < best ? spent : best;
    }
    if (lookup && ask) {
        int record = record_begin("cost");
        say(record, "number %ld", best / LOOKUPS);
        record_end(record);
    }
}
