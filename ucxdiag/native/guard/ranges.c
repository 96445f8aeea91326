/* Which addresses are the driver's. It reserves them with mmap(PROT_NONE), in whole chunks.
 *
 * Only the driver's own imports of mmap and munmap are redirected. Exporting those names would be
 * simpler, but UCX and Open MPI would then patch ours in place of libc's, and miss what free()
 * unmaps. Nothing here takes a lock, so threads, signals and fork cannot make it wait. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guard.h"

#define CHUNK (2UL << 20)
#define CHUNKS ((1UL << 48) / CHUNK)

/* An `enum range` for each chunk. Only the pages that are written take memory. */
static uint8_t *map;

static bool make_map(void)
{
    uint8_t *none = NULL, *fresh;

    if (LOAD(map)) {
        return true;
    }
    fresh = mmap(NULL, CHUNKS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0);
    if (fresh == MAP_FAILED) {
        return false;
    }
    madvise(fresh, CHUNKS, MADV_NOHUGEPAGE);
    madvise(fresh, CHUNKS, MADV_DONTDUMP);
    if (!__atomic_compare_exchange_n(&map, &none, fresh, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE)) {
        munmap(fresh, CHUNKS);
    }
    return true;
}

static enum range range_at(word address)
{
    uint8_t *chunks = LOAD(map);

    return chunks && address / CHUNK < CHUNKS ? LOAD(chunks[address / CHUNK]) : NOT_DRIVERS;
}

enum range ucxdiag_range_at(word address)
{
    return range_at(address);
}

/* It is never undone: UCX caches what the driver tells it, and may not see that memory freed. */
bool ucxdiag_range_always_ask(word address, size_t size)
{
    word last = (address + (size ? size - 1 : 0)) / CHUNK;

    if (last >= CHUNKS || !make_map()) {
        return false;
    }
    for (word chunk = address / CHUNK; chunk <= last; chunk++) {
        STORE(map[chunk], ALWAYS_ASK);
    }
    return true;
}

/* A chunk that is shared with a neighbouring mapping stays as it is. */
static void change(word start, size_t size, enum range from, enum range to)
{
    word end = (start + size) / CHUNK;

    for (word chunk = (start + CHUNK - 1) / CHUNK; chunk < end && chunk < CHUNKS; chunk++) {
        uint8_t expected = from;
        __atomic_compare_exchange_n(&map[chunk], &expected, to, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE);
    }
}

typedef long call(word, word, word, word, word, word);
enum { MMAP, MMAP64, MUNMAP };
static call *next[3];

static long pass_on(int which, word a, word b, word c, word d, word e, word f)
{
    /* Another tool that took the slot from us may call us in turn. */
    static __thread bool inside;
    long result;

    if (inside) {
        return syscall(which == MUNMAP ? SYS_munmap : SYS_mmap, a, b, c, d, e, f);
    }
    inside = true;
    result = LOAD(next[which])(a, b, c, d, e, f);
    inside = false;
    return result;
}

static long mapped(int which, word wish, word size, word protection, word flags, word fd,
                   word offset)
{
    long start = pass_on(which, wish, size, protection, flags, fd, offset);

    if (start != -1 && (int)protection == PROT_NONE) {
        change(start, size, NOT_DRIVERS, DRIVERS);
    } else if (start != -1 && flags & MAP_ANONYMOUS) {
        change(start, size, DRIVERS, NOT_DRIVERS); /* Page-locked host memory. */
    }
    return start;
}

static long on_mmap(word a, word b, word c, word d, word e, word f)
{
    return mapped(MMAP, a, b, c, d, e, f);
}

static long on_mmap64(word a, word b, word c, word d, word e, word f)
{
    return mapped(MMAP64, a, b, c, d, e, f);
}

static long on_munmap(word start, word size, word c, word d, word e, word f)
{
    /* First, since another thread may reserve the range as soon as it is free. */
    change(start, size, DRIVERS, NOT_DRIVERS);
    return pass_on(MUNMAP, start, size, c, d, e, f);
}

static const char *const names[] = {"mmap", "mmap64", "munmap"};
static call *const wrappers[] = {on_mmap, on_mmap64, on_munmap};
static struct { void **slot; void *wrapper; } hooks[8];
static unsigned hook_count;
/* LOST also stands for "a thread is at work on it". */
static int state = NO_DRIVER;

struct takeover {
    unsigned count;
    bool sees_mmap, failed;
};

static void take_slot(object driver, const char *name, void **slot, void *argument)
{
    struct takeover *taken = argument;

    for (unsigned i = 0; i < LENGTH(names); i++) {
        if (strcmp(name, names[i])) {
            continue;
        }
        if (*slot != wrappers[i]) {
            STORE(next[i], (call *)import_target(driver, name, slot));
        }
        if (taken->count == LENGTH(hooks) || !next[i] || !redirect(slot, wrappers[i])) {
            taken->failed = true;
            return;
        }
        hooks[taken->count].slot = slot;
        hooks[taken->count++].wrapper = wrappers[i];
        taken->sees_mmap |= i != MUNMAP;
    }
}

/* Whose they are cannot be told any more. UCX makes the same guess when it creates its cache. */
static bool mark_earlier_reservations(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    unsigned long start, end;
    char access[5];

    if (!maps) {
        return false;
    }
    while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3) {
        if (!strncmp(access, "---", 3)) {
            change(start, end - start, NOT_DRIVERS, DRIVERS);
        }
    }
    fclose(maps);
    return true;
}

static void take_over(int from)
{
    struct takeover taken = {0};

    if (!__atomic_compare_exchange_n(&state, &from, LOST, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE)) {
        return;
    }
    if (make_map()) {
        each_import(loaded_driver(), take_slot, &taken);
    }
    if (taken.sees_mmap && !taken.failed && mark_earlier_reservations()) {
        hook_count = taken.count;
        STORE(state, FOLLOWING);
    } else if (guarding) {
        dprintf(STDERR_FILENO, "ucxdiag guard: the driver's address ranges cannot be followed, so "
                               "UCX will ask it about every buffer\n");
    }
}

void ucxdiag_ranges_follow(void)
{
    if (LOAD(state) == NO_DRIVER && loaded_driver()) {
        take_over(NO_DRIVER);
    }
}

/* UCX's `reloc` hooks write to the same slots, again at any dlopen. */
static bool has_slots(void)
{
    for (unsigned i = 0; i < hook_count; i++) {
        if (LOAD(*hooks[i].slot) != hooks[i].wrapper) {
            return false;
        }
    }
    return true;
}

enum following ucxdiag_ranges_state(void)
{
    if (LOAD(state) == FOLLOWING && !has_slots()) {
        take_over(FOLLOWING);
    }
    return LOAD(state);
}

bool is_surely_not_drivers(word address)
{
    return LOAD(state) == FOLLOWING && has_slots() && range_at(address) == NOT_DRIVERS;
}
