/* Streams: the created ones, each context's legacy stream, and each thread's own. */
#include "work.h"

/* One for each context that the thread has used. */
static __thread struct stream *own_streams;

static bool is_default(const struct stream *stream)
{
    return (uintptr_t)stream <= (uintptr_t)STREAM_PER_THREAD;
}

static struct stream *legacy_stream(struct context *context)
{
    if (handle_check(context->legacy, STREAM))
        context->legacy = handle_create(STREAM, sizeof(struct stream), context);
    return context->legacy;
}

static struct stream *own_stream(struct context *context)
{
    struct stream *stream;
    for (stream = own_streams; stream; stream = stream->next_of_thread)
        if (stream->handle.context == context && !stream->handle.destroyed)
            return stream;
    stream = handle_create(STREAM, sizeof *stream, context);
    stream->next_of_thread = own_streams;
    return own_streams = stream;
}

/* A created stream carries its context; a default one uses the thread's. */
CUresult stream_resolve(struct stream **stream)
{
    if (!is_default(*stream))
        return handle_check(*stream, STREAM);
    struct context *context;
    TRY(current_context(&context));
    *stream = *stream == STREAM_PER_THREAD ? own_stream(context) : legacy_stream(context);
    return CUDA_SUCCESS;
}

bool stream_is_legacy(const struct stream *stream)
{
    return stream == stream->handle.context->legacy;
}

/* Whether work on each of two streams waits for earlier work on the other. */
bool streams_are_ordered(const struct stream *one, const struct stream *other)
{
    return one->handle.context == other->handle.context &&
           stream_is_legacy(one) != stream_is_legacy(other) &&
           !((one->flags | other->flags) & STREAM_NON_BLOCKING);
}

static CUresult create(struct stream **stream, unsigned flags)
{
    ENTER();
    struct context *context;
    TRY(current_context(&context));
    *stream = handle_create(STREAM, sizeof **stream, context);
    (*stream)->flags = flags;
    return CUDA_SUCCESS;
}
EXPORT(cuStreamCreate, create);
EXPORT(cuStreamCreateWithPriority, create);

/* Work that is queued already still runs. */
static CUresult destroy(struct stream *stream)
{
    ENTER();
    if (is_default(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(stream_resolve(&stream));
    stream->handle.destroyed = true;
    return CUDA_SUCCESS;
}
EXPORT(cuStreamDestroy_v2, destroy);

static CUresult get_context(struct stream *stream, struct context **context)
{
    ENTER();
    TRY(stream_resolve(&stream));
    *context = stream->handle.context;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamGetCtx, get_context, (struct stream *stream, struct context **context),
            (stream, context));

static CUresult get_flags(struct stream *stream, unsigned *flags)
{
    ENTER();
    TRY(stream_resolve(&stream));
    *flags = stream->flags;
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamGetFlags, get_flags, (struct stream *stream, unsigned *flags),
            (stream, flags));

static CUresult resolve_for_waiting(struct stream **stream)
{
    TRY(stream_resolve(stream));
    TRY(capture_check_stream(*stream));
    return capture_check_unsafe_call();
}

static CUresult query(struct stream *stream)
{
    ENTER();
    TRY(resolve_for_waiting(&stream));
    return queue_poll(queue_end(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
EXPORT_PTSZ(cuStreamQuery, query, (struct stream *stream), (stream));

static CUresult synchronize(struct stream *stream)
{
    ENTER();
    TRY(resolve_for_waiting(&stream));
    queue_wait(queue_end(stream));
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuStreamSynchronize, synchronize, (struct stream *stream), (stream));
