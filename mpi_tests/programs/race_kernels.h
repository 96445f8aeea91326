/* Kernels, memory and streams on the emulated driver, for the programs that test the race check.
 *
 * The two lines of a race end in comments. One is `work`, and the other gives the kind and says
 * whether it is proved or only likely. Both ranks have the race unless the comment names one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../rig/emulator/kernel.h"

typedef int launch_function(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                            unsigned, void *, void **, void **);
launch_function cuLaunchKernel, cuLaunchKernel_ptsz;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuDevicePrimaryCtxRelease_v2(int);
int cuModuleLoadData(void **, const void *), cuModuleGetFunction(void **, void *, const char *);
int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *);
int cuMemAllocHost_v2(void **, size_t), cuMemAllocManaged(void **, size_t, unsigned);
int cuStreamCreate(void **, unsigned), cuStreamQuery(void *), cuCtxSynchronize(void);
int cuStreamSynchronize(void *);
int cuEventCreate(void **, unsigned), cuEventRecord(void *, void *), cuEventQuery(void *);
int cuEventSynchronize(void *), cuStreamWaitEvent(void *, void *, unsigned);
int cuMemcpy(void *, const void *, size_t), cuMemcpyAsync(void *, const void *, size_t, void *);
int cuMemsetD32Async(void *, unsigned, size_t, void *);
int cuLaunchHostFunc(void *, void (*)(void *), void *);
int cuStreamWriteValue32_v2(void *, volatile int *, unsigned, unsigned);
int cuStreamBeginCapture_v2(void *, int), cuStreamEndCapture(void *, void **);
int cuGraphInstantiateWithFlags(void **, void *, unsigned long long), cuGraphLaunch(void *, void *);

/* A busy machine may spoil one round of a case, so each has several. */
enum { COUNT = 256, BYTES = COUNT * sizeof(int), ROUNDS = 4 };
enum { BLOCKING, NON_BLOCKING };
#define CHECK(condition) \
    ((condition) ? (void)0 : (printf("line %d: not so: %s\n", __LINE__, #condition), exit(5)))

/* These are macros, so that the line which queues the work is the caller's. Each round writes a
 * new value, since only a byte that changes proves a race. */
#define LAUNCH(launch, kernel, threads, stream, ...) \
    CHECK(!launch(kernel, threads, 1, 1, 1, 1, 1, 0, stream, (void *[]){__VA_ARGS__}, NULL))
#define FILL_WITH(launch, base, first, step, count, stream) \
    LAUNCH(launch, fill, count, stream, &(int *){base}, &(int){first}, &(int){step}, &value)
#define FILL_PART(base, first, step, count, stream) \
    FILL_WITH(cuLaunchKernel, base, first, step, count, stream)
#define FILL(buffer, stream) FILL_PART(buffer, 0, 1, COUNT, stream)
#define COPY_IN_KERNEL(target, source, stream) \
    LAUNCH(cuLaunchKernel, copy, COUNT, stream, &(int *){target}, &(int *){source})
#define MEMSET(buffer, stream) CHECK(!cuMemsetD32Async(buffer, value, COUNT, stream))

static void *fill, *copy, *spin, *linger;
static int value;

static void run_fill(void **parameters, size_t threads, void *(*reach)(uintptr_t))
{
    int *base = reach(*(uintptr_t *)parameters[0]);
    int first = *(int *)parameters[1], step = *(int *)parameters[2];

    for (size_t i = 0; i < threads; i++) {
        base[first + i * step] = *(int *)parameters[3];
    }
}

static void run_copy(void **parameters, size_t threads, void *(*reach)(uintptr_t))
{
    int *target = reach(*(uintptr_t *)parameters[0]), *source = reach(*(uintptr_t *)parameters[1]);

    for (size_t i = 0; i < threads; i++) {
        target[i] = source[i];
    }
}

/* This is given a buffer, as a persistent kernel would be, and runs until a flag is set. */
static void run_spin(void **parameters, size_t threads, void *(*reach)(uintptr_t))
{
    for (volatile int *flag = reach(*(uintptr_t *)parameters[1]); !*flag;) {
        usleep(100);
    }
}

static void run_linger(void **parameters, size_t threads, void *(*reach)(uintptr_t))
{
    usleep(*(int *)parameters[0]);
}

static void start_gpu(void)
{
    static const struct emulated_kernel kernels[] = {
        {"fill", run_fill, {8, 4, 4, 4}},
        {"copy", run_copy, {8, 8}},
        {"spin", run_spin, {8, 8}},
        {"linger", run_linger, {4}},
        {NULL},
    };
    static const struct emulated_module image = {EMULATED_MODULE_MAGIC, kernels};
    void *context, *module;

    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    CHECK(!cuModuleLoadData(&module, &image) && !cuModuleGetFunction(&fill, module, "fill"));
    CHECK(!cuModuleGetFunction(&copy, module, "copy"));
    CHECK(!cuModuleGetFunction(&spin, module, "spin"));
    CHECK(!cuModuleGetFunction(&linger, module, "linger"));
}

static int *allocate_on_gpu(size_t count)
{
    void *buffer;

    CHECK(!cuMemAlloc_v2(&buffer, count * sizeof(int)));
    return buffer;
}

static int *allocate_pinned(size_t count)
{
    void *buffer;

    CHECK(!cuMemAllocHost_v2(&buffer, count * sizeof(int)));
    return memset(buffer, 0, count * sizeof(int));
}

static void *create_stream(unsigned flags)
{
    void *stream;

    CHECK(!cuStreamCreate(&stream, flags));
    return stream;
}
