/* What a test program can ask of the fake CUDA driver and the fake UCX. These files include no
 * header from ucxdiag/native, so that a mistake in one of those cannot cancel itself out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define CHUNK (2UL << 20)

/* These have the values of ucs_memory_type_t and ucs_status_t. */
enum { HOST, CUDA, MANAGED };
enum { OK = 0, NO_ELEM = -12, UNSUPPORTED = -22 };

/* cuda.c */

struct fake_driver {
    bool has_no_context, is_too_old_for_pools;
    /* An allocator fails with this error, unless it is 0. */
    int error;
    unsigned long queries;
    /* The sum of the latest allocator's arguments, each multiplied by its position. */
    uintptr_t checksum;
};
enum fake_kind { PLAIN, IS_MANAGED, FROM_POOL, FROM_MEM_MAP };

struct fake_driver *fake_driver(void);
/* These three go through the driver's own import table. */
void *fake_mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset);
void *fake_mmap64(void *address, size_t length, int prot, int flags, int fd, off_t offset);
int fake_munmap(void *address, size_t length);
/* Reserves aligned chunks with no access rights. */
char *fake_reserve(size_t size);
/* Makes a range an allocation with a new id, in place of any that starts there. */
char *fake_place(char *address, size_t size, enum fake_kind kind);
char *fake_allocate(size_t size);
/* Frees an allocation and its chunk, and maps ordinary host memory at the same address. */
void fake_replace_with_host_memory(char *address);
int fake_memory_type(const void *address);

/* ucs.c and ucp.c */

struct fake_ucx {
    bool cache_is_off;
    struct fake_entry {
        uintptr_t start, size;
        int type;
    } entries[64];
    unsigned entry_count;
    unsigned long slow_path_count;
    /* The latest of the calls in ucp_calls.h, or the latest call that libucs could not know. */
    const char *call;
    uintptr_t arguments[7];
    /* The result of the calls that return a status. */
    int8_t status;
};

struct fake_ucx *fake_ucx(void);
/* Adds an entry to the cache, as UCX's hooks do for an allocation that they see. */
void fake_cache_add(const void *address, size_t size, int type);
/* Returns the memory type that UCX would take a buffer for. */
int fake_detect(const void *address, size_t size);
