/* Carries out the program's calls that add work to a stream, or wait for work. */
#include "races.h"

/* A program that queues this much without a transfer or a wait has no use for the holds. */
enum { MAX_HELD_WORK = 64 };

/* How many threads are in a call that adds work. Holds need to know the order of the work. */
static unsigned submitting_count;

struct stream *find_running_stream(CUstream handle)
{
    int status = 0;

    if (!is_ucx_started() ||
        (capture_count && (DRIVER(cuStreamIsCapturing, handle, &status) || status))) {
        return NULL;
    }
    return find_stream(handle);
}

static void release_for_wait(const struct clock *clock)
{
    if (is_anything_held()) {
        if (holds_any_of(clock)) {
            check_sends_before_release();
        }
        release_clock(clock);
    }
}

int wait_for_clock(const struct intercepted_call *call, struct clock clock)
{
    bool has_work = has_unfinished_work();

    release_for_wait(&clock);
    unlock_races();
    int result = call_real(call);
    if (has_work && !result) {
        lock_races();
        finish_work(&clock);
        unlock_races();
    }
    return result;
}

/* An older UCX copies with the CUDA runtime, in streams of its own and in the default one. */
static bool is_librarys_work(struct stream *stream, bool is_near_transfer)
{
    if (!stream->label) {
        return is_near_transfer && is_called_by_communication_library();
    }
    if (!stream->has_had_work) {
        stream->has_had_work = true;
        stream->belongs_to_library = is_called_by_communication_library();
    }
    return stream->belongs_to_library;
}

static bool can_hold(const struct work *work, enum blocking blocking, bool is_sampled)
{
    static unsigned held_count;

    held_count = is_anything_held() ? held_count + 1 : 0;
    /* Once anything is held, all later work is, since it may depend on that. */
    return (is_sampled || held_count) && held_count < MAX_HELD_WORK && submitting_count == 1 &&
           blocking == DOES_NOT_BLOCK && work->kind != WORK_SIGNAL;
}

static void end_submission(const struct work *submitted, enum blocking blocking,
                           const struct clock *clock, CUresult result)
{
    struct work *work = find_work(submitted->number);

    submitting_count--;
    if (work && work->was_held && !mark_end(work->stream, work->number)) {
        release_all();
    }
    if (work) {
        work->state = blocking == DOES_NOT_BLOCK ? WORK_QUEUED : WORK_RAN_UNSEEN;
    }
    if (result) {
        release_all();
        if (work) {
            drop_work(work);
        }
        return;
    }
    if (blocking == BLOCKS) {
        finish_work(clock);
    }
    if (has_open_requests()) {
        check_submitted_work(submitted, blocking != DOES_NOT_BLOCK);
    }
}

int submit(const struct intercepted_call *call, struct work *described, CUstream handle,
           enum blocking blocking)
{
    struct stream *stream = find_running_stream(handle);
    bool is_near_transfer = stream && is_near_buffer_in_flight(described);

    note_uses_of_work(described);
    if (!stream || is_librarys_work(stream, is_near_transfer)) {
        unlock_races();
        return call_real(call);
    }
    uint64_t previous_number = get_last_number(stream);
    described->stream = stream;
    described->stream_label = stream->label;
    described->key = hash_pair(described->key, get_index(stream) << 1 | is_near_transfer);

    struct work *work = add_work(described);
    /* A call that blocks leaves nothing unfinished, so it matters only to what is in flight. */
    bool is_of_interest = work->kind != WORK_FREE && (blocking != BLOCKS || is_near_transfer);
    bool is_sampled = is_of_interest && is_due(work->key);
    struct clock clock = stream->clock;

    submitting_count++;
    bool should_hold = can_hold(work, blocking, is_sampled);
    if (is_sampled || should_hold) {
        /* The tools are made once, and are not charged to the budget. */
        prepare_context();
        long start = read_clock_ns();
        work->stack = save_stack();
        work->was_held = should_hold && hold(work, previous_number);
        spend(read_clock_ns() - start);
    }
    struct work submitted = *work;
    if (blocking != DOES_NOT_BLOCK || work->kind == WORK_SIGNAL) {
        release_for_wait(&clock);
    } else if (!work->was_held && is_anything_held()) {
        release_all();
    }
    unlock_races();
    int result = call_real(call);
    lock_races();
    end_submission(&submitted, blocking, &clock, result);
    unlock_races();
    return result;
}
