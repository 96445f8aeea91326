/* `mpiexec -n 2 scenes SCENE`: what a developer's program does, rightly or not.
 * Tests find a line by the word in its comment. Rank 0 sends, and rank 1 checks what arrives. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuCtxSynchronize(void), cuMemFree_v2(void *), cuMemFreeAsync_ptsz(void *, void *);
int cuMemAlloc_v2(char **, size_t), cuMemAllocAsync_ptsz(char **, size_t, void *);
int cuMemAllocHost_v2(char **, size_t), cuMemFreeHost(void *);
int cuMemAllocPitch_v2(char **, size_t *, size_t, size_t, unsigned);
int cuMemcpyHtoD_v2(void *, const void *, size_t), cuMemcpyDtoH_v2(void *, const void *, size_t);

enum { SMALL = 4096, LARGE = 2 << 20, THREADS = 4 };
#define WORLD MPI_COMM_WORLD
#define MUST(condition) ((condition) ? (void)0 : (printf("not so: " #condition "\n"), exit(5)))
/* A macro, so that the line which passes the buffer is the caller's. */
#define MOVE(buffer, size, tag) \
    (rank ? MPI_Recv(buffer, size, MPI_BYTE, 0, tag, WORLD, MPI_STATUS_IGNORE) \
          : MPI_Send(buffer, size, MPI_BYTE, 1, tag, WORLD))

static int rank;
static void *context;
static char host[LARGE];

static char *missed(size_t size)
{
    char *buffer;
    MUST(!cuMemAllocAsync_ptsz(&buffer, size, NULL)); /* allocation */
    cuCtxSynchronize();
    return buffer;
}

static char *hooked(size_t size)
{
    char *buffer;
    MUST(!cuMemAlloc_v2(&buffer, size));
    return buffer;
}

static void move_and_check(char *buffer, size_t size, int on_gpu, int tag)
{
    char *copy = memset(malloc(size), rank ? 0 : 7 + tag, size);
    MUST(on_gpu ? !cuMemcpyHtoD_v2(buffer, copy, size) : !!memcpy(buffer, copy, size));
    MOVE(buffer, size, tag); /* checked */
    MUST(on_gpu ? !cuMemcpyDtoH_v2(copy, buffer, size) : !!memcpy(copy, buffer, size));
    MUST(copy[0] == 7 + tag && copy[size - 1] == 7 + tag);
    free(copy);
}

static void *churn(void *number)
{
    cuCtxSetCurrent(context);
    for (int i = 0; i < 50; i++) {
        char *buffer = missed(SMALL);
        move_and_check(buffer, SMALL, 1, (long)number);
        cuMemFreeAsync_ptsz(buffer, NULL);
    }
    return NULL;
}

static void *send_without_context(void *buffer)
{
    MOVE(buffer, SMALL, 0); /* contextless */
    return NULL;
}

/* One address is in turn each kind of memory, with releases that UCX sees and that it does not. */
static void reuse(size_t size)
{
    char *first = hooked(size), *again;
    move_and_check(first, size, 1, 0);
    cuMemFree_v2(first);
    MUST((again = missed(size)) == first);
    move_and_check(again, size, 1, 1);
    cuMemFreeAsync_ptsz(again, NULL);
    MUST(!cuMemAllocHost_v2(&again, size) && again == first);
    move_and_check(again, size, 0, 2);
    cuMemFreeHost(again);
    MUST((again = hooked(size)) == first);
    move_and_check(again, size, 1, 3);
    cuMemFreeAsync_ptsz(again, NULL);
    MUST(mmap(first, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == first);
    move_and_check(first, size, 0, 4); /* stale */
    munmap(first, size);
}

static void on_gpu(const char *scene)
{
    pthread_t threads[THREADS];
    char *buffer;
    size_t pitch;
    MPI_Request request;
    int status;

    if (!strcmp(scene, "healthy")) {
        move_and_check(hooked(SMALL), SMALL, 1, 0);
        move_and_check(hooked(LARGE), LARGE, 1, 0);
    } else if (!strcmp(scene, "missed")) {
        move_and_check(missed(SMALL), SMALL, 1, 0); /* missed */
    } else if (!strcmp(scene, "several")) {
        buffer = missed(2 * SMALL);
        for (int i = 0; i < 20000; i++) {
            MOVE(buffer, 8, 0); /* often */
        }
        MOVE(buffer + SMALL, SMALL, 0); /* beside */
        cuMemFreeAsync_ptsz(buffer, NULL);
        MUST(missed(SMALL) == buffer);
        MOVE(buffer, SMALL, 0); /* afresh */
        MUST(!cuMemAllocPitch_v2(&buffer, &pitch, 16, 4096, 4));
        MOVE(buffer + 4095 * pitch, 16, 0); /* pitched */
    } else if (!strcmp(scene, "reuse")) {
        reuse(SMALL);
        reuse(LARGE);
    } else if (!strcmp(scene, "threads")) {
        for (long i = 0; i < THREADS; i++) {
            pthread_create(&threads[i], NULL, churn, (void *)i);
        }
        for (int i = 0; i < 20; i++) {
            if (!fork()) {
                /* No more than this: UCX's own munmap hook can wait for ever in a child. */
                _exit(execlp("true", "true", NULL));
            }
            MUST(wait(&status) > 0 && !status);
        }
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
        }
    } else if (!strcmp(scene, "no-context")) {
        pthread_create(threads, NULL, send_without_context, hooked(SMALL));
        pthread_join(*threads, NULL);
    } else if (!strcmp(scene, "gpu-freed")) {
        cuMemFree_v2(buffer = hooked(SMALL));
        MOVE(rank ? host : buffer, SMALL, 0); /* gpu-freed */
    } else if (!strcmp(scene, "gpu-overrun")) {
        MOVE(rank ? host : hooked(SMALL), 2 * SMALL, 0); /* gpu-overrun */
    } else if (!strcmp(scene, "freed-large") || !strcmp(scene, "freed-small")) {
        int size = strstr(scene, "large") ? LARGE : 64;
        buffer = hooked(size);
        if (rank) {
            MPI_Irecv(buffer, size, MPI_BYTE, 0, 0, WORLD, &request);
            cuMemFree_v2(buffer);
        }
        MPI_Barrier(WORLD);
        rank ? MPI_Wait(&request, MPI_STATUS_IGNORE) : MOVE(buffer, size, 0); /* freed */
    } else if (!strcmp(scene, "roomy-then-missed")) {
        MOVE(hooked(256), rank ? SMALL : 8, 0);
        move_and_check(missed(SMALL), SMALL, 1, 0);
    } else if (!strcmp(scene, "iallreduce")) {
        MPI_Iallreduce(hooked(SMALL), hooked(SMALL), SMALL / 4, MPI_INT, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (!strcmp(scene, "touch")) {
        *(volatile char *)hooked(SMALL) = 1; /* touch */
    }
}

static void on_host(const char *scene)
{
    static const char constant[SMALL] = {1};
    char *pages = mmap(NULL, 2 * LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    mprotect(pages + LARGE / 2, LARGE, PROT_NONE);
    if (!strcmp(scene, "host-const")) {
        MOVE(rank ? (char *)constant : host, SMALL, 0); /* host-const */
    } else if (!strcmp(scene, "host-overrun")) {
        MOVE(rank ? host : pages, LARGE, 0); /* host-overrun */
    } else if (!strcmp(scene, "host-freed")) {
        MOVE(pages, SMALL, 0);
        mprotect(pages, SMALL, PROT_NONE);
        MOVE(rank ? host : pages, SMALL, 0); /* host-freed */
    } else if (!strcmp(scene, "host-roomy")) {
        MOVE(pages, rank ? LARGE : 8, 0);
    } else if (!strcmp(scene, "host-deadlock")) {
        MPI_Send(host, LARGE / 2, MPI_BYTE, !rank, 0, WORLD); /* host-deadlock */
        MPI_Recv(pages, LARGE / 2, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(scene, "host-late-deadlock")) {
        MPI_Bcast(host, LARGE, MPI_BYTE, 0, WORLD);
        MOVE(host, rank ? LARGE : 8, 0);
        MPI_Send(host, LARGE / 2, MPI_BYTE, !rank, 0, WORLD);
    } else if (!strcmp(scene, "host-stall")) {
        rank ? (void)MOVE(host, 8, 0) : (void)(sleep(99), sleep(99)); /* host-stall */
    } else if (!strcmp(scene, "host-death-test")) {
        int status;
        if (!fork()) {
            close(STDERR_FILENO);
            abort();
        }
        MUST(wait(&status) > 0 && WIFSIGNALED(status));
    } else if (!strcmp(scene, "host-small-signal-stack")) {
        /* The pages below the stack cannot be written, so an overrun turns this into SIGSEGV. */
        stack_t small = {.ss_sp = pages + LARGE / 2 + LARGE, .ss_size = 8192};
        MUST(!sigaltstack(&small, NULL));
        abort(); /* host-small-signal-stack */
    }
}

int main(int argc, char **argv)
{
    int level;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MOVE(host, 65536, 0);
    if (!strncmp(argv[1], "host-", 5)) {
        on_host(argv[1]);
    } else {
        MUST(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
        on_gpu(argv[1]);
    }
    printf("rank %d is done\n", rank);
    return MPI_Finalize();
}
