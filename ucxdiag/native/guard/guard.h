/* The guard stands in for the one function through which UCX asks its memory type cache, and
 * answers "ask the driver" where the cache cannot be trusted. libwatch is built on these files. */
#pragma once

#include <stddef.h>

#include "../linking/imports.h"

#define EXPORTED __attribute__((visibility("default")))
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* ranges.c. Exported, so that two of these libraries in one process share the first one's map. */

enum range { NOT_DRIVERS, DRIVERS, ALWAYS_ASK };
enum following { NO_DRIVER, FOLLOWING, LOST };
/* Begin to follow the driver's ranges, if it is loaded. */
EXPORTED void ucxdiag_ranges_follow(void);
/* Whether the map is complete just now. */
EXPORTED enum following ucxdiag_ranges_state(void);
EXPORTED enum range ucxdiag_range_at(word address);
EXPORTED bool ucxdiag_range_always_ask(word address, size_t size);

/* notify.c and lookup.c: the library's public functions. */

EXPORTED int ucxdiag_notify_buffer(const void *address, size_t size);
EXPORTED int ucxdiag_guard_covers(const void *address);

#pragma GCC visibility push(hidden)

/* ranges.c: whether the map is complete and lacks the address. It reads this library's own map,
 * which is the shared one in the library that UCX calls. */
bool is_surely_not_drivers(word address);

/* driver.c */

enum memory_type { HOST, CUDA, CUDA_MANAGED };
struct allocation {
    word base, size, id, context, pool;
};
/* NULL where the process has not loaded it. */
object loaded_driver(void);
/* Neither needs a context, or reads the memory. */
enum memory_type driver_type(word address);
struct allocation driver_allocation(word address);
bool driver_has_current_context(void);

/* copies.c: a process can have several copies of UCX, and each caller must reach its own. */

enum part { LIBUCP, LIBUCS };
enum { MAX_FUNCTIONS = 32 };
struct copy {
    object library;
    enum part part;
    unsigned version[3];
    bool announced;
    void *functions[MAX_FUNCTIONS];
};
struct call_site {
    struct copy *copy;
    bool in_libucp;
};
/* The copy is NULL where none is loaded. */
struct call_site call_site(const void *return_address, enum part part);
struct copy *copy_for(object caller, enum part part);
void *real_function(struct copy *copy, int index, const char *name);
bool is_known(const struct copy *copy);
/* Before 1.12 each context has its own, which is the first argument of the cache's functions. */
static inline bool has_private_caches(const struct copy *copy)
{
    return copy->version[0] == 1 && copy->version[1] < 12;
}

/* lookup.c */

enum { UCS_OK = 0, NO_ELEMENT = -12, NO_CACHE = -22 };
/* Places among a libucs's `functions`. */
enum { CACHE_LOOKUP, CACHE_UPDATE };
/* False where the library is there only for ucxdiag_notify_buffer, or only to watch. */
extern bool guarding;
/* Where the cache has no entry, UCX takes the buffer for host memory. */
enum { NO_ENTRY = -1 };
struct lookup {
    struct call_site site;
    /* Only where caches are private. */
    word cache;
    word address;
    size_t size;
    /* A ucs_memory_type_t, or NO_ENTRY. */
    int entry;
};
/* In libwatch only. The result is whether to ask the driver. */
__attribute__((weak)) bool watch_lookup(const struct lookup *lookup);
/* Whether the cache of a look-up has another address. */
bool is_cached(const struct lookup *lookup, word address);
int guarded_lookup(word a, word b, word c, word d, word e, word f);

#pragma GCC visibility pop
