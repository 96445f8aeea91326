/* For a program that names its buffers itself, with this library preloaded, linked or opened late.
 *
 * An entry in UCX's cache would outlive the buffer, since the hooks that miss an allocation also
 * miss its release. So UCX is made to ask the driver about these addresses at every use. */
#include <string.h>

#include "guard.h"

enum result { TOLD, NO_UCX_YET, CANNOT };

static void take_lookup(object importer, const char *name, void **slot, void *argument)
{
    enum result *result = argument;
    struct copy *libucs;

    if (strcmp(name, "ucs_memtype_cache_lookup")) {
        return;
    }
    libucs = copy_for(importer, LIBUCS);
    if (!libucs || !is_known(libucs) ||
        (object_at(import_target(importer, name, slot)) == libucs->library &&
         !redirect(slot, guarded_lookup))) {
        *result = CANNOT;
    } else if (*result == NO_UCX_YET) {
        *result = TOLD;
    }
}

static void take_lookups(object importer, void *result)
{
    if (is_named(importer, "libuc")) {
        each_import(importer, take_lookup, result);
    }
}

int ucxdiag_notify_buffer(const void *address, size_t size)
{
    static __thread unsigned long searched;
    static __thread enum result result;
    /* UCX will cache all of the allocation, not only the part that is sent. */
    struct allocation whole = driver_allocation((word)address);
    unsigned long loads = objects_ever_loaded();

    if (loads != searched) {
        result = NO_UCX_YET;
        each_object(take_lookups, &result);
        searched = loads;
    }
    if (result == CANNOT || (size && !ucxdiag_range_always_ask((word)address, size)) ||
        (whole.size && !ucxdiag_range_always_ask(whole.base, whole.size))) {
        return CANNOT;
    }
    return result;
}
