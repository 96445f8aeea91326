/* Scenes that call watch/records.c directly. The program is linked with libwatch's objects. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "check.h"
#include "watch/watch.h"

static void write_record(const char *type, const char *text)
{
    int record = record_begin(type);

    record_add(record, "text %s", text);
    record_end(record);
}

SCENE(write_two_records)
{
    counts = (struct counts){.buffers = 1, .on_gpu = 2, .opaque = 3, .sending = 5,
                             .mpi_buffers = 4, .mpi_on_gpu = 6, .race_checks = 7};
    write_record("one", arguments[0]);
    record_discard(record_begin("discarded"));
    write_record("two", "");
}

SCENE(write_from_parent_and_child)
{
    write_record("parent", "");
    if (!fork()) {
        write_record("child", "");
        _exit(0);
    }
    CHECK(wait(NULL) > 0);
    write_record("parent", "");
}

static void *write_many(void *index)
{
    for (int i = 0; i < 50; i++) {
        int record = record_begin("many");
        record_add(record, "first %p %d", index, i);
        sched_yield();
        record_add(record, "second %p %d", index, i);
        record_end(record);
    }
    return NULL;
}

SCENE(write_from_threads)
{
    run_in_threads(write_many);
}

SCENE(write_with_few_descriptors)
{
    struct rlimit before, few;
    int first_free = dup(0);

    CHECK(!close(first_free) && !getrlimit(RLIMIT_NOFILE, &before));
    for (int spare = 0; spare <= 2; spare++) {
        few = (struct rlimit){first_free + spare, before.rlim_max};
        CHECK(!setrlimit(RLIMIT_NOFILE, &few));
        write_record(spare == 2 ? "enough" : "lost", "");
        write_record(spare == 2 ? "enough" : "lost", "");
    }
    CHECK(!setrlimit(RLIMIT_NOFILE, &before));
}
