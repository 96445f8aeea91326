/* Records each UCX that the program starts: which one it is, the settings that it read, and what
 * those make it spend on detecting a buffer's memory type. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "../routes/routes.h"

enum { TIMED_ROUNDS = 5, LOOKUPS_PER_ROUND = 400 };

static elf_object latest_libucp;
static ucp_context_h latest_context;
static bool can_time_latest, cache_is_off, is_prepared;
/* The first hook on the cache's look-up, which is ours unless a libguard was loaded before. */
static global_cache_lookup_t *first_lookup_hook;

static bool is_ucx_variable(const char *name, size_t length)
{
    return length > strlen("UCX_") && starts_with(name, "UCX_");
}

/* Returns UCX's own listing of its settings, which the caller frees, or NULL. The program may have
 * given ucp_init no configuration, and UCX then reads the default one. */
static char *print_settings(elf_object libucp, const ucp_config_t *given_config)
{
    __auto_type read_config = FIND_FUNCTION(libucp, ucp_config_read);
    __auto_type print_config = FIND_FUNCTION(libucp, ucp_config_print);
    __auto_type release_config = FIND_FUNCTION(libucp, ucp_config_release);
    __auto_type print_global_options = FIND_FUNCTION(libucp, ucs_global_opts_print);
    ucp_config_t *default_config;
    char *text;
    size_t length;
    FILE *stream;

    if (!read_config || !print_config || !release_config || !print_global_options ||
        !(stream = open_memstream(&text, &length))) {
        return NULL;
    }
    if (given_config) {
        print_config(given_config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    } else if (read_config(NULL, NULL, &default_config) == UCS_OK) {
        print_config(default_config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
        release_config(default_config);
    }
    print_global_options(stream, UCS_CONFIG_PRINT_CONFIG);
    fclose(stream);
    return text;
}

static bool is_setting_of_interest(const char *line)
{
    static const char *const starts[] = {"UCX_TLS=", "UCX_MEMTYPE_CACHE=", "UCX_PROTOS=",
                                         "UCX_RNDV_SCHEME=", "UCX_RNDV_THRESH="};

    for (size_t i = 0; i < LENGTH(starts); i++) {
        if (starts_with(line, starts[i])) {
            return true;
        }
    }
    return false;
}

/* UCX is asked because its settings can differ from the environment: through a ucx.conf, the
 * caller's own changes, or a variable that was set too late. */
static void add_settings(int record, elf_object libucp, const ucp_config_t *config)
{
    char *text = print_settings(libucp, config), *rest;

    if (!text) {
        return;
    }
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (is_setting_of_interest(line)) {
            record_add(record, "setting %s", line);
            cache_is_off |= starts_with(line, "UCX_MEMTYPE_CACHE=n");
        }
    }
    free(text);
}

static void note_if_cuda_module(elf_object object, void *found)
{
    *(bool *)found |= has_name_prefix(object, "libuct_cuda");
}

static void add_cuda_support(int record, elf_object libucp, ucp_context_h context)
{
    __auto_type query_context = FIND_FUNCTION(libucp, ucp_context_query);
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    bool has_module = false;

    /* A release that does not report its memory types leaves the field at 0. */
    if (query_context && query_context(context, &attributes) == UCS_OK && attributes.memory_types) {
        bool takes_cuda = attributes.memory_types & 1 << UCS_MEMORY_TYPE_CUDA;
        record_add(record, "takes_cuda %d", takes_cuda);
    }
    for_each_object(note_if_cuda_module, &has_module);
    record_add(record, "has_cuda_module %d", has_module);
}

static size_t find_request_size(elf_object libucp, ucp_context_h context)
{
    __auto_type query_context = FIND_FUNCTION(libucp, ucp_context_query);
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};

    return query_context && query_context(context, &attributes) == UCS_OK ? attributes.request_size
                                                                          : 0;
}

static void report_ucx(const struct ucx_library *libucp, const ucp_config_t *config,
                       ucp_context_h context)
{
    int record = record_begin("ucx");

    record_add(record, "library %s", libucp->object->l_name);
    record_add(record, "version %u.%u.%u", libucp->major, libucp->minor, libucp->patch);
    record_add(record, "known %d", libucp->is_known);
    add_settings(record, libucp->object, config);
    add_cuda_support(record, libucp->object, context);
    record_add_variables(record, is_ucx_variable);
    record_end(record);
}

void watch_self_check(const struct ucx_library *libucp, enum ucx_interface interface,
                      const char *failure)
{
    if (options.folder && libucp) {
        int saved_errno = errno, record = record_begin("self-check");
        record_add(record, "version %u.%u.%u", libucp->major, libucp->minor, libucp->patch);
        record_add(record, "number %d", interface);
        record_add(record, "failure %s", failure);
        record_end(record);
        errno = saved_errno;
    }
}

static void admit_if_newer(struct ucx_library *libucp)
{
    if (libucp->needs_self_check) {
        libucp->is_known = passes_self_check(libucp->object, CACHE_INTERFACE);
        libucp->has_known_transports = passes_self_check(libucp->object, TRANSPORT_INTERFACE);
    }
}

/* Does all that needs the loader's lock, for which a send must not wait. */
static void prepare_to_check_buffers(void)
{
    first_lookup_hook = dlsym(RTLD_DEFAULT, "ucs_memtype_cache_lookup");
    keep_driver_loaded();
    prepare_unwinder();
    prepare_lines();
    hook_allocators();
    dlerror();
    STORE(is_prepared, true);
}

bool is_ucx_started(void)
{
    return LOAD(is_prepared);
}

void prepare_unless_done(void)
{
    if (!LOAD(is_prepared)) {
        prepare_to_check_buffers();
    }
}

/* Hooks the function behind ucp_init, to record the new context and start the other watching. UCX
 * loads its modules here, so it waits for the loader's lock in any case. */
EXPORTED ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                                       const ucp_params_t *params, const ucp_config_t *config,
                                       ucp_context_h *context_p)
{
    note_global_libucp();
    struct ucx_library *libucp = identify_call_site(__builtin_return_address(0), LIBUCP).library;
    __typeof__(ucp_init_version) *real =
        libucp ? find_real_function(libucp, UCP_INIT, "ucp_init_version") : NULL;

    if (!real) {
        return UCS_ERR_UNSUPPORTED;
    }
    keep_loaded(libucp->object);
    if (options.folder) {
        admit_if_newer(libucp);
        follow_transports(libucp);
    }
    ucs_status_t status = real(api_major_version, api_minor_version, params, config, context_p);
    if (status == UCS_OK && options.folder) {
        report_ucx(libucp, config, *context_p);
        libucp->request_size = find_request_size(libucp->object, *context_p);
        can_time_latest =
            options.time_detection &&
            (!libucp->needs_self_check || passes_self_check(libucp->object, DETECTION_INTERFACE));
        latest_libucp = libucp->object;
        latest_context = *context_p;
        find_ucx_library(libucp->object, LIBUCS);
        prepare_to_check_buffers();
        watch_exit_and_signals();
        watch_deadline();
    }
    return status;
}

/* Hooks ucp_cleanup, so that time_detection never uses a context that has been destroyed. */
EXPORTED void ucp_cleanup(ucp_context_h context)
{
    struct ucx_library *libucp = identify_call_site(__builtin_return_address(0), LIBUCP).library;
    __typeof__(ucp_cleanup) *real =
        libucp ? find_real_function(libucp, UCP_CLEANUP, "ucp_cleanup") : NULL;

    if (context == latest_context) {
        latest_context = NULL;
    }
    if (real) {
        real(context);
    }
}

/* The time is to include a libguard that was loaded before this library, but not our own hook. */
static global_cache_lookup_t *find_unwatched_lookup(elf_object libucs)
{
    if (find_object_at(first_lookup_hook) == find_object_at(&options)) {
        return find_export(libucs, "ucs_memtype_cache_lookup");
    }
    return first_lookup_hook;
}

/* This repeats what UCX does for each end of each host message, as this process is set up. */
void time_detection(void)
{
    static char host_buffer[8];
    struct ucx_library *libucs = latest_context ? find_ucx_library(latest_libucp, LIBUCS) : NULL;
    long best = LONG_MAX;
    ucs_memory_info_t answer;

    if (!libucs || !libucs->is_known || libucs->has_private_caches || !can_time_latest) {
        return;
    }
    /* A look-up would create the cache, and when that happens decides what UCX misses. */
    ucs_memtype_cache_t **cache = find_export(libucs->object, "ucs_memtype_cache_global_instance");
    if (!cache_is_off && !(cache && *cache)) {
        return;
    }
    global_cache_lookup_t *lookup = find_unwatched_lookup(libucs->object);
    __auto_type ask_driver = FIND_EXPORT(latest_libucp, ucp_memory_detect_slowpath);
    if (!lookup || !ask_driver) {
        return;
    }
    for (int round = 0; round < TIMED_ROUNDS; round++) {
        long start = read_clock_ns();
        for (int i = 0; i < LOOKUPS_PER_ROUND; i++) {
            if (lookup(host_buffer, sizeof host_buffer, &answer) != UCS_ERR_NO_ELEM) {
                ask_driver(latest_context, host_buffer, sizeof host_buffer, &answer);
            }
        }
        long spent = read_clock_ns() - start;
        best = spent < best ? spent : best;
    }
    int record = record_begin("cost");
    record_add(record, "number %ld", best / LOOKUPS_PER_ROUND);
    record_end(record);
}
