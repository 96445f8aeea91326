/* For each way to reach the driver's functions, a send with a race and one without. */
#include <dlfcn.h>

#include "race_cases.h"

enum { LEGACY_DEFAULT = 1, PER_THREAD_DEFAULT = 2 };
typedef int wait_function(void *);

static void *find_by_dlsym(const char *name)
{
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
}

/* This is how NVIDIA's runtime comes by every function. */
static void *find_by_driver(const char *name, uint64_t flags)
{
    int (*find)(const char *, void **, int, uint64_t, int *) = find_by_dlsym("cuGetProcAddress_v2");
    void *function;

    CHECK(!find("cuGetProcAddress", (void **)&find, 12000, 0, NULL));
    CHECK(!find(name, &function, 12000, flags, NULL));
    return function;
}

static void send_after(launch_function *launch, wait_function *synchronise, void *on)
{
    FILL_WITH(launch, other, 0, 1, COUNT, on);
    CHECK(!synchronise(on));
    MPI_Sendrecv(other, COUNT, MPI_INT, peer, 0, WITH_PEER(inbox), MPI_STATUS_IGNORE);
    CHECK(inbox[0] == value);
    receive_on_host();
}

static void use_dlsym(void)
{
    launch_function *launch = find_by_dlsym("cuLaunchKernel");

    send_after(launch, find_by_dlsym("cuStreamSynchronize"), stream);
    FILL_WITH(launch, buffer, 0, 1, COUNT, stream); /* work */
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

static void use_get_proc_address(void)
{
    launch_function *launch = find_by_driver("cuLaunchKernel", LEGACY_DEFAULT);

    send_after(launch, find_by_driver("cuStreamSynchronize", LEGACY_DEFAULT), NULL);
    FILL_WITH(launch, buffer, 0, 1, COUNT, NULL); /* work */
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

static void use_the_per_thread_stream(void)
{
    wait_function *synchronise = find_by_driver("cuStreamSynchronize", PER_THREAD_DEFAULT);

    send_after(cuLaunchKernel_ptsz, synchronise, NULL);
    FILL_WITH(cuLaunchKernel_ptsz, buffer, 0, 1, COUNT, NULL); /* work */
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

/* The legacy default stream would wait for a blocking stream, but the per-thread one does not. */
static void wait_for_the_per_thread_stream_alone(void)
{
    wait_function *synchronise = find_by_driver("cuStreamSynchronize", PER_THREAD_DEFAULT);
    void *blocking = create_stream(BLOCKING);

    receive_on_host();
    FILL(buffer, blocking); /* work */
    CHECK(!synchronise(NULL));
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

RUN_CASES(use_dlsym, use_get_proc_address, use_the_per_thread_stream,
          wait_for_the_per_thread_stream_alone)
