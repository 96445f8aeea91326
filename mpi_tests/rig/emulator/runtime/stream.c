/* Streams and events, whose handles are the driver's. */
#include "runtime.h"

PUBLIC int cudaStreamCreateWithFlags(void **stream, unsigned flags)
{
    return WITH_CONTEXT(cuStreamCreate, stream, flags);
}

PUBLIC int cudaStreamCreate(void **stream)
{
    return cudaStreamCreateWithFlags(stream, 0);
}

PUBLIC int cudaStreamDestroy(void *stream)
{
    return WITH_CONTEXT(cuStreamDestroy_v2, stream);
}

PUBLIC int cudaStreamQuery(void *stream)
{
    return WITH_CONTEXT(cuStreamQuery, stream);
}

PUBLIC int cudaStreamSynchronize(void *stream)
{
    return WITH_CONTEXT(cuStreamSynchronize, stream);
}

PUBLIC int cudaStreamIsCapturing(void *stream, int *status)
{
    return WITH_CONTEXT(cuStreamIsCapturing, stream, status);
}

PUBLIC int cudaStreamWaitEvent(void *stream, void *event, unsigned flags)
{
    return WITH_CONTEXT(cuStreamWaitEvent, stream, event, flags);
}

PUBLIC int cudaStreamAddCallback(void *stream, void *callback, void *data, unsigned flags)
{
    return WITH_CONTEXT(cuStreamAddCallback, stream, callback, data, flags);
}

PUBLIC int cudaLaunchHostFunc(void *stream, void *function, void *data)
{
    return WITH_CONTEXT(cuLaunchHostFunc, stream, function, data);
}

PUBLIC int cudaEventCreateWithFlags(void **event, unsigned flags)
{
    return WITH_CONTEXT(cuEventCreate, event, flags);
}

PUBLIC int cudaEventCreate(void **event)
{
    return cudaEventCreateWithFlags(event, 0);
}

PUBLIC int cudaEventDestroy(void *event)
{
    return WITH_CONTEXT(cuEventDestroy_v2, event);
}

PUBLIC int cudaEventRecord(void *event, void *stream)
{
    return WITH_CONTEXT(cuEventRecord, event, stream);
}

PUBLIC int cudaEventQuery(void *event)
{
    return WITH_CONTEXT(cuEventQuery, event);
}

PUBLIC int cudaEventSynchronize(void *event)
{
    return WITH_CONTEXT(cuEventSynchronize, event);
}

PUBLIC int cudaEventElapsedTime(float *ms, void *start, void *end)
{
    return WITH_CONTEXT(cuEventElapsedTime, ms, start, end);
}
