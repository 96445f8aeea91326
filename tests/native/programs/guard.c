/* Tests the hooks on the cache's look-up, with libguard preloaded. Most checks are repeated, since
 * a call site's later calls may take the fast path. */
#include <errno.h>

#include "check.h"
#include "linking/loader.h"

#define REPEAT for (int round = 0; round < 3; round++)

__attribute__((weak)) int ucxdiag_guard_covers(const void *address);

static char host[64];

/* The guard starts at the first look-up. */
static void send_host_messages(void)
{
    REPEAT CHECK(fake_detect(host, 8) == HOST);
}

SCENE(print_type_of_missed_buffer)
{
    send_host_messages();
    printf("%s\n", fake_detect(fake_allocate(64), 8) == CUDA ? "cuda" : "host");
}

CASE(a_missed_buffer_is_detected)
{
    char *early = fake_allocate(64);

    CHECK(!ucxdiag_guard_covers(early));
    send_host_messages();
    char *late = fake_allocate(64);
    CHECK(ucxdiag_guard_covers(early) && ucxdiag_guard_covers(late) && !ucxdiag_guard_covers(host));
    REPEAT CHECK(fake_detect(early, 8) == CUDA && fake_detect(late + 8, 8) == CUDA);
}

CASE(the_driver_is_not_asked_about_host_or_cached_buffers)
{
    errno = EXDEV;
    send_host_messages();
    CHECK(errno == EXDEV);
    char *cached = fake_allocate(64);
    fake_cache_add(cached, 64, CUDA);
    REPEAT CHECK(fake_detect(cached, 64) == CUDA && fake_detect(host, 8) == HOST);
    CHECK(fake_ucx()->slow_path_count == 0 && fake_driver()->queries == 0);
}

CASE(an_entry_for_freed_memory_is_not_believed)
{
    send_host_messages();
    char *buffer = fake_allocate(64);
    fake_cache_add(buffer, 64, CUDA);
    fake_replace_with_host_memory(buffer);
    REPEAT CHECK(fake_detect(buffer, 8) == HOST);
}

CASE(the_entry_that_a_cure_left_is_not_believed)
{
    send_host_messages();
    char *buffer = fake_allocate(64);
    CHECK(fake_detect(buffer, 8) == CUDA);
    fake_place(buffer, 64, IS_MANAGED);
    REPEAT CHECK(fake_detect(buffer, 8) == MANAGED);
}

CASE(nothing_starts_where_the_cache_is_off)
{
    fake_ucx()->cache_is_off = true;
    send_host_messages();
    CHECK(fake_ucx()->entry_count == 0 && !ucxdiag_guard_covers(fake_allocate(64)));
}

static void restore_libc(elf_object driver, const char *name, void **slot, void *unused)
{
    (void)unused;
    if (!strcmp(name, "mmap")) {
        redirect_import(slot, resolve_import(driver, name));
    }
}

CASE(a_buffer_is_detected_though_the_mmap_hook_was_removed)
{
    send_host_messages();
    for_each_import(find_object_at(fake_reserve), restore_libc, NULL);
    CHECK(fake_detect(fake_allocate(64), 8) == CUDA);
}

static void *detect_both_types(void *index)
{
    (void)index;
    for (int round = 0; round < 50; round++) {
        CHECK(fake_detect(host, 8) == HOST && fake_detect(fake_allocate(64), 8) == CUDA);
    }
    return NULL;
}

CASE(threads_may_make_the_first_lookup_together)
{
    run_in_threads(detect_both_types);
}

SCENE(print_cache_size_and_slow_paths)
{
    send_host_messages();
    printf("%u %lu\n", fake_ucx()->entry_count, fake_ucx()->slow_path_count);
}
