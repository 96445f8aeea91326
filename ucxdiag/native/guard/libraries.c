/* Finds the copy of UCX that a hooked call was meant for, and which release that copy is. */
#include <string.h>

#include "guard.h"

enum { MAX_LIBRARIES = 64, MAX_CALL_SITES = 1024 };

/* setup.py defines both ends of each fact's range from ucxdiag/model/releases.py, in this form. */
#define RELEASE_NUMBER(major, minor, patch) ((major) * 1000000L + (minor) * 1000L + (patch))
#define HOLDS_FOR(fact, release) (fact##_SINCE <= (release) && (release) <= fact##_THROUGH)

static const struct {
    const char *symbol_prefix;
    /* Whichever object defines this symbol is the real library, since none of ours does. */
    const char *marker;
} layers[] = {
    [LIBUCP] = {"ucp_", "ucp_get_version"},
    [LIBUCS] = {"ucs_", "ucs_status_string"},
};

static struct ucx_library libraries[MAX_LIBRARIES];
static unsigned library_count;

/* The libucp in the program's global scope, if UCX has started and there is one. */
static elf_object global_libucp;

static bool is_ucx_layer(elf_object object, enum ucx_layer layer)
{
    return object && find_export(object, layers[layer].marker);
}

struct layer_search {
    enum ucx_layer layer;
    elf_object caller, found;
};

static void try_import(elf_object importer, const char *name, void **slot, void *argument)
{
    struct layer_search *search = argument;
    const char *prefix = layers[search->layer].symbol_prefix;

    if (!search->found && !strncmp(name, prefix, strlen(prefix))) {
        elf_object target = find_object_at(LOAD(*slot));
        search->found = target != importer && is_ucx_layer(target, search->layer) ? target : NULL;
    }
}

/* With no caller, any copy will do. */
static bool is_copy_that_caller_needs(elf_object object, const void *argument)
{
    const struct layer_search *search = argument;

    return (!search->caller || depends_on(search->caller, object)) &&
           is_ucx_layer(object, search->layer);
}

/* The caller's other imports show which copy it is bound to. If it has called none of them yet,
 * this looks where the dynamic linker would. */
static elf_object find_bound_object(elf_object caller, enum ucx_layer layer)
{
    struct layer_search search = {layer, caller, NULL};

    if (is_ucx_layer(caller, layer)) {
        return caller;
    }
    if (caller) {
        for_each_import(caller, try_import, &search);
    }
    if (!search.found && layer == LIBUCP) {
        search.found = LOAD(global_libucp);
    }
    return search.found ? search.found : find_first_object(is_copy_that_caller_needs, &search);
}

static bool is_libucp_using(elf_object object, const void *libucs)
{
    return is_ucx_layer(object, LIBUCP) && find_bound_object(object, LIBUCS) == libucs;
}

static void read_release(struct ucx_library *library, elf_object libucp)
{
    if (libucp) {
        FIND_EXPORT(libucp, ucp_get_version)(&library->major, &library->minor, &library->patch);
        long release = RELEASE_NUMBER(library->major, library->minor, library->patch);
        library->is_known =
            HOLDS_FOR(KnownInternals, release) && !HOLDS_FOR(InvertedCacheTest, release);
        library->has_known_transports =
            HOLDS_FOR(KnownInternals, release) && HOLDS_FOR(TransportOperations, release);
        library->needs_self_check = release > KnownInternals_THROUGH;
        library->has_private_caches = !HOLDS_FOR(GlobalMemtypeCache, release);
        library->update_takes_info = HOLDS_FOR(CacheUpdateTakesInfo, release);
    }
}

void note_global_libucp(void)
{
    elf_object libucp = find_object_at(dlsym(RTLD_DEFAULT, layers[LIBUCP].marker));

    /* In a program that is not position-independent, the symbol may be the program's own stub. */
    if (is_ucx_layer(libucp, LIBUCP)) {
        keep_loaded(libucp);
        STORE(global_libucp, libucp);
    }
}

bool needs_first_libucp(elf_object object)
{
    struct layer_search own = {LIBUCP, object, NULL}, any = {LIBUCP, NULL, NULL};

    return find_first_object(is_copy_that_caller_needs, &own) ==
           find_first_object(is_copy_that_caller_needs, &any);
}

void find_libucs_ahead(elf_object caller)
{
    elf_object libucs = find_bound_object(caller, LIBUCS);

    if (libucs && find_first_object(is_libucp_using, libucs)) {
        find_ucx_library(caller, LIBUCS);
    }
}

struct ucx_library *find_ucx_library(elf_object caller, enum ucx_layer layer)
{
    elf_object object = find_bound_object(caller, layer);
    unsigned index;

    /* A tail call hides the real caller, so the last resort is the first copy that was loaded. */
    if (!object && !(object = find_bound_object(NULL, layer))) {
        return NULL;
    }
    for (index = 0; index < MAX_LIBRARIES; index++) {
        if (LOAD(libraries[index].object) == object) {
            return &libraries[index];
        }
    }
    /* Two threads may each add the same library, which does no harm. */
    index = __atomic_fetch_add(&library_count, 1, __ATOMIC_RELAXED);
    if (index >= MAX_LIBRARIES) {
        return NULL;
    }
    /* libucs cannot tell its release, so it is given that of a libucp which uses it. */
    elf_object libucp = layer == LIBUCP ? object : find_first_object(is_libucp_using, object);
    read_release(&libraries[index], libucp);
    if (layer == LIBUCS && libraries[index].needs_self_check) {
        libraries[index].is_known = passes_self_check(libucp, CACHE_INTERFACE);
    }
    STORE(libraries[index].object, object);
    return &libraries[index];
}

/* An entry of the table of call sites is one integer, so that it needs no lock. From the lowest bit
 * up, it has the library's index, whether the site is in libucp, and the key. */
enum { INDEX_MASK = MAX_LIBRARIES - 1, IN_LIBUCP = 1 << 7, KEY_SHIFT = 8 };

static uintptr_t sites[MAX_CALL_SITES];

void forget_unloaded_code(elf_object new_object)
{
    for (unsigned i = 0; i < MAX_CALL_SITES; i++) {
        STORE(sites[i], 0);
    }
    for (unsigned i = 0; i < MAX_LIBRARIES; i++) {
        /* The loader has reused the record of a library that is gone. */
        if (LOAD(libraries[i].object) == new_object) {
            STORE(libraries[i].object, NULL);
        }
    }
}

struct call_site identify_call_site(const void *return_address, enum ucx_layer layer)
{
    uintptr_t key = (uintptr_t)return_address << 1 | layer, entry;
    unsigned position = (key ^ key >> 11) % MAX_CALL_SITES;

    for (unsigned tries = 0; tries < MAX_CALL_SITES && (entry = LOAD(sites[position])); tries++) {
        if (entry >> KEY_SHIFT == key) {
            return (struct call_site){&libraries[entry & INDEX_MASK], entry & IN_LIBUCP};
        }
        position = (position + 1) % MAX_CALL_SITES;
    }

    start_unless_started();
    elf_object caller = find_object_at(return_address);
    struct call_site site = {find_ucx_library(caller, layer), is_ucx_layer(caller, LIBUCP)};
    if (site.library) {
        uintptr_t empty = 0;
        entry = key << KEY_SHIFT | (site.is_in_libucp ? IN_LIBUCP : 0) | (site.library - libraries);
        COMPARE_AND_SWAP(sites[position], &empty, entry);
    }
    return site;
}

void *find_real_function(struct ucx_library *library, int index, const char *name)
{
    if (!LOAD(library->real_functions[index])) {
        void *other_hook = find_other_tools_hook(name);
        STORE(library->real_functions[index],
              other_hook ? other_hook : find_export(library->object, name));
    }
    return library->real_functions[index];
}
