/* The signatures of the memory type cache's functions, as each release's memtype_cache.h has them.
 * The compiler is given MAJOR, MINOR and PATCH, and one macro of CHANGES in ../native_support.py for
 * a later release that has changed something. */
#pragma once

#include "fakes.h"

#define IS_AT_LEAST(minor, patch) (MINOR * 1000 + PATCH >= (minor) * 1000 + (patch))
#define IS_GLOBAL IS_AT_LEAST(12, 0)
/* A release with another major number stands for one whose signatures nobody knows yet. */
#define IS_FUTURE (MAJOR != 1)
#define UNKNOWN_TYPE (MINOR >= 21 ? 10 : MINOR >= 17 ? 9 : MINOR == 16 ? 6 : 5)

#ifdef OTHER_MISS_STATUS
#define NO_ELEM (-13)
#endif
#ifdef OTHER_OFF_STATUS
#define UNSUPPORTED (-23)
#endif
#ifdef RENAMED_LOOKUP
#define ucs_memtype_cache_lookup ucs_memtype_cache_find
#endif
#ifdef RENAMED_UPDATE
#define ucs_memtype_cache_update ucs_memtype_cache_store
#endif

struct info {
#ifdef MOVED_TYPE
    uint64_t field_mask;
#endif
    int type;
    uint8_t sys_dev;
    const void *base_address;
    size_t alloc_length;
#if IS_AT_LEAST(22, 0)
    uint8_t mem_flags;
#endif
#ifdef LARGER_INFO
    char description[300];
#endif
};

/* The fake checks that these arrive unchanged. */
#ifdef WIDER_FLAGS
typedef uint32_t mem_flags_t;
enum { SYS_DEV = 7, MEM_FLAGS = 0x30003 };
#else
typedef uint8_t mem_flags_t;
enum { SYS_DEV = 7, MEM_FLAGS = 3 };
#endif

#if IS_FUTURE
#define LOOKUP_PARAMETERS long a0, long a1, long a2, long a3, long a4, long a5
#define UPDATE_PARAMETERS LOOKUP_PARAMETERS
#elif !IS_AT_LEAST(11, 0)
#define LOOKUP_PARAMETERS struct fake_ucx *cache, const void *address, size_t size, int *answer
#define UPDATE_PARAMETERS struct fake_ucx *cache, const void *address, size_t size, int type
#elif !IS_GLOBAL
#define LOOKUP_PARAMETERS \
    struct fake_ucx *cache, const void *address, size_t size, struct info *answer
#define UPDATE_PARAMETERS \
    struct fake_ucx *cache, const void *address, size_t size, const struct info *info
#else
#ifdef ADDED_RESULT
#define LOOKUP_PARAMETERS const void *address, size_t size, struct info *answer, int *is_stale
#else
#define LOOKUP_PARAMETERS const void *address, size_t size, struct info *answer
#endif
#if !IS_AT_LEAST(12, 1) || defined(UPDATE_BY_INFO)
#define UPDATE_PARAMETERS const void *address, size_t size, const struct info *info
#elif !IS_AT_LEAST(22, 0)
#define UPDATE_PARAMETERS const void *address, size_t size, int type, uint8_t sys_dev
#else
#define UPDATE_PARAMETERS \
    const void *address, size_t size, int type, uint8_t sys_dev, mem_flags_t mem_flags
#endif
#endif
#ifdef UPDATE_BY_INFO
#define UPDATE_TAKES_INFO 1
#else
#define UPDATE_TAKES_INFO (IS_AT_LEAST(11, 0) && !IS_AT_LEAST(12, 1))
#endif

struct fake_ucx *ucs_fake_state(void);
int8_t ucs_memtype_cache_lookup(LOOKUP_PARAMETERS);
void ucs_memtype_cache_update(UPDATE_PARAMETERS);
