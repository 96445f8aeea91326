/* Sees which bytes the unfinished work changes. It takes a snapshot, lets one piece of work run,
 * takes another, and so on. The program stands still meanwhile, so every wait here is bounded. */
#include <sched.h>
#include <stdlib.h>

#include "races.h"

/* Only this many pieces of work run one at a time. Any before them run together. */
enum { MAX_STEPS = 8, MAX_KEPT_CHANGES = 32 };
enum { SNAPSHOT_PATIENCE = 200 * MILLISECOND };
enum { LEAST_PATIENCE = 2 * MILLISECOND, MOST_PATIENCE = 2000 * MILLISECOND, RECOVERY_SHARE = 50 };

struct changes *shared_changes;

struct observation {
    struct tools *tools;
    struct windows windows;
    /* The latest snapshot, and room for the next. */
    unsigned char *before, *after;
    /* Whether a snapshot could not be taken. */
    bool has_failed;
};

/* Returns how long to wait for work. That shrinks each time that it runs out, since a kernel may be
 * waiting for the very transfer that we are delaying, and grows back slowly. */
static long update_patience(bool has_run_out)
{
    static long patience = MOST_PATIENCE, updated_at;
    long now = read_clock_ns();

    patience = has_run_out ? patience / 4 : patience + (now - updated_at) / RECOVERY_SHARE;
    patience = patience > MOST_PATIENCE ? MOST_PATIENCE : patience;
    updated_at = now;
    return patience > LEAST_PATIENCE ? patience : LEAST_PATIENCE;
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
static struct changes *find_changes(struct observation *observation)
{
    unsigned char *before = observation->before, *after = observation->after;

    if (observation->has_failed || !take_snapshot(observation, after)) {
        observation->has_failed = true;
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

/* Runs the held work one piece at a time, so that each has its own changes. Returns false if one
 * does not finish in time. */
static bool run_singly(struct observation *observation, long give_up_at)
{
    for (struct work *work; (work = find_first_queued_work());) {
        release_work(work);
        if (!wait_for_work(work, give_up_at)) {
            return false;
        }
        work->changes = find_changes(observation);
        work->is_newly_compared = true;
        work->state = observation->has_failed ? WORK_RAN_UNSEEN : WORK_COMPARED;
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
    return true;
}

static void run_and_compare(struct observation *observation)
{
    long give_up_at = read_clock_ns() + update_patience(false);
    unsigned held_count = count_held_work();

    /* First come the work that is running already, and the earliest of too much held work. */
    FOR_EACH_UNFINISHED(work) {
        if (work->state == WORK_QUEUED && is_held(work) && held_count-- > MAX_STEPS) {
            release_work(work);
        }
    }
    bool has_finished = run_together(give_up_at), can_run_singly = has_finished && is_gpu_still();
    if (can_run_singly) {
        shared_changes = has_shared_work() ? find_changes(observation) : NULL;
        has_finished = run_singly(observation, give_up_at);
    }
    /* Whatever is left runs together, and its changes have no single cause. */
    release_all();
    if (!can_run_singly || find_first_queued_work()) {
        has_finished &= run_together(has_finished ? give_up_at : read_clock_ns() + LEAST_PATIENCE);
        shared_changes = shared_changes ? shared_changes : find_changes(observation);
    }
    FOR_EACH_UNFINISHED(work) {
        if (observation->has_failed && work->shares_changes && work->state == WORK_COMPARED) {
            work->state = WORK_RAN_UNSEEN;
        }
    }
    update_patience(!has_finished);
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
