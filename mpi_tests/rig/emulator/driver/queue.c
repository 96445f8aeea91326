/* The order in which queued work runs.
 *
 * Work runs as late as it may: when something waits for it, or when it is overdue. So a
 * program that forgets to synchronise sees old data, as it can on a GPU. */
#include <stdlib.h>

#include "work.h"

#define OVERDUE_MS 2

/* Every stream that has work, and some that had. */
static struct stream *busy;
static uint64_t last_number;

void *work_create(size_t size, bool (*run)(struct work *work))
{
    struct work *work = malloc(size);
    if (!work)
        abort();
    *work = (struct work){.size = size, .run = run};
    return work;
}

static void retire(struct work *work)
{
    work->place.stream->first = work->next;
    free(work);
}

static void *run_program_code(void *argument)
{
    struct work *work = argument;
    work->run(work);
    driver_lock();
    retire(work);
    queue_run_overdue();
    driver_wake();
    driver_unlock();
    return NULL;
}

static bool advance(struct mark mark);

/* Advance the streams that the legacy stream's rules put ahead of a point. */
static bool advance_ordered(struct mark mark)
{
    bool done = true;
    for (struct stream *other = busy; other; other = other->next_busy)
        if (streams_are_ordered(mark.stream, other))
            done &= advance((struct mark){other, mark.number});
    return done;
}

/* Run what can run on the way to a point, and say whether it has been reached. */
static bool advance(struct mark mark)
{
    if (!mark.stream)
        return true;
    for (struct work *work; (work = mark.stream->first) && work->place.number <= mark.number;) {
        if (work->started)
            return false;
        bool ready = advance_ordered(work->place);
        if (!advance(work->after) || !ready)
            return false;
        if (work->is_program_code) {
            work->started = true;
            thread_start(run_program_code, work);
            return false;
        }
        if (work->run && !work->run(work))
            return false;
        retire(work);
    }
    return true;
}

/* The legacy stream is not idle until the streams that it orders with are. */
bool queue_poll(struct mark mark)
{
    bool done = advance(mark);
    return mark.stream && stream_is_legacy(mark.stream) ? advance_ordered(mark) && done : done;
}

void queue_wait(struct mark mark)
{
    while (!queue_poll(mark))
        driver_pause();
}

static bool advance_context(const struct context *context, uint64_t number)
{
    bool done = true;
    for (struct stream *stream = busy; stream; stream = stream->next_busy)
        if (stream->handle.context == context)
            done &= advance((struct mark){stream, number});
    return done;
}

void queue_wait_for_context(const struct context *context)
{
    for (uint64_t number = last_number; !advance_context(context, number);)
        driver_pause();
}

/* Returns whether any work is left. */
bool queue_run_overdue(void)
{
    double limit = now_ms() - OVERDUE_MS;
    bool left = false;
    for (struct stream *stream = busy; stream; stream = stream->next_busy) {
        while (stream->first && stream->first->submitted_ms <= limit)
            if (!advance(stream->first->place))
                break;
        left |= stream->first != NULL;
    }
    return left;
}

struct mark queue_end(struct stream *stream)
{
    return (struct mark){stream, last_number};
}

/* Whether new work on a stream would have nothing to wait for. */
bool queue_is_clear(const struct stream *stream)
{
    for (const struct stream *other = busy; other; other = other->next_busy)
        if (other->first && (other == stream || streams_are_ordered(stream, other)))
            return false;
    return true;
}

static void forget_idle_streams(void)
{
    for (struct stream **link = &busy, *stream; (stream = *link);) {
        stream->listed = stream->first != NULL;
        if (stream->listed)
            link = &stream->next_busy;
        else
            *link = stream->next_busy;
    }
}

static void append(struct stream *stream, struct work *work)
{
    forget_idle_streams();
    if (!stream->listed) {
        stream->listed = true;
        stream->next_busy = busy;
        busy = stream;
    }
    work->next = NULL;
    work->place = (struct mark){stream, ++last_number};
    work->submitted_ms = now_ms();
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
}

CUresult queue_submit(struct stream *stream, struct work *work, enum completion completion)
{
    if (capture_is_active(stream->capture))
        return capture_add(stream->capture, work);
    CUresult status = capture_check_stream(stream);
    if (status) {
        free(work);
        return status;
    }
    append(stream, work);
    if (completion == BEFORE_RETURN)
        queue_wait(queue_end(stream));
    else
        background_wake();
    return CUDA_SUCCESS;
}
