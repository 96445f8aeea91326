/* The checks that the memory type cache, and libucp's question to the driver, are those of
 * ../abi/memtype_cache.h. */
#include "checks.h"

enum { RANGE_SIZE = 4096, CANARY = 0xa5 };

/* Our callers leave the other argument registers as they find them. So each call here fills those
 * with this value, which must make no difference. */
static uintptr_t filler;
#define CALL(name, ...) \
    ((ucs_status_t(*)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t)) \
         require_symbol(name))(__VA_ARGS__)

/* A place for UCX's description of some memory, which it must not write outside of. */
struct answer {
    uint8_t before[64];
    ucs_memory_info_t info;
    uint8_t after[1024];
};

static void require_canaries(const struct answer *answer)
{
    struct answer untouched;

    memset(&untouched, CANARY, sizeof untouched);
    if (memcmp(answer->before, untouched.before, sizeof untouched.before) ||
        memcmp(answer->after, untouched.after, sizeof untouched.after)) {
        fail("wrote outside the ucs_memory_info_t");
    }
}

static void require_type(ucs_memory_type_t type, ucs_memory_type_t expected)
{
    if (type != expected) {
        fail("gave the memory type %#x instead of %#x", type, expected);
    }
}

/* Returns the type in the answer, which means something only after UCS_OK. */
static ucs_memory_type_t look_up(uintptr_t address, ucs_status_t expected)
{
    struct answer answer;

    memset(&answer, CANARY, sizeof answer);
    ucs_status_t status = CALL("ucs_memtype_cache_lookup", address, 8, (uintptr_t)&answer.info,
                               filler, filler, filler);
    require_canaries(&answer);
    if (status != expected) {
        fail("gave the status %d instead of %d", status, expected);
    }
    return answer.info.type;
}

/* Returns the start of a new range, with unused space on both sides. */
static uintptr_t take_range(void)
{
    static char space[16][RANGE_SIZE] __attribute__((aligned(RANGE_SIZE)));
    static unsigned count;

    return (uintptr_t)space[2 * count++ + 1];
}

static void round_trip(ucs_memory_type_t type)
{
    uintptr_t start = take_range(), end = start + RANGE_SIZE;

    look_up(start, UCS_ERR_NO_ELEM);
    CALL("ucs_memtype_cache_update", start, RANGE_SIZE, type, UCS_SYS_DEVICE_ID_UNKNOWN, 0, filler);
    require_type(look_up(start, UCS_OK), type);
    require_type(look_up(end - 8, UCS_OK), type);
    look_up(start - 8, UCS_ERR_NO_ELEM);
    look_up(end, UCS_ERR_NO_ELEM);
}

static void check_round_trips(void)
{
    static const uintptr_t fillers[] = {0, UINTPTR_MAX};

    for (size_t i = 0; i < LENGTH(fillers); i++) {
        filler = fillers[i];
        round_trip(UCS_MEMORY_TYPE_CUDA);
        round_trip(UCS_MEMORY_TYPE_CUDA_MANAGED);
    }
    if (!*(void **)require_symbol("ucs_memtype_cache_global_instance")) {
        fail("left ucs_memtype_cache_global_instance unset");
    }
}

/* The guard gives this status to make UCX ask the driver. */
static void check_status_without_cache(void)
{
    UCX(ucs_global_opts_set_value)("MEMTYPE_CACHE", "n");
    look_up(take_range(), UCS_ERR_UNSUPPORTED);
}

/* The cache stores any number that it is given, so only their names show what the numbers mean. */
static void check_type_numbers(void)
{
    static const char *const expected[] = {[UCS_MEMORY_TYPE_HOST] = "host",
                                           [UCS_MEMORY_TYPE_CUDA] = "cuda",
                                           [UCS_MEMORY_TYPE_CUDA_MANAGED] = "cuda-managed"};
    const char *const *names = require_symbol("ucs_memory_type_names");

    for (size_t type = 0; type < LENGTH(expected); type++) {
        if (strcmp(names[type], expected[type])) {
            fail("showed that %zu is %s and not %s", type, names[type], expected[type]);
        }
    }
}

/* Without a GPU libucp never asks its cache, so its imports have to show that it would. */
static void check_that_libucp_uses_cache(void)
{
    if (!find_libucp_import("ucs_memtype_cache_lookup")) {
        fail("found no call to ucs_memtype_cache_lookup");
    }
}

const struct check cache_checks[] = {
    {"reading libucp's imports", check_that_libucp_uses_cache, {0}},
    {"reading the names of the memory types", check_type_numbers, {0}},
    {"storing a range in the memory type cache and looking it up", check_round_trips, {0}},
    {"a look-up with the memory type cache off", check_status_without_cache, {0}},
    {0},
};

static void check_slow_path(void)
{
    ucp_context_h context = start_ucx();
    struct answer answer;

    if (!context) {
        fail("could not start UCX");
    }
    memset(&answer, CANARY, sizeof answer);
    CALL("ucp_memory_detect_slowpath", (uintptr_t)context, take_range(), 8, (uintptr_t)&answer.info,
         UINTPTR_MAX, UINTPTR_MAX);
    require_canaries(&answer);
    require_type(answer.info.type, UCS_MEMORY_TYPE_HOST);
}

const struct check detection_checks[] = {
    {"asking libucp for the type of host memory", check_slow_path, {0}},
    {0},
};
