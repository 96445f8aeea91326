/* Follows CUDA's rules of ordering, to know which work the program has not yet waited for.
 *
 * A wait by any thread counts for all, since the program's own locks cannot be seen. Wherever
 * something is unknown or there is no room, work is taken to have finished. */
#include <stdlib.h>

#include "races.h"

enum { MAX_UNFINISHED = 512 };

static struct stream streams[MAX_STREAMS];
static unsigned stream_count;

/* Work has the place that its number gives it. A place is free if its number is 0. */
static struct work unfinished[MAX_UNFINISHED];
static uint64_t oldest_number = 1, latest_number;
static unsigned unfinished_count;

struct event {
    CUevent handle;
    struct clock clock;
};
static void *event_tree;
static bool has_launched_graph;

static const void *get_thread(void)
{
    static __thread char place;

    return &place;
}

unsigned get_index(const struct stream *stream)
{
    return stream - streams;
}

bool is_reachable(const struct stream *stream)
{
    return stream->handle && (!stream->thread || stream->thread == get_thread());
}

void join_clock(struct clock *clock, const struct clock *other)
{
    for (unsigned i = 0; i < stream_count; i++) {
        if (clock->numbers[i] < other->numbers[i]) {
            clock->numbers[i] = other->numbers[i];
        }
    }
}

static CUdevice get_device_of(CUcontext context)
{
    CUdevice device = -1;

    if (!DRIVER(cuCtxPushCurrent_v2, context)) {
        (void)DRIVER(cuCtxGetDevice, &device);
        (void)DRIVER(cuCtxPopCurrent_v2, &context);
    }
    return device;
}

static struct stream *make_room_for_stream(void)
{
    struct stream *oldest = streams;

    if (stream_count < MAX_STREAMS) {
        return &streams[stream_count++];
    }
    for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++) {
        oldest = stream->last_use < oldest->last_use ? stream : oldest;
    }
    release_all();
    finish_work(&oldest->clock);
    return oldest;
}

struct stream *find_stream(CUstream handle)
{
    static uint64_t use_count;
    static unsigned label_count;
    bool is_default = handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
    const void *thread = handle == CU_STREAM_PER_THREAD ? get_thread() : NULL;
    CUcontext context = NULL;
    unsigned flags = 0;

    if (is_default && (DRIVER(cuCtxGetCurrent, &context) || !context)) {
        return NULL;
    }
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        if (stream->handle == handle && stream->thread == thread &&
            (!is_default || stream->context == context)) {
            stream->last_use = ++use_count;
            return stream;
        }
    }
    if (!is_default &&
        (DRIVER(cuStreamGetCtx, handle, &context) || DRIVER(cuStreamGetFlags, handle, &flags))) {
        return NULL;
    }
    struct stream *stream = make_room_for_stream();
    *stream = (struct stream){.handle = handle,
                              .context = context,
                              .device = get_device_of(context),
                              .thread = thread,
                              .is_blocking = !(flags & CU_STREAM_NON_BLOCKING),
                              .label = is_default ? 0 : ++label_count,
                              .last_use = ++use_count};
    return stream;
}

void forget_stream(CUstream handle)
{
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        if (stream->handle == handle) {
            stream->handle = NULL;
        }
    }
}

/* The legacy default stream and the blocking streams of its context wait for each other. */
static bool are_counterparts(const struct stream *one, const struct stream *other)
{
    return one->context == other->context && one->is_blocking && other->is_blocking &&
           (one->handle == CU_STREAM_LEGACY) != (other->handle == CU_STREAM_LEGACY);
}

struct clock *catch_up(struct stream *stream)
{
    for (struct stream *other = streams; other < streams + stream_count; other++) {
        if (are_counterparts(stream, other)) {
            join_clock(&stream->clock, &other->clock);
        }
    }
    return &stream->clock;
}

uint64_t get_last_number(const struct stream *stream)
{
    return stream->clock.numbers[get_index(stream)];
}

bool has_later_counterpart(const struct stream *stream)
{
    for (struct stream *other = streams; other < streams + stream_count; other++) {
        if (are_counterparts(stream, other) && get_last_number(other) > get_last_number(stream)) {
            return true;
        }
    }
    return false;
}

struct clock get_all_work(CUcontext context)
{
    /* A wait for one context may cover those that were carved out of it, so the GPU decides. */
    CUdevice device = context ? get_device_of(context) : -1;
    struct clock clock = {0};

    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        if (device < 0 || stream->device == device) {
            join_clock(&clock, &stream->clock);
        }
    }
    return clock;
}

void record_event(CUevent handle, const struct clock *clock)
{
    struct event *event = find_by_key(&event_tree, (uintptr_t)handle);

    if (!clock) {
        free(remove_by_key(&event_tree, (uintptr_t)handle));
    } else if (event || (event = add_by_key(&event_tree, (uintptr_t)handle, sizeof *event))) {
        event->clock = *clock;
    }
}

struct clock get_event(CUevent handle)
{
    struct event *event = find_by_key(&event_tree, (uintptr_t)handle);

    /* A graph may record an event, which cannot be seen from here. */
    return event ? event->clock : has_launched_graph ? get_all_work(NULL) : (struct clock){0};
}

uint64_t get_latest_number(void)
{
    return __atomic_load_n(&latest_number, __ATOMIC_RELAXED);
}

bool has_unfinished_work(void)
{
    return LOAD(unfinished_count);
}

struct work *find_work(uint64_t number)
{
    struct work *work = &unfinished[number % MAX_UNFINISHED];

    return work->number == number ? work : NULL;
}

struct work *get_next_work(const struct work *work)
{
    for (uint64_t number = work ? work->number + 1 : oldest_number; number <= latest_number;
         number++) {
        if (find_work(number)) {
            return find_work(number);
        }
        oldest_number += number == oldest_number;
    }
    return NULL;
}

void drop_work(struct work *work)
{
    free(work->changes);
    work->changes = NULL;
    work->number = 0;
    STORE(unfinished_count, unfinished_count - 1);
}

struct work *add_work(const struct work *work)
{
    uint64_t number = __atomic_add_fetch(&latest_number, 1, __ATOMIC_RELAXED);
    struct work *added = &unfinished[number % MAX_UNFINISHED];

    if (added->number) {
        oldest_number = added->number + 1;
        drop_work(added);
    }
    *added = *work;
    added->number = number;
    STORE(unfinished_count, unfinished_count + 1);
    catch_up(work->stream)->numbers[get_index(work->stream)] = number;
    has_launched_graph |= work->kind == WORK_OPAQUE;
    return added;
}

void finish_work(const struct clock *clock)
{
    for (struct work *work = get_next_work(NULL), *next; work; work = next) {
        next = get_next_work(work);
        if (work->number <= clock->numbers[get_index(work->stream)]) {
            drop_work(work);
        }
    }
}

void forget_all_work(void)
{
    struct clock all = get_all_work(NULL);

    finish_work(&all);
    stream_count = 0;
}
