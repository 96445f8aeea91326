/* Events: points in a stream that the host or another stream can wait for. */
#include "work.h"

#define EVENT_DISABLE_TIMING 2

struct event {
    struct handle handle;
    unsigned flags;
    struct mark mark;        /* of the latest record */
    struct capture *capture; /* that the latest record was part of */
    double reached_ms;
};

struct record {
    struct work work;
    struct event *event;
};

static CUresult create(struct event **event, unsigned flags)
{
    ENTER();
    struct context *context;
    TRY(current_context(&context));
    *event = handle_create(EVENT, sizeof **event, context);
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}
EXPORT(cuEventCreate, create);

static CUresult destroy(struct event *event)
{
    ENTER();
    TRY(handle_check(event, EVENT));
    event->handle.destroyed = true;
    return CUDA_SUCCESS;
}
EXPORT(cuEventDestroy_v2, destroy);

static bool note_time(struct work *work)
{
    struct event *event = ((struct record *)work)->event;
    if (event->mark.number == work->place.number)
        event->reached_ms = now_ms();
    return true;
}

static CUresult record(struct event *event, struct stream *stream)
{
    ENTER();
    TRY(handle_check(event, EVENT));
    TRY(stream_resolve(&stream));
    if (stream->handle.context != event->handle.context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (capture_is_active(stream->capture)) {
        event->capture = stream->capture;
        return CUDA_SUCCESS;
    }
    struct record *record = work_create(sizeof *record, note_time);
    record->event = event;
    TRY(queue_submit(stream, &record->work, LATER));
    event->mark = queue_end(stream);
    event->capture = NULL;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuEventRecord, record, (struct event *event, struct stream *stream), (event, stream));
EXPORT_PTSZ(cuEventRecordWithFlags, record, (struct event *event, struct stream *stream),
            (event, stream));

/* The stream waits for the latest record so far, whatever becomes of the event. */
static CUresult wait_in_stream(struct stream *stream, struct event *event)
{
    ENTER();
    TRY(stream_resolve(&stream));
    TRY(handle_check(event, EVENT));
    if (capture_is_active(event->capture))
        return capture_join(event->capture, stream);
    struct work *work = work_create(sizeof *work, NULL);
    work->after = event->mark;
    return queue_submit(stream, work, LATER);
}
EXPORT_PTSZ(cuStreamWaitEvent, wait_in_stream, (struct stream *stream, struct event *event),
            (stream, event));

static CUresult check_for_waiting(const struct event *event)
{
    TRY(handle_check(event, EVENT));
    if (capture_is_active(event->capture))
        return capture_refuse(event->capture, CUDA_ERROR_CAPTURED_EVENT);
    return capture_check_unsafe_call();
}

static CUresult query(struct event *event)
{
    ENTER();
    TRY(check_for_waiting(event));
    return queue_poll(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
EXPORT(cuEventQuery, query);

static CUresult synchronize(struct event *event)
{
    ENTER();
    TRY(check_for_waiting(event));
    queue_wait(event->mark);
    return CUDA_SUCCESS;
}
EXPORT(cuEventSynchronize, synchronize);

static CUresult elapsed(float *ms, struct event *start, struct event *end)
{
    ENTER();
    TRY(handle_check(start, EVENT));
    TRY(handle_check(end, EVENT));
    if (!start->mark.stream || !end->mark.stream ||
        (start->flags | end->flags) & EVENT_DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!queue_poll(start->mark) || !queue_poll(end->mark))
        return CUDA_ERROR_NOT_READY;
    *ms = end->reached_ms - start->reached_ms;
    return CUDA_SUCCESS;
}
EXPORT(cuEventElapsedTime, elapsed);
EXPORT(cuEventElapsedTime_v2, elapsed);
