/* The exported ucs_memtype_cache_update, which picks a typed hook as guard/dispatch.h explains. */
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
    if (!libucs->is_known) {
        ((__typeof__(ucs_memtype_cache_update) *)real)(REGISTERS);
    } else if (libucs->has_private_caches) {
        /* The pointer is the union's wider member, so it carries a bare type unchanged too. */
        type_or_info_t memory = {.mem_info = (const ucs_memory_info_t *)r3};
        update_private_cache(real, (ucs_memtype_cache_t *)r0, (const void *)r1, r2, memory);
    } else {
        update_global_cache(real, (const void *)r0, r1, r2, r3, r4);
    }
}
