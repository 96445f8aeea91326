/* The signatures of the memory type cache's functions, as each release's memtype_cache.h has them.
 * The compiler is given MAJOR, MINOR and PATCH. */
#pragma once

#include "fakes.h"

#define IS_AT_LEAST(minor, patch) (MINOR * 1000 + PATCH >= (minor) * 1000 + (patch))
#define IS_GLOBAL IS_AT_LEAST(12, 0)
/* A release with another major number stands for one whose signatures nobody knows yet. */
#define IS_FUTURE (MAJOR != 1)
#define UNKNOWN_TYPE (MINOR >= 21 ? 10 : MINOR >= 17 ? 9 : MINOR == 16 ? 6 : 5)

struct info {
    int type;
    uint8_t sys_dev;
    const void *base_address;
    size_t alloc_length;
#if IS_AT_LEAST(22, 0)
    uint8_t mem_flags;
#endif
};

/* The fake checks that these arrive unchanged. */
enum { SYS_DEV = 7, MEM_FLAGS = 3 };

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
#define LOOKUP_PARAMETERS const void *address, size_t size, struct info *answer
#if !IS_AT_LEAST(12, 1)
#define UPDATE_PARAMETERS const void *address, size_t size, const struct info *info
#elif !IS_AT_LEAST(22, 0)
#define UPDATE_PARAMETERS const void *address, size_t size, int type, uint8_t sys_dev
#else
#define UPDATE_PARAMETERS \
    const void *address, size_t size, int type, uint8_t sys_dev, uint8_t mem_flags
#endif
#endif
#define UPDATE_TAKES_INFO (IS_AT_LEAST(11, 0) && !IS_AT_LEAST(12, 1))

struct fake_ucx *ucs_fake_state(void);
int8_t ucs_memtype_cache_lookup(LOOKUP_PARAMETERS);
void ucs_memtype_cache_update(UPDATE_PARAMETERS);
