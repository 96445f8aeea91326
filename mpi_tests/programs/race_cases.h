/* Runs the cases of a program for two ranks, both of which do the same.
 *
 * The buffers are on the GPU, unless the argument is `pinned` or `managed`. An MPI without CUDA
 * support can read those. */
#include <mpi.h>

#include "race_kernels.h"

#define WORLD MPI_COMM_WORLD
#define WITH_PEER(buffer) buffer, COUNT, MPI_INT, peer, 0, WORLD
#define RUN_CASES(...) \
    int main(int argc, char **argv) \
    { \
        return run_cases(argc, argv, (void (*[])(void)){__VA_ARGS__, NULL}); \
    }

static int rank, peer;
/* Each case has these to itself. `buffer` and `other` have COUNT elements, and `pair` has that many
 * for each rank. A stream's first work is sampled even where the check has used up its time. */
static int *buffer, *other, *pair;
static void *stream;
/* These are for the end of a transfer that a case is not about, in pageable memory. */
static int inbox[2 * COUNT], outbox[2 * COUNT];
static MPI_Request partner = MPI_REQUEST_NULL;

static void receive_on_host(void)
{
    MPI_Irecv(WITH_PEER(inbox), &partner);
}

static void send_from_host(void)
{
    MPI_Isend(WITH_PEER(outbox), &partner);
}

static void wait_for(MPI_Request *request)
{
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

/* Lets the data of both ranks arrive, with no call that says so for the case's own request. */
static void let_data_move(void)
{
    wait_for(&partner);
    MPI_Barrier(WORLD);
}

static int *allocate_in(const char *memory, size_t count)
{
    void *managed;

    if (strcmp(memory, "managed")) {
        return strcmp(memory, "pinned") ? allocate_on_gpu(count) : allocate_pinned(count);
    }
    CHECK(!cuMemAllocManaged(&managed, count * sizeof(int), 1));
    return managed;
}

static int run_cases(int argc, char **argv, void (**cases)(void))
{
    start_gpu();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    for (; *cases; cases++) {
        buffer = allocate_in(argv[1], COUNT);
        other = allocate_in(argv[1], COUNT);
        pair = allocate_in(argv[1], 2 * COUNT);
        stream = create_stream(NON_BLOCKING);
        for (int round = 0; round < ROUNDS; round++) {
            value += 2;
            /* What arrives differs from what the GPU writes. */
            for (int i = 0; i < 2 * COUNT; i++) {
                outbox[i] = value + 1;
            }
            MPI_Barrier(WORLD);
            (*cases)();
            wait_for(&partner);
            CHECK(!cuCtxSynchronize());
        }
    }
    return MPI_Finalize();
}
