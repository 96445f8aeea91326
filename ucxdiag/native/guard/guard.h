/* The guard hooks the one function through which UCX asks its memory type cache, and answers "ask
 * the driver" where the cache cannot be trusted. libwatch is built on the same files. */
#pragma once

#include "../abi/cuda.h"
#include "../abi/memtype_cache.h"
#include "../linking/loader.h"
#include "../self_check/request.h"

#define EXPORTED __attribute__((visibility("default")))
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
/* Stores the value only if the variable equals `*expected`, and returns whether it did. If not,
 * `*expected` gets the variable's value. */
#define COMPARE_AND_SWAP(variable, expected, value) \
    __atomic_compare_exchange_n(&(variable), expected, value, false, __ATOMIC_ACQ_REL, \
                                __ATOMIC_ACQUIRE)

/* notify.c and lookup.c: the library's public functions. */

/* Makes UCX ask the driver about a buffer at every use. docs/buffers.md lists the results. */
EXPORTED int ucxdiag_notify_buffer(const void *address, size_t size);
/* Returns whether UCX will ask the driver about the address, should its cache have no entry. */
EXPORTED int ucxdiag_guard_covers(const void *address);

/* ranges.c: the map of the driver's address ranges. These functions are exported so that a process
 * with both libguard and libwatch has one map, that of the library which was loaded first. */

enum range_kind { RANGE_OTHER, RANGE_DRIVER, RANGE_ALWAYS_ASK };
enum ranges_state { RANGES_NOT_FOLLOWED, RANGES_COMPLETE, RANGES_INCOMPLETE };
/* Begins to follow the driver's reservations. Call it only once the driver has been found. */
EXPORTED void ucxdiag_ranges_follow(void);
/* Returns the map's state, after putting back any of its hooks that another tool has replaced. */
EXPORTED enum ranges_state ucxdiag_ranges_state(void);
/* Returns what the map says of an address. */
EXPORTED enum range_kind ucxdiag_range_at(uintptr_t address);
/* Marks a range as RANGE_ALWAYS_ASK for good. Returns whether that worked. */
EXPORTED bool ucxdiag_range_always_ask(uintptr_t address, size_t size);

/* loading.c. This is exported so that the first of those two libraries can tell the second. */

/* Hooks the imports of an object that has just been loaded. */
EXPORTED void ucxdiag_note_new_object(elf_object object);

/* self_check.c. This is exported so that both libraries and Python share one run of each check. */

/* Returns why the self-check of a libucp's interface failed, or "" if it passed or the release is
 * not new enough to need one. The first call for an interface waits for another process. */
EXPORTED const char *ucxdiag_self_check(const void *address_in_libucp,
                                        enum ucx_interface interface);

#pragma GCC visibility push(hidden)

/* Returns whether the map is complete and has the address as RANGE_OTHER. For speed it reads this
 * library's own map, which is the shared one in the library that UCX calls. */
bool is_surely_outside_driver_ranges(uintptr_t address);

/* driver.c: questions to the CUDA driver. None needs a context or reads the memory. */

struct allocation {
    uintptr_t base;
    size_t size;
    /* The driver never gives two allocations the same id. */
    unsigned long long id;
    CUcontext context;
    CUmemoryPool pool;
};
/* Finds libcuda if the process has it, and keeps it loaded. This takes the loader's lock. */
void keep_driver_loaded(void);
/* Finds libcuda without that lock, and returns it or NULL. Another thread might still be loading
 * it, so call this only on a sign that the driver is in use. */
elf_object search_for_driver(void);
/* Returns libcuda if one of those two has found it, or else NULL. */
elf_object get_driver(void);
/* Returns an address's memory type, which is host wherever the driver does not know the address. */
ucs_memory_type_t query_memory_type(uintptr_t address);
/* Returns the driver's allocation that contains an address, or zeros if there is none. */
struct allocation query_allocation(uintptr_t address);
/* Returns whether the calling thread has a current CUDA context. */
bool has_current_context(void);
/* Returns whether the thread has a context although its GPU's primary context is not active. */
bool has_only_own_context(void);

/* libraries.c: a process can load several copies of UCX, and each caller must reach its own.
 *
 * What is found here is remembered, so the library must stay loaded. A libucs that is asked about
 * memory does, because UCX keeps the working GPU modules that depend on it. */

enum ucx_layer { LIBUCP, LIBUCS };
enum { MAX_HOOKED_FUNCTIONS = 40 };
/* One loaded libucp or libucs. */
struct ucx_library {
    elf_object object;
    /* The release is all zeros for a libucs that no libucp uses. */
    unsigned major, minor, patch;
    /* Whether the guard and watch can rely on its memory type cache: either we have read this
     * release's private code, or it is newer and has passed the self-check. */
    bool is_known;
    bool needs_self_check, has_warned_of_self_check;
    /* In a libucp, these are the results of ucxdiag_self_check, or NULL until it has run. */
    const char *self_check_answers[INTERFACE_COUNT];
    bool has_private_caches, update_takes_info;
    /* Whether the ledger can follow its transports, and the size of its own part of a request. */
    bool has_known_transports;
    size_t request_size;
    /* Whether a look-up has shown that this libucs has a working cache. */
    bool cache_has_answered;
    void *real_functions[MAX_HOOKED_FUNCTIONS];
};
struct call_site {
    /* The library that the call was meant for, or NULL if none is loaded. */
    struct ucx_library *library;
    bool is_in_libucp;
};
/* Notes which libucp the dynamic linker prefers. Only this one takes the loader's lock. */
void note_global_libucp(void);
/* Returns whether the libucp that the object was linked to is the first that was loaded. */
bool needs_first_libucp(elf_object object);
/* Does the search for the caller's libucs now, so that its first look-up need not. */
void find_libucs_ahead(elf_object caller);
/* Forgets what is known of any code that the new object may have replaced. */
void forget_unloaded_code(elf_object new_object);
/* Returns the libucp or libucs that the caller is bound to, or NULL if none is loaded. */
struct ucx_library *find_ucx_library(elf_object caller, enum ucx_layer layer);
/* Does the same for a hook's caller, and remembers the answer so that later calls are fast. */
struct call_site identify_call_site(const void *return_address, enum ucx_layer layer);
/* Returns the function that a call would reach without this library, or NULL. It is kept at `index`
 * from then on. */
void *find_real_function(struct ucx_library *library, int index, const char *name);

/* self_check.c */

bool passes_self_check(elf_object libucp, enum ucx_interface interface);
/* Records each answer of that function. Only libwatch has it. */
__attribute__((weak)) void watch_self_check(const struct ucx_library *libucp,
                                            enum ucx_interface interface, const char *failure);

/* loading.c: what happens as this library and others are loaded. */

/* This is false if the library is loaded only for ucxdiag_notify_buffer, or only to watch. */
extern bool is_guarding;
/* This is the constructor. A hook calls it too, since other libraries' constructors run first. */
void start_unless_started(void);
/* Returns the hook on a UCP function in a library that was preloaded after this one, or NULL. */
void *find_other_tools_hook(const char *name);
/* Only libwatch has these two. The second hears of each new object before it runs any code. */
__attribute__((weak)) void start_watching(void);
__attribute__((weak)) void watch_new_object(elf_object object);

/* lookup.c: the hooks on ucs_memtype_cache_lookup. dispatch.h says how a call reaches one. */

/* These are the indices in a libucs's `real_functions`. */
enum { CACHE_LOOKUP, CACHE_UPDATE, CACHE_CREATE };

/* A question that UCX put to its cache, and the cache's answer. */
struct lookup {
    struct call_site site;
    /* This is NULL where the cache is global. */
    ucs_memtype_cache_t *cache;
    uintptr_t address;
    size_t size;
    /* After a miss, UCX takes the buffer for host memory. */
    bool is_hit;
    /* This is host after a miss. */
    ucs_memory_type_t cached_type;
};

/* Each of these calls the real look-up, and changes an answer that may be wrong to "ask". */
ucs_status_t lookup_in_private_cache(struct call_site site, ucs_memtype_cache_t *memtype_cache,
                                     const void *address, size_t size,
                                     ucs_memory_type_t *mem_type_p);
ucs_status_t lookup_in_global_cache(struct call_site site, const void *address, size_t size,
                                    ucs_memory_info_t *mem_info);
/* Returns whether a real look-up's status comes from a working cache. The first time that it does,
 * this starts the guard for that libucs, or warns that its release is unknown. */
bool note_lookup_status(struct ucx_library *libucs, ucs_status_t status);
/* Adds an entry that nothing will use, since UCX skips the look-up while its cache is empty.
 * `cache` is NULL where the cache is global. */
void keep_cache_from_being_empty(struct ucx_library *libucs, ucs_memtype_cache_t *cache);
/* Returns whether the cache that a look-up went to has an entry for another address. */
bool is_cached(const struct lookup *lookup, uintptr_t address);
/* Reports a wrong answer, and returns whether UCX should ask the driver. Only libwatch has it. */
__attribute__((weak)) bool watch_lookup(const struct lookup *lookup);

#pragma GCC visibility pop
