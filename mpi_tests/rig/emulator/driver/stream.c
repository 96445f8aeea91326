/* Streams and events. Work is done when it is submitted, so none is pending. */
#include <time.h>

#include "driver.h"

#define LAST_DEFAULT_STREAM 2 /* null, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD */
#define EVENT_DISABLE_TIMING 2

struct stream {
    struct handle handle;
    unsigned flags;
};

struct event {
    struct handle handle;
    unsigned flags;
    double recorded_ms;
};

static bool is_default(const struct stream *stream)
{
    return (uintptr_t)stream <= LAST_DEFAULT_STREAM;
}

/* A created stream carries its context; a default one uses the thread's. */
CUresult check_stream(const struct stream *stream)
{
    TRY(check_device(0));
    return is_default(stream) ? need_context() : handle_check(stream, STREAM);
}
EXPORT_PTSZ(cuStreamQuery, check_stream);
EXPORT_PTSZ(cuStreamSynchronize, check_stream);

static CUresult stream_create(struct stream **stream, unsigned flags)
{
    ENTER();
    struct context *context;
    TRY(current_context(&context));
    *stream = handle_create(STREAM, sizeof **stream, context);
    (*stream)->flags = flags;
    return CUDA_SUCCESS;
}
EXPORT(cuStreamCreate, stream_create);
EXPORT(cuStreamCreateWithPriority, stream_create);

static CUresult stream_destroy(struct stream *stream)
{
    ENTER();
    if (is_default(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(check_stream(stream));
    stream->handle.destroyed = true;
    return CUDA_SUCCESS;
}
EXPORT(cuStreamDestroy_v2, stream_destroy);

static CUresult stream_get_context(struct stream *stream, struct context **context)
{
    TRY(check_stream(stream));
    if (is_default(stream))
        return current_context(context);
    *context = stream->handle.context;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamGetCtx, stream_get_context);

static CUresult stream_get_flags(struct stream *stream, unsigned *flags)
{
    TRY(check_stream(stream));
    *flags = is_default(stream) ? 0 : stream->flags;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamGetFlags, stream_get_flags);

static CUresult stream_is_capturing(struct stream *stream, int *status)
{
    *status = 0;
    return check_stream(stream);
}
EXPORT_PTSZ(cuStreamIsCapturing, stream_is_capturing);

static CUresult stream_add_callback(struct stream *stream,
                                    void (*callback)(void *, CUresult, void *),
                                    void *data, unsigned flags)
{
    TRY(check_stream(stream));
    callback(stream, CUDA_SUCCESS, data);
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamAddCallback, stream_add_callback);

static CUresult launch_host_function(struct stream *stream,
                                     void (*function)(void *), void *data)
{
    TRY(check_stream(stream));
    function(data);
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuLaunchHostFunc, launch_host_function);

static CUresult check_event(const struct event *event)
{
    TRY(check_device(0));
    return handle_check(event, EVENT);
}
EXPORT(cuEventQuery, check_event);
EXPORT(cuEventSynchronize, check_event);

static CUresult stream_wait_event(struct stream *stream, struct event *event,
                                  unsigned flags)
{
    TRY(check_stream(stream));
    return check_event(event);
}
EXPORT_PTSZ(cuStreamWaitEvent, stream_wait_event);

static CUresult event_create(struct event **event, unsigned flags)
{
    ENTER();
    struct context *context;
    TRY(current_context(&context));
    *event = handle_create(EVENT, sizeof **event, context);
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}
EXPORT(cuEventCreate, event_create);

static CUresult event_destroy(struct event *event)
{
    ENTER();
    TRY(check_event(event));
    event->handle.destroyed = true;
    return CUDA_SUCCESS;
}
EXPORT(cuEventDestroy_v2, event_destroy);

static CUresult event_record(struct event *event, struct stream *stream)
{
    struct context *context;
    TRY(check_event(event));
    TRY(stream_get_context(stream, &context));
    if (context != event->handle.context)
        return CUDA_ERROR_INVALID_HANDLE;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->recorded_ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuEventRecord, event_record);
EXPORT_PTSZ(cuEventRecordWithFlags, event_record);

static CUresult event_elapsed(float *ms, struct event *start, struct event *end)
{
    TRY(check_event(start));
    TRY(check_event(end));
    if (!start->recorded_ms || !end->recorded_ms ||
        (start->flags | end->flags) & EVENT_DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    *ms = end->recorded_ms - start->recorded_ms;
    return CUDA_SUCCESS;
}
EXPORT(cuEventElapsedTime, event_elapsed);
EXPORT(cuEventElapsedTime_v2, event_elapsed);
