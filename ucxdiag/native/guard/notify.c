/* ucxdiag_notify_buffer, for a program that names its GPU buffers itself. The program may preload
 * this library, link to it or open it later.
 *
 * An entry in UCX's cache would outlive the buffer, since the hooks that miss an allocation also
 * miss its release. So UCX is made to ask the driver about these addresses at every use. */
#include <string.h>

#include "dispatch.h"

/* These values are public: docs/buffers.md lists them. */
enum notify_result { NOTIFIED, NO_UCX_YET, CANNOT_NOTIFY };

static void hook_if_lookup(elf_object importer, const char *name, void **slot, void *argument)
{
    enum notify_result *result = argument;

    if (strcmp(name, "ucs_memtype_cache_lookup")) {
        return;
    }
    struct ucx_library *libucs = find_ucx_library(importer, LIBUCS);
    if (!libucs || !libucs->is_known) {
        *result = CANNOT_NOTIFY;
        return;
    }
    keep_loaded(libucs->object);
    bool is_hooked = find_object_at(find_import_target(importer, name, slot)) != libucs->object;
    if (!is_hooked && !redirect_import(slot, dispatch_lookup)) {
        *result = CANNOT_NOTIFY;
    } else if (*result == NO_UCX_YET) {
        *result = NOTIFIED;
    }
}

static void hook_lookups_if_ucx(elf_object object, void *result)
{
    if (!has_name_prefix(object, "libuc")) {
        return;
    }
    /* A libucp that fails the self-check may not import the look-up at all. */
    void *in_libucp = FIND_EXPORT(object, ucp_get_version);
    if (in_libucp && *ucxdiag_self_check(in_libucp, CACHE_INTERFACE)) {
        *(enum notify_result *)result = CANNOT_NOTIFY;
    }
    for_each_import(object, hook_if_lookup, result);
}

int ucxdiag_notify_buffer(const void *address, size_t size)
{
    static __thread unsigned long loads_at_last_search;
    static __thread enum notify_result result;
    unsigned long loads = count_object_loads();

    if (loads != loads_at_last_search) {
        result = NO_UCX_YET;
        for_each_object(hook_lookups_if_ucx, &result);
        keep_driver_loaded();
        loads_at_last_search = loads;
    }
    /* UCX will cache all of the allocation, not only the part that is sent. */
    struct allocation allocation = query_allocation((uintptr_t)address);
    if (result == CANNOT_NOTIFY || (size && !ucxdiag_range_always_ask((uintptr_t)address, size)) ||
        (allocation.size && !ucxdiag_range_always_ask(allocation.base, allocation.size))) {
        return CANNOT_NOTIFY;
    }
    return result;
}
