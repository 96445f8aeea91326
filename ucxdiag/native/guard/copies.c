#include <string.h>

#include "guard.h"

enum { MAX_COPIES = 64, MAX_SITES = 1024, OLDEST_MINOR = 9, NEWEST_MINOR = 23 };

/* How the names in each part begin, and one that no library of ours defines. */
static const char *const prefixes[] = {"ucp_", "ucs_"};
static const char *const markers[] = {"ucp_get_version", "ucs_status_string"};

static struct copy copies[MAX_COPIES];
static unsigned copy_count;

struct search {
    enum part part;
    object found, libucs;
};

static object provider_in_scope_of(object loaded, enum part part)
{
    void *marker = loaded ? symbol_in(loaded, markers[part]) : NULL;

    return marker ? object_at(marker) : NULL;
}

static void try_object(object loaded, void *argument)
{
    struct search *search = argument;

    if (!search->found && loaded && provider_in_scope_of(loaded, search->part) == loaded) {
        search->found = loaded;
    }
}

static void try_import(object importer, const char *name, void **slot, void *argument)
{
    struct search *search = argument;
    const char *prefix = prefixes[search->part];
    (void)importer;

    if (!search->found && !strncmp(name, prefix, strlen(prefix))) {
        try_object(object_at(*slot), search);
    }
}

/* The caller's other imports show which copy it is bound to. A tail call hides the caller. */
static object provider(object caller, enum part part)
{
    struct search search = {.part = part};

    if (caller) {
        try_object(caller, &search);
        each_import(caller, try_import, &search);
        try_object(object_at(binding(caller, markers[part])), &search);
    }
    if (!search.found) {
        each_object(try_object, &search);
    }
    return search.found;
}

/* libucs does not say which release it is. */
static void try_libucp_above(object loaded, void *argument)
{
    struct search *search = argument;

    if (provider_in_scope_of(loaded, LIBUCP) == loaded &&
        provider_in_scope_of(loaded, LIBUCS) == search->libucs) {
        search->found = loaded;
    }
}

struct copy *copy_for(object caller, enum part part)
{
    object library = provider(caller, part);
    struct search libucp = {.found = part == LIBUCP ? library : NULL, .libucs = library};
    void (*get_version)(unsigned *, unsigned *, unsigned *);
    unsigned index;

    for (index = 0; library && index < MAX_COPIES; index++) {
        if (LOAD(copies[index].library) == library) {
            return &copies[index];
        }
    }
    /* Two threads may each add the same copy, which does no harm. */
    if (!library || (index = __atomic_fetch_add(&copy_count, 1, __ATOMIC_RELAXED)) >= MAX_COPIES) {
        return NULL;
    }
    keep_loaded(library);
    if (part == LIBUCS) {
        each_object(try_libucp_above, &libucp);
    }
    if (libucp.found && (get_version = symbol_in(libucp.found, markers[LIBUCP]))) {
        unsigned *version = copies[index].version;
        get_version(version, version + 1, version + 2);
    }
    copies[index].part = part;
    STORE(copies[index].library, library);
    return &copies[index];
}

struct call_site call_site(const void *return_address, enum part part)
{
    /* One word each, so that no lock is needed: the key, a flag and the copy's index. */
    static word sites[MAX_SITES];
    word key = (word)return_address << 1 | part, empty = 0, entry;
    unsigned at = (key ^ key >> 11) % MAX_SITES, tries = 0;
    struct call_site site;
    object caller;

    for (; tries < MAX_SITES && (entry = LOAD(sites[at])); tries++, at = (at + 1) % MAX_SITES) {
        if (entry >> 8 == key) {
            return (struct call_site){&copies[entry % MAX_COPIES], entry >> 7 & 1};
        }
    }
    caller = object_at(return_address);
    site.copy = copy_for(caller, part);
    site.in_libucp = caller && provider_in_scope_of(caller, LIBUCP) == caller;
    if (site.copy) {
        entry = key << 8 | site.in_libucp << 7 | (site.copy - copies);
        __atomic_compare_exchange_n(&sites[at], &empty, entry, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE);
    }
    return site;
}

void *real_function(struct copy *copy, int index, const char *name)
{
    if (!LOAD(copy->functions[index])) {
        STORE(copy->functions[index], symbol_in(copy->library, name));
    }
    return copy->functions[index];
}

/* The releases whose source has been read. 1.12.0 alone has its test of the answer inverted. */
bool is_known(const struct copy *copy)
{
    const unsigned *version = copy->version;

    return version[0] == 1 && version[1] >= OLDEST_MINOR && version[1] <= NEWEST_MINOR &&
           (version[1] != 12 || version[2]);
}
