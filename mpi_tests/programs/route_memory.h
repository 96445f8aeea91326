/* The buffers of the programs that the ledger is tested on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned), cuDeviceGetCount(int *), cuDevicePrimaryCtxRetain(void **, int);
int cuCtxSetCurrent(void *), cuCtxSynchronize(void);
int cuMemAlloc_v2(char **, size_t), cuMemAllocAsync(char **, size_t, void *);

#define MUST(condition) ((condition) ? (void)0 : (printf("not so: " #condition "\n"), exit(5)))

static void *gpu_context;

/* Ranks take the cards that they can see in turn. */
static void open_gpu(int rank)
{
    int count;
    MUST(!cuInit(0) && !cuDeviceGetCount(&count));
    MUST(!cuDevicePrimaryCtxRetain(&gpu_context, rank % count) && !cuCtxSetCurrent(gpu_context));
}

/* `memory` is "host" or "pool". Any other word gives plain GPU memory. */
static char *allocate(const char *memory, size_t size)
{
    char *buffer;
    if (!strcmp(memory, "host")) {
        return memset(malloc(size), 1, size);
    }
    MUST(!(strcmp(memory, "pool") ? cuMemAlloc_v2(&buffer, size)
                                  : cuMemAllocAsync(&buffer, size, NULL)));
    MUST(!cuCtxSynchronize());
    return buffer;
}
