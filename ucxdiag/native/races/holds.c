/* Keeps sampled work from starting, so that even a short kernel is still to run when the program
 * gives its buffer to MPI.
 *
 * A held stream waits for a word in host memory. So releasing it takes no call to the driver and no
 * lock, and a thread of ours does that if the program waits for the work in some way that we cannot
 * see. */
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "races.h"

enum { MAX_CONTEXTS = 16, TICK = MILLISECOND };
enum { SHORTEST_HOLD = 20 * MILLISECOND, LONGEST_HOLD = 100 * MILLISECOND };
enum { HOLD_EXTENSION = 30 * MILLISECOND };

/* These have the number of a piece of work for each stream. The GPU sees only the lower 32 bits. */
struct signals {
    /* The GPU waits until this reaches the number of the held work. */
    uint64_t released[MAX_STREAMS];
    /* The GPU writes this. */
    uint32_t finished[MAX_STREAMS];
};

static struct tools all_tools[MAX_CONTEXTS];
/* For each stream, the latest work that was held and the signals of its context. */
static uint64_t latest_held[MAX_STREAMS];
static struct signals *signals_of[MAX_STREAMS];

static sem_t hold_began;
static bool has_watchdog;
static long deadline;

static bool is_stream_held(unsigned index)
{
    struct signals *signals = LOAD(signals_of[index]);

    return signals && LOAD(signals->released[index]) < LOAD(latest_held[index]);
}

/* The number only ever rises, whichever thread comes last. */
static void release_up_to(unsigned index, uint64_t number)
{
    struct signals *signals = LOAD(signals_of[index]);
    uint64_t released = signals ? LOAD(signals->released[index]) : number;

    while (released < number && !COMPARE_AND_SWAP(signals->released[index], &released, number)) {
    }
}

bool is_anything_held(void)
{
    for (unsigned i = 0; i < MAX_STREAMS; i++) {
        if (is_stream_held(i)) {
            return true;
        }
    }
    return false;
}

void release_all(void)
{
    for (unsigned i = 0; i < MAX_STREAMS; i++) {
        release_up_to(i, LOAD(latest_held[i]));
    }
}

void release_work(const struct work *work)
{
    release_up_to(get_index(work->stream), work->number);
}

bool holds_any_of(const struct clock *clock)
{
    FOR_EACH_UNFINISHED(work) {
        if (work->number <= clock->numbers[get_index(work->stream)] && is_held(work)) {
            return true;
        }
    }
    return false;
}

void release_clock(const struct clock *clock)
{
    for (unsigned i = 0; i < MAX_STREAMS; i++) {
        release_up_to(i, clock->numbers[i]);
    }
}

bool is_held(const struct work *work)
{
    unsigned index = get_index(work->stream);

    return work->was_held && LOAD(signals_of[index]->released[index]) < work->number;
}

void extend_holds(void)
{
    long extended = read_clock_ns() + HOLD_EXTENSION;

    if (extended > LOAD(deadline)) {
        STORE(deadline, extended);
    }
}

static void *release_at_deadlines(void *unused)
{
    for (;;) {
        sem_wait(&hold_began);
        while (is_anything_held()) {
            usleep(TICK / 1000);
            if (is_anything_held()) {
                spend(TICK);
            }
            if (read_clock_ns() > LOAD(deadline)) {
                release_all();
            }
        }
    }
    return unused;
}

static bool start_watchdog(void)
{
    if (!has_watchdog && !sem_init(&hold_began, 0, 0)) {
        has_watchdog = start_own_thread(release_at_deadlines);
    }
    return has_watchdog;
}

/* The memory is our own and is never freed, so that it outlives the context. */
static bool prepare_tools(struct tools *tools)
{
    size_t page_size = sysconf(_SC_PAGESIZE), size = page_size + 2 * SNAPSHOT_SIZE;

    if (!driver_functions.cuStreamWaitValue32_v2 || !start_watchdog()) {
        return false;
    }
    if (!tools->signals) {
        if (!(tools->signals = aligned_alloc(page_size, size))) {
            return false;
        }
        memset(tools->signals, 0, page_size);
        tools->snapshots = (unsigned char *)tools->signals + page_size;
    }
    CUresult result =
        DRIVER(cuMemHostRegister_v2, tools->signals, size, CU_MEMHOSTREGISTER_DEVICEMAP);
    return (!result || result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) &&
           !DRIVER(cuMemHostGetDevicePointer_v2, &tools->signals_on_gpu, tools->signals, 0) &&
           !DRIVER(cuStreamCreate, &tools->stream, CU_STREAM_NON_BLOCKING);
}

static struct tools *find_tools(CUcontext context)
{
    for (struct tools *tools = all_tools; tools < all_tools + MAX_CONTEXTS; tools++) {
        if (!tools->context || tools->context == context) {
            return tools;
        }
    }
    return NULL;
}

struct tools *get_tools(CUcontext context)
{
    struct tools *tools = find_tools(context);

    if (tools && !tools->was_prepared) {
        /* Creating a stream can wait for the context's work. */
        release_all();
        tools->context = context;
        tools->was_prepared = true;
        tools->is_ready = prepare_tools(tools);
    }
    return tools && tools->is_ready ? tools : NULL;
}

void prepare_context(void)
{
    CUcontext context;

    if (!capture_count && !DRIVER(cuCtxGetCurrent, &context) && context) {
        get_tools(context);
    }
}

void forget_tools(bool is_forked_child)
{
    if (is_forked_child) {
        has_watchdog = false;
        memset(signals_of, 0, sizeof signals_of);
        memset(all_tools, 0, sizeof all_tools);
    }
    for (struct tools *tools = all_tools; tools < all_tools + MAX_CONTEXTS; tools++) {
        tools->was_prepared = false;
    }
}

/* Adds a wait for a stream's word in `released`, or a write of its word in `finished`. */
static bool add_signal(struct stream *stream, uint64_t number, bool is_wait)
{
    unsigned index = get_index(stream);
    CUcontext context = stream->context;
    bool is_added = false;

    if (capture_count || !is_reachable(stream) || DRIVER(cuCtxPushCurrent_v2, context)) {
        return false;
    }
    struct tools *tools = get_tools(context);
    if (tools && is_wait) {
        STORE(signals_of[index], tools->signals);
        /* The watchdog may still be awake, with the deadline of earlier holds. */
        if (!is_anything_held()) {
            extend_holds();
        }
        if (!is_stream_held(index)) {
            release_up_to(index, number - 1);
        }
        STORE(latest_held[index], number);
        is_added = !DRIVER(cuStreamWaitValue32_v2, stream->handle,
                           tools->signals_on_gpu + offsetof(struct signals, released[index]),
                           number, CU_STREAM_WAIT_VALUE_GEQ);
    } else if (tools) {
        is_added = !DRIVER(cuStreamWriteValue32_v2, stream->handle,
                           tools->signals_on_gpu + offsetof(struct signals, finished[index]),
                           number, 0);
    }
    (void)DRIVER(cuCtxPopCurrent_v2, &context);
    return is_added;
}

bool mark_end(struct stream *stream, uint64_t number)
{
    if (stream->marked < number && add_signal(stream, number, false)) {
        stream->marked = number;
    }
    return stream->marked >= number;
}

bool has_run(const struct work *work)
{
    const struct tools *tools = find_tools(work->stream->context);

    return work->stream->marked >= work->number && tools && tools->signals &&
           (int32_t)(LOAD(tools->signals->finished[get_index(work->stream)]) - work->number) >= 0;
}

bool hold(const struct work *work, uint64_t previous_number)
{
    bool is_first = !is_anything_held();
    bool is_added =
        mark_end(work->stream, previous_number) && add_signal(work->stream, work->number, true);

    if (is_first) {
        long time = get_budget() / 2;
        time = time < SHORTEST_HOLD ? SHORTEST_HOLD : time > LONGEST_HOLD ? LONGEST_HOLD : time;
        STORE(deadline, read_clock_ns() + time);
    }
    if (!is_added) {
        release_all();
    } else {
        /* The watchdog may have released the earlier holds, and gone to sleep, at any moment. */
        sem_post(&hold_began);
    }
    return is_added;
}
