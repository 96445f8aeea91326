/* Stream capture, and the calls that it forbids.
 *
 * The work of all the streams in a capture is kept as one chain, in order of submission. */
#include <pthread.h>
#include <stdlib.h>

#include "work.h"

enum mode { GLOBAL, THREAD_LOCAL, RELAXED };
enum status { NONE, ACTIVE, INVALIDATED };

/* Streams and events go on pointing to a capture that has ended, so none is freed. */
struct capture {
    struct capture *next;
    struct stream *origin;
    pthread_t thread;
    enum mode mode;
    enum status status;
    struct work *first, **end;
};

/* Those that have not been ended. */
static struct capture *captures;
static __thread enum mode thread_mode;

bool capture_is_active(const struct capture *capture)
{
    return capture && capture->status != NONE && !capture->origin->handle.destroyed;
}

CUresult capture_refuse(struct capture *capture, CUresult error)
{
    capture->status = INVALIDATED;
    return error;
}

CUresult capture_add(struct capture *capture, struct work *work)
{
    if (capture->status == INVALIDATED) {
        free(work);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    work->next = NULL;
    *capture->end = work;
    capture->end = &work->next;
    return CUDA_SUCCESS;
}

/* A stream that waits for a captured event becomes part of the capture. */
CUresult capture_join(struct capture *capture, struct stream *stream)
{
    if (stream_is_legacy(stream))
        return capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (capture_is_active(stream->capture) && stream->capture != capture)
        return capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    stream->capture = capture;
    return CUDA_SUCCESS;
}

/* The capture that a use of the legacy stream would have to wait for. */
static struct capture *capture_ordered_with(const struct stream *stream)
{
    if (stream_is_legacy(stream))
        for (struct capture *capture = captures; capture; capture = capture->next)
            if (capture_is_active(capture) && streams_are_ordered(stream, capture->origin))
                return capture;
    return NULL;
}

/* For a use of a stream that cannot be captured. */
CUresult capture_check_stream(const struct stream *stream)
{
    if (capture_is_active(stream->capture))
        return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    struct capture *ordered = capture_ordered_with(stream);
    return ordered ? capture_refuse(ordered, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult capture_check_context(const struct context *context)
{
    CUresult status = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (capture_is_active(capture) && capture->origin->handle.context == context)
            status = capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return status;
}

static bool restricts_this_thread(const struct capture *capture)
{
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != RELAXED && thread_mode != RELAXED;
    return capture->mode == GLOBAL && thread_mode == GLOBAL;
}

CUresult capture_check_unsafe_call(void)
{
    CUresult status = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (capture_is_active(capture) && restricts_this_thread(capture))
            status = capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return status;
}

static CUresult begin(struct stream *stream, enum mode mode)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (mode > RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream_is_legacy(stream))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (capture_is_active(stream->capture))
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = malloc(sizeof *capture);
    if (!capture)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *capture = (struct capture){captures, stream, pthread_self(), mode, ACTIVE,
                                .end = &capture->first};
    stream->capture = captures = capture;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamBeginCapture_v2, begin, (struct stream *stream, enum mode mode),
            (stream, mode));

static CUresult end(struct stream *stream, struct graph **graph)
{
    ENTER();
    TRY(stream_resolve(&stream));
    struct capture *capture = stream->capture, **link = &captures;
    if (!capture_is_active(capture))
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream)
        return capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != RELAXED && !pthread_equal(capture->thread, pthread_self()))
        return capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    bool valid = capture->status == ACTIVE;
    capture->status = NONE;
    if (graph)
        *graph = valid ? graph_of_work(capture->first) : NULL;
    return valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
EXPORT_PTSZ(cuStreamEndCapture, end, (struct stream *stream, struct graph **graph),
            (stream, graph));

/* Asking about the legacy stream can fail, but it invalidates nothing. */
static CUresult is_capturing(struct stream *stream, enum status *status)
{
    ENTER();
    TRY(stream_resolve(&stream));
    *status = capture_is_active(stream->capture) ? stream->capture->status : NONE;
    return capture_ordered_with(stream) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamIsCapturing, is_capturing, (struct stream *stream, enum status *status),
            (stream, status));

static CUresult exchange_mode(enum mode *mode)
{
    TRY(check_device(0));
    if (!mode || *mode > RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    enum mode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
EXPORT(cuThreadExchangeStreamCaptureMode, exchange_mode);
