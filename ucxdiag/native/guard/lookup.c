/* ucs_memtype_cache_lookup, with the answer changed to "ask the driver" where it may be wrong. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "guard.h"

/* To a release with private caches, this type means "ask". */
enum { OLD_UNKNOWN_TYPE = 5, UNKNOWN_DEVICE = 255 };
enum { USUAL_CALLERS = 512 };

typedef int8_t lookup_function(word, word, word, word, word, word);

bool guarding;
static bool at_work;

__attribute__((constructor)) static void decide_whether_to_guard(void)
{
    /* A library that is being opened late is not among the program's own yet. */
    void *scope = watch_lookup ? RTLD_NEXT : dlopen(NULL, RTLD_LAZY);

    guarding = dlsym(scope, "ucxdiag_guard_covers") != NULL;
    dlerror();
}

/* AddressSanitizer ends a program if another library is loaded before it, unless told this. */
EXPORTED const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* While its cache is empty, UCX sends short messages without a look at it. */
static void keep_cache_from_being_empty(struct copy *libucs)
{
    static char never_sent[16] __attribute__((aligned(16)));
    void (*update)(void *, size_t, int, uint8_t, uint8_t) =
        real_function(libucs, CACHE_UPDATE, "ucs_memtype_cache_update");

    if (update) {
        update(never_sent, sizeof never_sent, CUDA, UNKNOWN_DEVICE, 0);
    }
}

static void meet(struct copy *libucs)
{
    const unsigned *version = libucs->version;
    int saved = errno;

    if (is_known(libucs) && loaded_driver()) {
        if (guarding || watch_lookup) {
            ucxdiag_ranges_follow();
        }
        if (!has_private_caches(libucs)) {
            keep_cache_from_being_empty(libucs);
        }
        STORE(at_work, true);
    }
    if (!__atomic_exchange_n(&libucs->announced, true, __ATOMIC_ACQ_REL) && !is_known(libucs) &&
        guarding && version[0] && loaded_driver()) {
        dprintf(STDERR_FILENO,
                "ucxdiag guard: UCX %u.%u.%u is not known to it, so it does nothing\n",
                version[0], version[1], version[2]);
    }
    errno = saved;
}

static bool must_ask(word address, size_t size, bool cached)
{
    enum following state = guarding ? ucxdiag_ranges_state() : NO_DRIVER;
    enum range range = ucxdiag_range_at(address);

    if (range == ALWAYS_ASK || state == LOST) {
        return true;
    }
    if (state == FOLLOWING && range == DRIVERS && !cached) {
        /* The hooks missed its allocation, so they may miss its release too. */
        ucxdiag_range_always_ask(address, size);
        return true;
    }
    /* An entry for memory that the driver has given back. */
    return state == FOLLOWING && range == NOT_DRIVERS && cached;
}

bool is_cached(const struct lookup *lookup, word address)
{
    lookup_function *real = lookup->site.copy->functions[CACHE_LOOKUP];
    word answer[32];

    return has_private_caches(lookup->site.copy)
               ? real(lookup->cache, address, 1, (word)answer, 0, 0) == UCS_OK
               : real(address, 1, (word)answer, 0, 0, 0) == UCS_OK;
}

/* Host messages are to cost no more, so one UCX's callers get a short way round `full_lookup`. */
static lookup_function *usual_lookup;
static word usual_callers[USUAL_CALLERS];

static word *place_of(word caller)
{
    return &usual_callers[(caller ^ caller >> 8) % USUAL_CALLERS];
}

static void note_usual(word caller, lookup_function *real)
{
    lookup_function *first = NULL;

    if (__atomic_compare_exchange_n(&usual_lookup, &first, real, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE) || first == real) {
        STORE(*place_of(caller), caller);
    }
}

static __attribute__((noinline)) int full_lookup(word a, word b, word c, word d, word e, word f,
                                                 word caller)
{
    struct call_site site = call_site((void *)caller, LIBUCS);
    lookup_function *real =
        site.copy ? real_function(site.copy, CACHE_LOOKUP, "ucs_memtype_cache_lookup") : NULL;
    int status = real ? real(a, b, c, d, e, f) : NO_CACHE;

    if (status != UCS_OK && status != NO_ELEMENT) {
        return status;
    }
    if (!LOAD(site.copy->announced)) {
        meet(site.copy);
    }
    if (!is_known(site.copy)) {
        return status;
    }
    bool old = has_private_caches(site.copy), cached = status == UCS_OK;
    if (guarding && !watch_lookup && !old && !LOAD(*place_of(caller))) {
        note_usual(caller, real);
    }
    int *type = (int *)(old ? d : c);
    struct lookup lookup = {site, a, old ? b : a, old ? c : b, cached ? *type : NO_ENTRY};
    if (!must_ask(lookup.address, lookup.size, cached) &&
        !(watch_lookup && watch_lookup(&lookup))) {
        return status;
    }
    if (old) {
        *type = OLD_UNKNOWN_TYPE;
    }
    return old ? UCS_OK : NO_CACHE;
}

int guarded_lookup(word a, word b, word c, word d, word e, word f)
{
    word caller = (word)__builtin_return_address(0);

    if (LOAD(*place_of(caller)) == caller && is_surely_not_drivers(a)) {
        int status = usual_lookup(a, b, c, 0, 0, 0);
        return status == UCS_OK ? NO_CACHE : status;
    }
    return full_lookup(a, b, c, d, e, f, caller);
}

EXPORTED extern __typeof__(guarded_lookup) ucs_memtype_cache_lookup
    __attribute__((alias("guarded_lookup")));

int ucxdiag_guard_covers(const void *address)
{
    enum range range = ucxdiag_range_at((word)address);

    return range == ALWAYS_ASK || (guarding && LOAD(at_work) &&
                                   (ucxdiag_ranges_state() == LOST ||
                                    ucxdiag_range_at((word)address) == DRIVERS));
}
