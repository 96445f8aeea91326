/* The exported ucs_memtype_cache_update, untyped as guard/dispatch.h explains. */
#include "../guard/dispatch.h"
#include "watch.h"

EXPORTED void ucs_memtype_cache_update(REGISTER_PARAMETERS)
{
    struct ucx_library *libucs = identify_call_site(__builtin_return_address(0), LIBUCS).library;
    void *real =
        libucs ? find_real_function(libucs, CACHE_UPDATE, "ucs_memtype_cache_update") : NULL;

    if (!real) {
        return;
    }
    /* Only the range is read, which follows the cache where that is private. The other arguments
     * pass on whole, since a later release may widen them or add one. */
    uintptr_t start = libucs->has_private_caches ? r1 : r0;
    size_t size = libucs->has_private_caches ? r2 : r1;
    if (!libucs->is_known || !contains_cured_address(start, size)) {
        ((__typeof__(ucs_memtype_cache_update) *)real)(REGISTERS);
    }
}
