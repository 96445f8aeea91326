/* Addresses for the driver's allocations: the lowest free ones in a window.
 *
 * The window is far from where the kernel places other mappings, so an
 * allocation never lands by chance where something else used to be. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"

#define WINDOW_START (0x20UL << 40)
#define WINDOW_SIZE (1UL << 40)

/* Sorted by address. */
static struct span {
    struct span *next;
    CUdeviceptr base;
    size_t size;
} *spans;

/* The real driver maps device memory with ioctls, which no mmap hook sees. */
void *map_pages(CUdeviceptr at, size_t size, int protection, int flags, int fd,
                size_t offset)
{
    long pages = syscall(SYS_mmap, at, size, (long)protection,
                         (long)(flags | MAP_NORESERVE), (long)fd, offset);
    return pages == -1 ? NULL : (void *)pages;
}

void unmap_pages(void *base, size_t size)
{
    syscall(SYS_munmap, base, size);
}

/* The real driver reserves whole chunks through libc, and maps host memory over them. */
static bool claim(CUdeviceptr base, size_t size, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *pages = mmap((void *)base, round_up(size, GRANULARITY), PROT_NONE, flags, -1, 0);
    struct span *span = pages == (void *)base ? malloc(sizeof *span) : NULL;
    if (!span) {
        if (pages != MAP_FAILED)
            munmap(pages, round_up(size, GRANULARITY));
        return false;
    }
    if (protection != PROT_NONE)
        mmap(pages, size, protection, flags | MAP_FIXED, -1, 0);
    struct span **link = &spans;
    while (*link && (*link)->base < base)
        link = &(*link)->next;
    *span = (struct span){*link, base, size};
    *link = span;
    return true;
}

/* Returns 0 where there is no room. `wish` is granted if it is free. */
CUdeviceptr address_reserve(size_t size, size_t alignment, CUdeviceptr wish,
                            int protection)
{
    if (size > WINDOW_SIZE)
        return 0;
    if (wish && wish % alignment == 0 && claim(wish, size, protection))
        return wish;
    const struct span *next = spans;
    CUdeviceptr base = round_up(WINDOW_START, alignment);
    while (base + size <= WINDOW_START + WINDOW_SIZE) {
        if (next && next->base < base + size) {
            if (next->base + next->size > base)
                base = round_up(next->base + next->size, alignment);
            next = next->next;
        } else if (claim(base, size, protection)) {
            return base;
        } else {
            base += alignment; /* the program has mapped something here */
        }
    }
    return 0;
}

/* The reservation that holds all of a range; empty if there is none. */
struct range address_reservation(CUdeviceptr base, size_t size)
{
    for (const struct span *span = spans; span; span = span->next)
        if (span->base <= base && base + size <= span->base + span->size)
            return (struct range){span->base, span->size};
    return (struct range){0};
}

bool address_release(CUdeviceptr base, size_t size)
{
    for (struct span **link = &spans; *link; link = &(*link)->next) {
        struct span *span = *link;
        if (span->base == base && span->size == size) {
            munmap((void *)base, round_up(size, GRANULARITY));
            *link = span->next;
            free(span);
            return true;
        }
    }
    return false;
}
