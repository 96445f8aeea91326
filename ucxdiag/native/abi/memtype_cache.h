/* UCX's memory type cache, whose functions libucs exports but UCX does not document. Their
 * signatures changed when the private cache of each context became one global cache. The releases
 * are in ucxdiag/model/releases.py, as GlobalMemtypeCache and KnownInternals. ../self_check/
 * compares them with each later release. */
#pragma once

#include "ucx.h"

typedef struct ucs_memtype_cache ucs_memtype_cache_t;
typedef uint8_t ucs_sys_device_t;
enum { UCS_SYS_DEVICE_ID_UNKNOWN = UINT8_MAX };

typedef struct {
    ucs_memory_type_t type;
    ucs_sys_device_t sys_dev;
    void *base_address;
    size_t alloc_length;
    char room_for_later_fields[232];
} ucs_memory_info_t;

/* ucs_memtype_cache_lookup and ucs_memtype_cache_update, where each context has a private cache.
 * The last such release describes memory with a ucs_memory_info_t instead of a bare type. The type
 * is that struct's first field, so the look-up's answer is in the same place. */
typedef union {
    ucs_memory_type_t mem_type;
    const ucs_memory_info_t *mem_info;
} type_or_info_t;
typedef ucs_status_t private_cache_lookup_t(ucs_memtype_cache_t *memtype_cache, const void *address,
                                            size_t size, ucs_memory_type_t *mem_type_p);
typedef void private_cache_update_t(ucs_memtype_cache_t *memtype_cache, const void *address,
                                    size_t size, type_or_info_t memory);
/* The value of UCS_MEMORY_TYPE_UNKNOWN in those releases. It makes UCX ask the driver. */
#define PRIVATE_CACHE_TYPE_UNKNOWN ((ucs_memory_type_t)5)

/* The same two functions, where the cache is global. Only recent releases have `mem_flags`, and
 * the others ignore the register that it is in. */
typedef ucs_status_t global_cache_lookup_t(const void *address, size_t size,
                                           ucs_memory_info_t *mem_info);
typedef void global_cache_update_t(const void *address, size_t size, ucs_memory_type_t mem_type,
                                   ucs_sys_device_t sys_dev, uint8_t mem_flags);

/* libucp calls this to ask the driver, when the cache is off or does not know the type. */
void ucp_memory_detect_slowpath(ucp_context_h context, const void *address, size_t length,
                                ucs_memory_info_t *mem_info);
