/* Proves that messages go through UCX, and through which copy of it, by counting the calls that
 * other libraries make to its send functions. A mapped libucp proves nothing, and nor does its
 * log: MPI starts UCX before it decides whether to use it.
 * It also notes what decides a message's route: its size, and which transports take its keys. */
#include <string.h>

#include "linking/imports.h"

enum { MAX_TAPS = 64, MAX_WATCHED = 16, MAX_COMPONENTS = 64 };

/* Every tapped function has at most eight integer arguments, and those that send have their
 * buffer and its length second and third. */
typedef word (*function)(word, word, word, word, word, word, word, word);

static struct { function original; const char *libucp; int sends; } taps[MAX_TAPS];
static struct { word start, end; } watched[MAX_WATCHED];
static int tap_count, watched_count, last_tap = -1;
static unsigned long calls, longest, keys;
static word components[MAX_COMPONENTS];

static void count(int tap, word buffer, word length)
{
    last_tap = tap;
    calls++;
    for (int i = 0; i < watched_count; i++) {
        if (watched[i].start <= buffer && buffer < watched[i].end && length > longest) {
            longest = length;
        }
    }
}

static word note_key(word component, word status)
{
    for (int i = 0; i < MAX_COMPONENTS && !(int8_t)status; i++) {
        if (!components[i] || components[i] == component) {
            components[i] = component;
            keys |= 1UL << i;
            break;
        }
    }
    return status;
}

/* One wrapper for each import slot, since two callers may be bound to different copies of UCX.
 * The indices are written in octal. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define EACH_TAP(X) \
    EIGHT(X, 00) EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03) \
    EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07)
#define DEFINE(n) \
    static word wrapper_##n(word a, word b, word c, word d, word e, word f, word g, word h) \
    { \
        if (!taps[n].sends) { \
            return note_key(a, taps[n].original(a, b, c, d, e, f, g, h)); \
        } \
        count(n, b, c); \
        return taps[n].original(a, b, c, d, e, f, g, h); \
    }
#define NAME(n) wrapper_##n,
EACH_TAP(DEFINE)
static const function wrappers[MAX_TAPS] = {EACH_TAP(NAME)};

static int sends_data(const char *symbol)
{
    static const char *prefixes[] = {"ucp_tag_send", "ucp_am_send", "ucp_put_n", "ucp_get_n"};

    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        if (!strncmp(symbol, prefixes[i], strlen(prefixes[i]))) {
            return 1;
        }
    }
    return 0;
}

static void tap_import(object importer, const char *name, void **slot, void *unused)
{
    Dl_info library;
    (void)unused;

    if (tap_count == MAX_TAPS || !(sends_data(name) || strstr(name, "uct_rkey_unpack") == name) ||
        !(taps[tap_count].original = (function)binding(importer, name)) ||
        !dladdr(binding(importer, "ucp_get_version"), &library)) {
        return;
    }
    taps[tap_count].libucp = library.dli_fname;
    taps[tap_count].sends = sends_data(name);
    if (redirect(slot, wrappers[tap_count])) {
        if (taps[tap_count].sends && last_tap < 0) {
            last_tap = tap_count;
        }
        tap_count++;
    }
}

static void tap_object(object importer, void *unused)
{
    each_import(importer, tap_import, unused);
}

/* Call it once, after the transport has loaded. */
void ucxdiag_tap_install(void)
{
    each_object(tap_object, NULL);
}

void ucxdiag_tap_reset(void)
{
    calls = longest = keys = watched_count = 0;
}

void ucxdiag_tap_watch(word start, word size)
{
    if (watched_count < MAX_WATCHED) {
        watched[watched_count].start = start;
        watched[watched_count++].end = start + size;
    }
}

unsigned long ucxdiag_tap_calls(void)
{
    return calls;
}

unsigned long ucxdiag_tap_longest(void)
{
    return longest;
}

/* A bit for each transport that has taken a memory key since the last call. */
unsigned long ucxdiag_tap_take_keys(void)
{
    return __atomic_exchange_n(&keys, 0, __ATOMIC_RELAXED);
}

/* The libucp of the latest call or, before any, of the first caller found. */
const char *ucxdiag_tap_libucp(void)
{
    return last_tap < 0 ? NULL : taps[last_tap].libucp;
}
