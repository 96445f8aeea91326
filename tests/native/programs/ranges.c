/* Tests guard/ranges.c, with libguard preloaded. */
#include <errno.h>
#include <sys/wait.h>

#include "check.h"
#include "guard/guard.h"

#pragma weak ucxdiag_ranges_follow
#pragma weak ucxdiag_ranges_state
#pragma weak ucxdiag_range_at
#pragma weak ucxdiag_range_always_ask

enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

static enum range_kind kind_at(const void *address)
{
    return ucxdiag_range_at((uintptr_t)address);
}

static void start_following(void)
{
    ucxdiag_ranges_follow();
    CHECK(ucxdiag_ranges_state() == RANGES_COMPLETE);
}

enum { ARENA_CHUNKS = 48 };
enum operation { RESERVE, RESERVE_64, MAP_HOST, MAP_FILE_PAGES, UNMAP, ALWAYS_ASK, OPERATIONS };

static void apply_to_model(enum range_kind *model, enum operation operation, size_t start,
                           size_t end)
{
    for (size_t chunk = 0; chunk < ARENA_CHUNKS; chunk++) {
        bool is_covered = start <= chunk * CHUNK && (chunk + 1) * CHUNK <= end;
        bool is_touched = start < (chunk + 1) * CHUNK && chunk * CHUNK < end;
        if (operation == ALWAYS_ASK) {
            model[chunk] = is_touched ? RANGE_ALWAYS_ASK : model[chunk];
        } else if (is_covered && model[chunk] != RANGE_ALWAYS_ASK && operation != MAP_FILE_PAGES) {
            model[chunk] = operation <= RESERVE_64 ? RANGE_DRIVER : RANGE_OTHER;
        }
    }
}

static void apply(enum operation operation, char *start, size_t size, int file)
{
    const int fixed = ANONYMOUS | MAP_FIXED;

    if (operation == RESERVE) {
        CHECK(fake_mmap(start, size, PROT_NONE, fixed, -1, 0) == start);
    } else if (operation == RESERVE_64) {
        CHECK(fake_mmap64(start, size, PROT_NONE, fixed, -1, 0) == start);
    } else if (operation == MAP_HOST) {
        CHECK(fake_mmap(start, size, PROT_READ, fixed, -1, 0) == start);
    } else if (operation == MAP_FILE_PAGES) {
        CHECK(fake_mmap(start, size, PROT_READ, MAP_SHARED | MAP_FIXED, file, PAGE) == start);
    } else if (operation == UNMAP) {
        /* The hole is filled at once, so that nothing else moves into the arena. */
        CHECK(!fake_munmap(start, size) && mmap(start, size, PROT_READ, fixed, -1, 0) == start);
    } else {
        CHECK(ucxdiag_range_always_ask((uintptr_t)start, size));
    }
}

/* The argument is the seed. */
SCENE(compare_with_model)
{
    enum range_kind model[ARENA_CHUNKS] = {RANGE_OTHER};
    char *arena = map_host_memory((ARENA_CHUNKS + 1) * CHUNK, PROT_READ);
    int file = memfd_create("device", 0);

    arena += -(uintptr_t)arena % CHUNK;
    srand(atoi(arguments[0]));
    start_following();
    for (int step = 0; step < 1000; step++) {
        /* Ends are on a chunk's edge or a page away. A mark for good is rare, or all would be. */
        size_t start = (1 + rand() % (ARENA_CHUNKS - 6)) * CHUNK + (rand() % 3 - 1) * PAGE;
        size_t end = (start / CHUNK + 2 + rand() % 3) * CHUNK + (rand() % 3 - 1) * PAGE;
        enum operation operation = rand() % 200 ? rand() % ALWAYS_ASK : ALWAYS_ASK;
        apply(operation, arena + start, end - start, file);
        apply_to_model(model, operation, start, end);
        for (int chunk = 0; chunk < ARENA_CHUNKS; chunk++) {
            CHECK(kind_at(arena + chunk * CHUNK + rand() % CHUNK) == model[chunk]);
        }
    }
}

CASE(earlier_reservations_are_found)
{
    char *reserved = fake_reserve(CHUNK), *host = map_host_memory(2 * CHUNK, PROT_READ);

    CHECK(ucxdiag_ranges_state() == RANGES_NOT_FOLLOWED && kind_at(reserved) == RANGE_OTHER);
    start_following();
    CHECK(kind_at(reserved) == RANGE_DRIVER && kind_at(host + CHUNK) == RANGE_OTHER);
}

CASE(the_programs_own_reservations_are_not_the_drivers)
{
    start_following();
    CHECK(kind_at(map_host_memory(2 * CHUNK, PROT_NONE) + CHUNK) == RANGE_OTHER);
}

CASE(a_failed_call_keeps_its_result_and_errno)
{
    start_following();
    CHECK(fake_mmap(NULL, CHUNK, PROT_NONE, MAP_SHARED, 999, 0) == MAP_FAILED && errno == EBADF);
    CHECK(fake_munmap((void *)1, CHUNK) == -1 && errno == EINVAL);
}

CASE(addresses_beyond_the_map_are_refused)
{
    const uintptr_t end = 1UL << 48;

    CHECK(ucxdiag_range_always_ask(end - 8, 8) && !ucxdiag_range_always_ask(end - 8, 9));
    CHECK(ucxdiag_range_at(end - 1) == RANGE_ALWAYS_ASK);
    CHECK(ucxdiag_range_at(end) == RANGE_OTHER && ucxdiag_range_at(UINTPTR_MAX) == RANGE_OTHER);
}

static void *reserve_and_free(void *index)
{
    (void)index;
    ucxdiag_ranges_follow();
    while (ucxdiag_ranges_state() != RANGES_COMPLETE) {
        sched_yield();
    }
    for (int round = 0; round < 500; round++) {
        char *reserved = fake_reserve(2 * CHUNK);
        CHECK(kind_at(reserved) == RANGE_DRIVER && kind_at(reserved + CHUNK) == RANGE_DRIVER);
        CHECK(!fake_munmap(reserved, 2 * CHUNK));
    }
    return NULL;
}

CASE(threads_may_start_it_and_reuse_each_others_addresses)
{
    run_in_threads(reserve_and_free);
}

CASE(a_forked_child_keeps_following)
{
    int status;

    start_following();
    char *inherited = fake_reserve(CHUNK);
    if (!fork()) {
        _exit(kind_at(inherited) != RANGE_DRIVER || kind_at(fake_reserve(CHUNK)) != RANGE_DRIVER);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

/* Another tool's hooks, which call whatever was in the slots before. */
static __typeof__(mmap) *displaced_mmap;
static __typeof__(munmap) *displaced_munmap;
static int other_tools_calls;
static enum range_kind kind_during_munmap;

static void *other_mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
    other_tools_calls++;
    return displaced_mmap(address, length, prot, flags, fd, offset);
}

static int other_munmap(void *address, size_t length)
{
    other_tools_calls++;
    kind_during_munmap = kind_at(address);
    return displaced_munmap(address, length);
}

static void install_other_hooks(elf_object driver, const char *name, void **slot, void *unused)
{
    (void)unused;
    if (!strcmp(name, "mmap")) {
        displaced_mmap = find_import_target(driver, name, slot);
        redirect_import(slot, other_mmap);
    } else if (!strcmp(name, "munmap")) {
        displaced_munmap = find_import_target(driver, name, slot);
        redirect_import(slot, other_munmap);
    }
}

static void check_that_both_tools_see_calls(void)
{
    char *reserved = fake_reserve(CHUNK);

    CHECK(kind_at(reserved) == RANGE_DRIVER && other_tools_calls > 0);
    other_tools_calls = 0;
    CHECK(!fake_munmap(reserved, CHUNK) && other_tools_calls == 1);
    CHECK(kind_during_munmap == RANGE_OTHER && msync(reserved, PAGE, MS_ASYNC) == -1);
}

CASE(an_earlier_tools_hooks_are_still_called)
{
    for_each_import(find_object_at(fake_reserve), install_other_hooks, NULL);
    start_following();
    check_that_both_tools_see_calls();
}

CASE(a_later_tool_that_calls_our_hooks_causes_no_loop)
{
    start_following();
    for_each_import(find_object_at(fake_reserve), install_other_hooks, NULL);
    CHECK(ucxdiag_ranges_state() == RANGES_COMPLETE);
    check_that_both_tools_see_calls();
}
