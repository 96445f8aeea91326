/* A correct program that waits for the GPU in a library of its own, which -DLIBRARY builds. */
int wait_in_library(void *stream);

#ifdef LIBRARY
int cuStreamSynchronize(void *);

int wait_in_library(void *stream)
{
    return cuStreamSynchronize(stream);
}
#else
#include "race_cases.h"

static void copy_then_wait_then_send(void)
{
    static int *on_gpu;

    on_gpu = on_gpu ?: allocate_on_gpu(COUNT);
    receive_on_host();
    CHECK(!cuMemcpyAsync(buffer, on_gpu, BYTES, stream) && !wait_in_library(stream));
    MPI_Send(WITH_PEER(buffer));
}

RUN_CASES(copy_then_wait_then_send)
#endif
