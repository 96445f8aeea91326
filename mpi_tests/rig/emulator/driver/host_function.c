/* Functions of the program that a stream calls. */
#include "work.h"

typedef void host_function(void *data);
typedef void stream_callback(struct stream *stream, CUresult status, void *data);

struct call {
    struct work work;
    host_function *function;
    stream_callback *callback;
    struct stream *stream; /* as the program named it */
    void *data;
};

static bool run(struct work *work)
{
    const struct call *call = (struct call *)work;
    if (call->function)
        call->function(call->data);
    else
        call->callback(call->stream, CUDA_SUCCESS, call->data);
    return true;
}

static CUresult submit(struct call description)
{
    ENTER();
    struct stream *stream = description.stream;
    TRY(stream_resolve(&stream));
    if (!description.function && !description.callback)
        return CUDA_ERROR_INVALID_VALUE;
    /* Of the two kinds, only a host function can be captured. */
    if (description.callback)
        TRY(capture_check_stream(stream));
    struct call *call = work_create(sizeof *call, run);
    description.work = call->work;
    *call = description;
    call->work.is_program_code = true;
    return queue_submit(stream, &call->work, LATER);
}

static CUresult launch(struct stream *stream, host_function *function, void *data)
{
    return submit((struct call){.function = function, .stream = stream, .data = data});
}
EXPORT_PTSZ(cuLaunchHostFunc, launch,
            (struct stream *stream, host_function *function, void *data),
            (stream, function, data));

static CUresult add_callback(struct stream *stream, stream_callback *callback, void *data)
{
    return submit((struct call){.callback = callback, .stream = stream, .data = data});
}
EXPORT_PTSZ(cuStreamAddCallback, add_callback,
            (struct stream *stream, stream_callback *callback, void *data),
            (stream, callback, data));
