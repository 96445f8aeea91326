/* Preloaded into Open MPI processes, it misbehaves in the way that MISBEHAVE names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHOSEN_SIZE = 4096, HOST_MESSAGE_SIZE = 65536, MPI_ERR_OTHER = 16 };

struct worker_parameters {
    unsigned long field_mask;
    int thread_mode;
};

static int asked(const char *how)
{
    const char *wanted = getenv("MISBEHAVE");
    return wanted && !strcmp(wanted, how);
}

static void *real(const char *library, const char *name)
{
    return dlsym(dlopen(library, RTLD_LAZY), name);
}

static void crash(void)
{
    *(volatile int *)8 = 0;
}

static int first_time(void)
{
    return open(getenv("MISBEHAVE_MARK"), O_CREAT | O_EXCL, 0600) >= 0;
}

static void fill_the_gpu(void)
{
    int (*allocate)(void **, size_t) = real("libcuda.so.1", "cuMemAlloc_v2");
    void *address;

    for (size_t size = 1UL << 40; size >= 1 << 20;) {
        size /= allocate(&address, size) ? 2 : 1;
    }
}

static void flood(void)
{
    static char noise[1 << 20];

    memset(noise, 'x', sizeof noise);
    for (int i = 0; i < 200 && write(1 + i % 2, noise, sizeof noise) > 0; i++) {
    }
}

int MPI_Isend(void *buffer, int count, void *type, int peer, int tag, void *comm, void *request)
{
    __typeof__(MPI_Isend) *send = real("libmpi.so.40", "MPI_Isend");

    if (count == HOST_MESSAGE_SIZE && asked("hog")) {
        fill_the_gpu();
    }
    if (count == CHOSEN_SIZE) {
        if (asked("error")) {
            return MPI_ERR_OTHER;
        }
        if (asked("abort")) {
            abort();
        }
        if (asked("null") || (asked("once") && first_time())) {
            crash();
        }
        if (asked("touch-once") && first_time()) {
            (void)*(volatile char *)buffer;
        }
        if (asked("flood")) {
            flood();
        }
        while (asked("hang")) {
            pause();
        }
        count -= asked("drop-last-byte");
    }
    return send(buffer, count, type, peer, tag, comm, request);
}

int MPI_Init(int *count, char ***arguments)
{
    if (asked("abort-at-start")) {
        abort();
    }
    /* As if the other pairs had starved it: the first start hangs. */
    if (asked("slow-start") && !strcmp(getenv("OMPI_COMM_WORLD_RANK"), "0") &&
        first_time()) {
        pause();
    }
    return ((__typeof__(MPI_Init) *)real("libmpi.so.40", "MPI_Init"))(count, arguments);
}

/* A UCX that was built without --enable-mt grants a lower level than it is asked for. */
int ucp_worker_create(void *context, struct worker_parameters *parameters, void *worker)
{
    __typeof__(ucp_worker_create) *create = real("libucp.so.0", "ucp_worker_create");

    if (asked("no-threads")) {
        parameters->thread_mode = 0;
    }
    return create(context, parameters, worker);
}

/* As a site's wrapper might. */
__attribute__((constructor)) static void overrule_the_hook_mode(void)
{
    if (asked("own-hook-mode")) {
        unsetenv("UCX_MEM_CUDA_HOOK_MODE");
    }
}

int MPI_Finalize(void)
{
    if (asked("crash-at-exit")) {
        crash();
    }
    return ((int (*)(void))real("libmpi.so.40", "MPI_Finalize"))();
}
