/* Sees which bytes the unfinished work changes. It takes a snapshot, lets one piece of work run,
 * takes another, and so on. The program stands still meanwhile, so every wait here is bounded. */
#include <sched.h>
#include <stdlib.h>

#include "races.h"

/* Of a larger range, windows that are spread evenly over it are compared. */
enum { WINDOWS_PER_RANGE = 16, WINDOW_SIZE = 128 << 10 };
enum { MAX_RANGE_SIZE = WINDOWS_PER_RANGE * WINDOW_SIZE };
/* Only this many pieces of work run one at a time. Any before them run together. */
enum { MAX_STEPS = 8, MAX_REMEMBERED_BUFFERS = 32, MAX_KEPT_CHANGES = 32 };
enum { SNAPSHOT_PATIENCE = 200 * MILLISECOND, LEAST_PATIENCE = 2 * MILLISECOND };

struct changes *shared_changes;
/* How long to wait for work. It shrinks each time that it runs out, since a kernel may be waiting
 * for the very transfer that we are delaying. */
static long patience = 2000L * MILLISECOND;

static struct remembered_buffer {
    uintptr_t start, end;
    unsigned long long allocation_id;
} remembered[MAX_REMEMBERED_BUFFERS];

struct observation {
    struct tools *tools;
    struct windows windows;
    /* The latest snapshot, and room for the next. */
    unsigned char *before, *after;
};

void remember_buffer(const struct layout *layout, unsigned long long allocation_id)
{
    static unsigned count;
    struct remembered_buffer *entry = remembered;

    while (entry < remembered + MAX_REMEMBERED_BUFFERS && entry->start != layout->start) {
        entry++;
    }
    if (entry == remembered + MAX_REMEMBERED_BUFFERS) {
        entry = &remembered[count++ % MAX_REMEMBERED_BUFFERS];
    }
    *entry = (struct remembered_buffer){layout->start, layout->end, allocation_id};
}

static void add_window(struct windows *windows, uintptr_t start, size_t size)
{
    for (unsigned i = 0; i < windows->count; i++) {
        struct window other = windows->list[i];
        if (other.start <= start && start + size <= other.start + other.size) {
            return;
        }
    }
    if (windows->count < MAX_WINDOWS && windows->total_size + size <= SNAPSHOT_SIZE) {
        windows->list[windows->count++] = (struct window){start, size, windows->total_size};
        windows->total_size += (size + 7) / 8 * 8;
    }
}

static bool is_being_freed(struct allocation allocation)
{
    FOR_EACH_UNFINISHED(work) {
        if (work->kind == WORK_FREE && work->freed_allocation_id == allocation.id) {
            return true;
        }
    }
    return false;
}

/* Only memory that the driver has, and will keep, is read. */
static void add_range(struct windows *windows, uintptr_t start, uintptr_t end)
{
    struct allocation allocation = query_allocation(start);
    uintptr_t limit = allocation.base + allocation.size;

    if (!allocation.size || is_being_freed(allocation)) {
        return;
    }
    size_t size = (end < limit ? end : limit) - start;
    if (size <= MAX_RANGE_SIZE) {
        add_window(windows, start, size);
        return;
    }
    for (size_t i = 0; i < WINDOWS_PER_RANGE; i++) {
        add_window(windows, start + (size - WINDOW_SIZE) * i / (WINDOWS_PER_RANGE - 1), WINDOW_SIZE);
    }
}

/* The program may go on to send other buffers that the same work writes, and by then it has run. */
static void choose_windows(struct windows *windows, const struct layout *const *buffers,
                           unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        add_range(windows, buffers[i]->start, buffers[i]->end);
    }
    for (unsigned i = 0; i < MAX_REMEMBERED_BUFFERS; i++) {
        struct remembered_buffer buffer = remembered[i];
        if (buffer.start && buffer.allocation_id == query_allocation(buffer.start).id) {
            add_range(windows, buffer.start, buffer.end);
        }
    }
    FOR_EACH_UNFINISHED(work) {
        for (unsigned i = 0; is_held(work) && i < work->pointer_count; i++) {
            add_range(windows, work->pointers[i], UINTPTR_MAX);
        }
        if (is_held(work) && work->target.width) {
            add_range(windows, work->target.start, get_span_end(work->target));
        }
    }
}

static bool take_snapshot(struct observation *observation, unsigned char *snapshot)
{
    CUstream stream = observation->tools->stream;
    long give_up_at = read_clock_ns() + SNAPSHOT_PATIENCE;
    CUresult result;

    extend_holds();
    for (unsigned i = 0; i < observation->windows.count; i++) {
        struct window *window = &observation->windows.list[i];
        if (window->size && DRIVER(cuMemcpyAsync, (uintptr_t)snapshot + window->offset,
                                   window->start, window->size, stream)) {
            /* The driver refuses a range that is reserved and not mapped. */
            window->size = 0;
        }
    }
    while ((result = DRIVER(cuStreamQuery, stream)) == CUDA_ERROR_NOT_READY &&
           read_clock_ns() < give_up_at) {
        extend_holds();
        sched_yield();
    }
    return !result;
}

/* Returns what has changed since the last snapshot, or NULL. */
static struct changes *find_changes(struct observation *observation, bool *has_failed)
{
    unsigned char *before = observation->before, *after = observation->after;

    if (*has_failed || !take_snapshot(observation, after)) {
        *has_failed = true;
        return NULL;
    }
    observation->before = after;
    observation->after = before;
    struct changes *changes = compare_snapshots(&observation->windows, before, after);
    ignore_arriving_data(changes);
    return changes;
}

static bool wait_for_work(const struct work *work, long give_up_at)
{
    while (!has_run(work) && read_clock_ns() < give_up_at) {
        extend_holds();
        sched_yield();
    }
    return has_run(work);
}

/* Waits for all the queued work that is no longer held, and returns whether it finished. */
static bool run_together(long give_up_at)
{
    bool has_finished = true;

    FOR_EACH_UNFINISHED(work) {
        if (work->state == WORK_QUEUED && !is_held(work)) {
            work->is_newly_compared = work->shares_changes = true;
            work->state = wait_for_work(work, give_up_at) ? WORK_COMPARED : WORK_ENDLESS;
            has_finished &= work->state == WORK_COMPARED;
        }
    }
    return has_finished;
}

/* Returns whether nothing can be running but what we let run, so that a change has one cause. */
static bool is_gpu_still(void)
{
    FOR_EACH_UNFINISHED(work) {
        if (!is_held(work) && !has_run(work)) {
            return false;
        }
    }
    return true;
}

static unsigned count_held_work(void)
{
    unsigned count = 0;

    FOR_EACH_UNFINISHED(work) {
        count += work->state == WORK_QUEUED && is_held(work);
    }
    return count;
}

static struct work *find_first_queued_work(void)
{
    FOR_EACH_UNFINISHED(work) {
        if (work->state == WORK_QUEUED) {
            return work;
        }
    }
    return NULL;
}

/* Sets aside the work that has already run, or whose end we could not learn of. */
static void set_aside_unseen_work(void)
{
    FOR_EACH_UNFINISHED(work) {
        struct stream *stream = work->stream;
        if (work->state == WORK_QUEUED && !is_held(work) &&
            (work->number > stream->marked || has_run(work))) {
            work->state = WORK_RAN_UNSEEN;
        }
    }
}

static bool has_shared_work(void)
{
    FOR_EACH_UNFINISHED(work) {
        if (work->shares_changes) {
            return true;
        }
    }
    return false;
}

static void run_and_compare(struct observation *observation)
{
    long give_up_at = read_clock_ns() + patience;
    unsigned held_count = count_held_work();
    bool has_failed = false;

    FOR_EACH_UNFINISHED(work) {
        if (work->state == WORK_QUEUED && is_held(work) && held_count-- > MAX_STEPS) {
            release_work(work);
        }
    }
    bool has_finished = run_together(give_up_at);
    if (has_finished && is_gpu_still()) {
        shared_changes = has_shared_work() ? find_changes(observation, &has_failed) : NULL;
        for (struct work *work; (work = find_first_queued_work());) {
            release_work(work);
            if (!(has_finished = wait_for_work(work, give_up_at))) {
                break;
            }
            work->changes = find_changes(observation, &has_failed);
            work->is_newly_compared = true;
            work->state = has_failed ? WORK_RAN_UNSEEN : WORK_COMPARED;
            struct work *next = find_first_queued_work();
            if (next && !is_held(next)) {
                /* The holds have expired, so these changes may be the next work's. */
                free(work->changes);
                work->changes = NULL;
                work->state = WORK_RAN_UNSEEN;
                set_aside_unseen_work();
                break;
            }
        }
    }
    release_all();
    if (find_first_queued_work() || !has_finished || (has_shared_work() && !is_gpu_still())) {
        has_finished &= run_together(has_finished ? give_up_at : read_clock_ns() + LEAST_PATIENCE);
        shared_changes = shared_changes ? shared_changes : find_changes(observation, &has_failed);
    }
    FOR_EACH_UNFINISHED(work) {
        if (has_failed && work->shares_changes && work->state == WORK_COMPARED) {
            work->state = WORK_RAN_UNSEEN;
        }
    }
    if (!has_finished && patience > LEAST_PATIENCE) {
        patience /= 4;
    }
}

void observe(const struct layout *const *buffers, unsigned count)
{
    static struct observation observation;
    struct work *first = find_first_queued_work();
    CUcontext context = first ? first->stream->context : NULL;
    long start = read_clock_ns();

    if (!first || capture_count || DRIVER(cuCtxPushCurrent_v2, context)) {
        return;
    }
    FOR_EACH_UNFINISHED(work) {
        struct stream *stream = work->stream;
        /* A mark must wait for nothing but this work, and make nothing wait that would not have. */
        if (work->state == WORK_QUEUED && work->number > stream->marked &&
            !has_later_counterpart(stream) && !holds_any_of(&stream->clock)) {
            mark_end(stream, get_last_number(stream));
        }
        if (work->number + MAX_KEPT_CHANGES < get_latest_number()) {
            free(work->changes);
            work->changes = NULL;
        }
    }
    struct tools *tools = get_tools(context);
    if (tools) {
        observation = (struct observation){
            .tools = tools, .before = tools->snapshots, .after = tools->snapshots + SNAPSHOT_SIZE};
        choose_windows(&observation.windows, buffers, count);
        if (take_snapshot(&observation, observation.before)) {
            set_aside_unseen_work();
            run_and_compare(&observation);
        }
    }
    release_all();
    (void)DRIVER(cuCtxPopCurrent_v2, &context);
    spend(read_clock_ns() - start);
}

void end_observation(void)
{
    free(shared_changes);
    shared_changes = NULL;
    FOR_EACH_UNFINISHED(work) {
        work->is_newly_compared = work->shares_changes = false;
    }
}
