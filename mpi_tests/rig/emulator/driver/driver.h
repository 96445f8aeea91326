/* What the files of the emulated libcuda share. */
#pragma once

#include <stdbool.h>

#include "../abi.h"
#include "../card.h"
#include "../export.h"

#define GRANULARITY (2UL << 20)

static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

/* init.c */

/* Hold the driver's lock until the function returns; fail before cuInit. */
#define ENTER()                                                                \
    CUresult entered __attribute__((cleanup(driver_leave))) = driver_enter();  \
    TRY(entered)
CUresult driver_enter(void);
void driver_leave(CUresult *entered);
CUresult check_device(int device);
void driver_lock(void);
void driver_unlock(void);
/* Let go of the lock for a moment, or until driver_wake. */
void driver_pause(void);
void driver_wake(void);

/* cards.c: a device is a card's place among the visible ones. */

int cards_find(void);
int cards_visible(void);
int card_of(int device);
bool cards_are_exclusive(void);
bool mps_is_on(void);
CUresult card_claim(int device);
void card_release(int device);

/* handles.c: opaque objects, kept so that a stale handle is an error. */

enum handle_kind { CONTEXT, STREAM, EVENT, POOL, PHYSICAL, GRAPH, EXECUTABLE, MODULE, FUNCTION };
struct handle {
    struct handle *next;
    enum handle_kind kind;
    struct context *context;
    bool destroyed;
};
void *handle_create(enum handle_kind kind, size_t size, struct context *owner);
CUresult handle_check(const void *handle, enum handle_kind kind);
void handles_destroy_all(const struct context *owner);

/* context.c */

struct context {
    struct handle handle;
    unsigned long long id;
    unsigned flags;
    int device;
    unsigned users; /* of a primary context */
    struct stream *legacy;
};
int current_device(void);
CUresult current_context(struct context **context);
CUresult need_context(void);

/* placement.c: where memory is to be, and how it may be shared. */

enum { LOCATION_DEVICE = 1, HANDLE_POSIX_FD = 1, HANDLE_FABRIC = 8 };
struct location {
    int type, id;
};
/* How CUmemAllocationProp and CUmemPoolProps both begin. */
struct placement {
    int type, handle_types;
    struct location location;
};
/* CUmemPoolProps */
struct pool_properties {
    struct placement placement;
    void *win32_attributes;
    unsigned char reserved[64];
};
/* CUmemAllocationProp */
struct physical_properties {
    struct placement placement;
    void *win32_metadata;
    unsigned char compression, rdma_capable, reserved[6];
};
CUresult check_placement(const struct placement *placement);

/* address_space.c */

CUdeviceptr address_reserve(size_t size, size_t alignment, CUdeviceptr wish,
                            int protection);
struct range {
    CUdeviceptr base;
    size_t size;
};
struct range address_reservation(CUdeviceptr base, size_t size);
bool address_release(CUdeviceptr base, size_t size);
void *map_pages(CUdeviceptr at, size_t size, int protection, int flags, int fd,
                size_t offset);
void unmap_pages(void *base, size_t size);

/* storage.c: the card's memory. */

CUresult storage_take(size_t size, size_t *offset);
void storage_return(size_t offset, size_t size);
size_t storage_available(void);
int storage_fd(void);
char *storage_view(int fd, size_t offset, size_t size);

/* usage.c: how much of that memory all processes use. */

const char *storage_name(void);
size_t card_free_memory(void);

/* regions.c: every address range that the driver knows. */

enum region_kind {
    DEVICE,     /* cuMemAlloc */
    POOLED,     /* cuMemAllocAsync */
    GRAPHED,    /* cuGraphAddMemAllocNode */
    MAPPED,     /* cuMemMap */
    IMPORTED,   /* cuIpcOpenMemHandle */
    MANAGED,    /* cuMemAllocManaged */
    PINNED,     /* cuMemHostAlloc */
    REGISTERED, /* cuMemHostRegister */
};
struct region {
    struct region *next;
    enum region_kind kind;
    CUdeviceptr base;
    size_t size;
    char *bytes;             /* where the CPU finds the contents */
    size_t offset;           /* in the storage */
    struct context *context; /* null for pooled, graph and mapped memory */
    void *origin;            /* the pool, or the physical allocation */
    unsigned long long id;
    unsigned access;
    int device;
    int handle_types; /* that it can be exported as */
    bool sync_memops, rdma_capable;
    bool free_is_queued;
    int exporter, opens; /* imported memory only */
};
enum { ACCESS_NONE = 0, ACCESS_READ = 1, ACCESS_READ_WRITE = 3 };

struct region *region_add(struct region description);
struct region *region_at(CUdeviceptr address);
struct region *region_overlapping(CUdeviceptr base, size_t size);
struct region *region_imported(int exporter, size_t offset);
CUresult region_allocate(struct region description, CUdeviceptr *address);
void region_free(struct region *region);
void regions_free_all(const struct context *owner);

/* contents.c */

CUresult locate(CUdeviceptr address, enum memory_type type, unsigned access,
                char **bytes, size_t *size);
void *region_reach(CUdeviceptr address);
bool region_is_host(const struct region *region);
bool region_syncs_memops(const struct region *region, const struct context *context);
