/* Keeps a map of the addresses that the CUDA driver has reserved for GPU memory. The driver
 * reserves them with mmap(PROT_NONE), in aligned chunks of 2 MiB.
 *
 * Only the driver's own imports of mmap and munmap are redirected. Exporting those names would be
 * simpler, but UCX and Open MPI would then patch ours in place of libc's, and miss what free()
 * unmaps. Nothing here takes a lock, so threads, signals and fork cannot make it wait. */
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guard.h"

#define CHUNK_SIZE (2UL << 20)
#define CHUNK_COUNT ((1UL << 48) / CHUNK_SIZE)

/* The map has an `enum range_kind` for each chunk. Only the pages that are written take memory. */
static uint8_t *map;
/* This is also RANGES_INCOMPLETE while a thread is installing the hooks. */
static enum ranges_state state = RANGES_NOT_FOLLOWED;

static bool create_map(void)
{
    uint8_t *none = NULL, *created;

    if (LOAD(map)) {
        return true;
    }
    created = mmap(NULL, CHUNK_COUNT, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (created == MAP_FAILED) {
        return false;
    }
    madvise(created, CHUNK_COUNT, MADV_NOHUGEPAGE);
    madvise(created, CHUNK_COUNT, MADV_DONTDUMP);
    if (!COMPARE_AND_SWAP(map, &none, created)) {
        munmap(created, CHUNK_COUNT);
    }
    return true;
}

static enum range_kind read_map(uintptr_t address)
{
    uint8_t *chunks = LOAD(map);
    uintptr_t chunk = address / CHUNK_SIZE;

    return chunks && chunk < CHUNK_COUNT ? LOAD(chunks[chunk]) : RANGE_OTHER;
}

enum range_kind ucxdiag_range_at(uintptr_t address)
{
    return read_map(address);
}

/* The mark stays, because UCX caches what the driver tells it and may not see the memory freed. */
bool ucxdiag_range_always_ask(uintptr_t address, size_t size)
{
    uintptr_t last = (address + (size ? size - 1 : 0)) / CHUNK_SIZE;

    if (last >= CHUNK_COUNT || !create_map()) {
        return false;
    }
    for (uintptr_t chunk = address / CHUNK_SIZE; chunk <= last; chunk++) {
        STORE(map[chunk], RANGE_ALWAYS_ASK);
    }
    return true;
}

/* A chunk that the range shares with a neighbouring mapping stays as it is. */
static void change_chunks(uintptr_t start, size_t size, enum range_kind from, enum range_kind to)
{
    uintptr_t first = (start + CHUNK_SIZE - 1) / CHUNK_SIZE, end = (start + size) / CHUNK_SIZE;

    for (uintptr_t chunk = first; chunk < end && chunk < CHUNK_COUNT; chunk++) {
        uint8_t expected = from;
        COMPARE_AND_SWAP(map[chunk], &expected, to);
    }
}

enum hooked_function { MMAP, MMAP64, MUNMAP, HOOKED_FUNCTIONS };
/* These are where the driver's calls went before: libc, or another tool's hooks. */
static void *next_functions[HOOKED_FUNCTIONS];
/* A tool that once took a slot from us may call our hook in turn. That call goes to the kernel. */
static __thread bool is_in_next_function;

/* mmap and mmap64 have the same signature on a 64-bit system. */
static void *map_and_note(enum hooked_function function, void *address, size_t length, int prot,
                          int flags, int fd, off_t offset)
{
    __typeof__(mmap) *next = LOAD(next_functions[function]);
    void *start;

    if (is_in_next_function) {
        start = (void *)syscall(SYS_mmap, address, length, (long)prot, (long)flags, (long)fd,
                                offset);
    } else {
        is_in_next_function = true;
        start = next(address, length, prot, flags, fd, offset);
        is_in_next_function = false;
    }
    if (start != MAP_FAILED && prot == PROT_NONE) {
        change_chunks((uintptr_t)start, length, RANGE_OTHER, RANGE_DRIVER);
    } else if (start != MAP_FAILED && flags & MAP_ANONYMOUS) {
        /* The driver puts page-locked host memory into its reservations in this way. */
        change_chunks((uintptr_t)start, length, RANGE_DRIVER, RANGE_OTHER);
    }
    return start;
}

static void *on_mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
    return map_and_note(MMAP, address, length, prot, flags, fd, offset);
}

static void *on_mmap64(void *address, size_t length, int prot, int flags, int fd, off64_t offset)
{
    return map_and_note(MMAP64, address, length, prot, flags, fd, offset);
}

static int on_munmap(void *address, size_t length)
{
    __typeof__(munmap) *next = LOAD(next_functions[MUNMAP]);
    int result;

    /* The map changes first, since another thread may reserve the range as soon as it is free. */
    change_chunks((uintptr_t)address, length, RANGE_DRIVER, RANGE_OTHER);
    if (is_in_next_function) {
        return syscall(SYS_munmap, address, length);
    }
    is_in_next_function = true;
    result = next(address, length);
    is_in_next_function = false;
    return result;
}

static const struct {
    const char *name;
    /* `usual` is where a slot that is not bound yet would lead. */
    void *hook, *usual;
} hooks[HOOKED_FUNCTIONS] = {
    [MMAP] = {"mmap", on_mmap, mmap},
    [MMAP64] = {"mmap64", on_mmap64, mmap64},
    [MUNMAP] = {"munmap", on_munmap, munmap},
};

static struct {
    void **slot;
    void *hook;
} hooked_slots[8];
static unsigned hooked_slot_count;

struct installation {
    unsigned slot_count;
    bool has_hooked_mmap, has_failed;
};

static void hook_if_mapping_call(elf_object driver, const char *name, void **slot, void *argument)
{
    struct installation *installation = argument;

    for (enum hooked_function function = 0; function < HOOKED_FUNCTIONS; function++) {
        void *hook = hooks[function].hook, *target = LOAD(*slot);
        if (strcmp(name, hooks[function].name)) {
            continue;
        }
        if (target != hook) {
            bool is_bound = !is_unbound(driver, slot);
            STORE(next_functions[function], is_bound ? target : hooks[function].usual);
        }
        if (installation->slot_count == LENGTH(hooked_slots) || !next_functions[function] ||
            !redirect_import(slot, hook)) {
            installation->has_failed = true;
            return;
        }
        hooked_slots[installation->slot_count].slot = slot;
        hooked_slots[installation->slot_count].hook = hook;
        installation->slot_count++;
        installation->has_hooked_mmap |= function != MUNMAP;
    }
}

/* Nothing shows who made a mapping before the hooks were there, so every mapping with no access
 * rights is taken for the driver's. UCX makes the same guess when it creates its cache. */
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
            change_chunks(start, end - start, RANGE_OTHER, RANGE_DRIVER);
        }
    }
    fclose(maps);
    return true;
}

/* Of several threads that saw the same state, only one does the work. */
static void install_hooks(enum ranges_state seen_state)
{
    struct installation installation = {0};

    if (!COMPARE_AND_SWAP(state, &seen_state, RANGES_INCOMPLETE)) {
        return;
    }
    if (create_map()) {
        for_each_import(get_driver(), hook_if_mapping_call, &installation);
    }
    if (installation.has_hooked_mmap && !installation.has_failed && mark_earlier_reservations()) {
        hooked_slot_count = installation.slot_count;
        STORE(state, RANGES_COMPLETE);
    } else if (is_guarding) {
        dprintf(STDERR_FILENO, "ucxdiag guard: the driver's address ranges cannot be followed, so "
                               "UCX will ask it about every buffer\n");
    }
}

void ucxdiag_ranges_follow(void)
{
    if (LOAD(state) == RANGES_NOT_FOLLOWED && search_for_driver()) {
        install_hooks(RANGES_NOT_FOLLOWED);
    }
}

/* UCX's `reloc` hooks write to the same slots, and do so again at every dlopen. */
static bool are_hooks_in_place(void)
{
    for (unsigned i = 0; i < hooked_slot_count; i++) {
        if (LOAD(*hooked_slots[i].slot) != hooked_slots[i].hook) {
            return false;
        }
    }
    return true;
}

enum ranges_state ucxdiag_ranges_state(void)
{
    if (LOAD(state) == RANGES_COMPLETE && !are_hooks_in_place()) {
        install_hooks(RANGES_COMPLETE);
    }
    return LOAD(state);
}

bool is_surely_outside_driver_ranges(uintptr_t address)
{
    return LOAD(state) == RANGES_COMPLETE && are_hooks_in_place() &&
           read_map(address) == RANGE_OTHER;
}
