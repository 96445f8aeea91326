/* `mpiexec -n 2 race_scenes SCENE`: programs whose whole verdict is under test, one to a run. */
#include "race_cases.h"

static void send_early(void)
{
    receive_on_host();
    FILL(buffer, stream); /* work */
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

/* The other stream always has work, so the send has long been checked only rarely. The kernel may
 * not be held back by then, so the one before it is slow in that pass. */
static void miss_one_wait_among_hundreds(void)
{
    enum { PASSES = 250 };
    void *busy = create_stream(NON_BLOCKING);

    for (int pass = 1; pass <= PASSES; pass++) {
        int is_missed = pass == PASSES;
        value++;
        receive_on_host();
        FILL(other, busy);
        LAUNCH(cuLaunchKernel, linger, 1, stream, &(int){is_missed ? 50000 : 0});
        FILL(buffer, stream);
        CHECK(is_missed || !cuStreamSynchronize(stream));
        MPI_Send(WITH_PEER(buffer)); /* rarely early */
        wait_for(&partner);
        CHECK(!cuCtxSynchronize());
    }
}

static void send_beside_a_persistent_kernel(void)
{
    int *flag = allocate_pinned(1);

    LAUNCH(cuLaunchKernel, spin, 1, stream, &buffer, &flag);
    for (int i = 0; i < 20; i++) {
        receive_on_host();
        MPI_Send(WITH_PEER(buffer)); /* beside the kernel */
        wait_for(&partner);
    }
    *flag = 1;
}

static void keep_too_many_requests_open(void)
{
    enum { REQUESTS = 4097 };
    static MPI_Request requests[REQUESTS];
    static int is_done;

    if (!is_done) {
        int *elements = allocate_on_gpu(REQUESTS);
        for (int i = 0; i < REQUESTS; i++) {
            MPI_Irecv(elements + i, 1, MPI_INT, peer, 0, WORLD, &requests[i]); /* one too many */
        }
        for (int i = 0; i < REQUESTS; i++) {
            MPI_Send(outbox, 0, MPI_INT, peer, 0, WORLD);
        }
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
        is_done = 1;
    }
}

static void reduce(void)
{
    MPI_Allreduce(buffer, other, COUNT, MPI_INT, MPI_SUM, WORLD);
}

static MPI_Datatype make_every_other(int count)
{
    MPI_Datatype type;

    MPI_Type_vector(count, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void send_a_vector(void)
{
    receive_on_host();
    MPI_Send(pair, 1, make_every_other(COUNT), peer, 0, WORLD);
}

/* The elements would fit in the buffer, but not with the gaps between them. */
static void overrun_with_a_vector(void)
{
    receive_on_host();
    MPI_Send(buffer, 1, make_every_other(COUNT), peer, 0, WORLD); /* overrun */
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {{"early", send_early},
                  {"rare", miss_one_wait_among_hundreds},
                  {"persistent", send_beside_a_persistent_kernel},
                  {"requests", keep_too_many_requests_open},
                  {"reduction", reduce},
                  {"vector", send_a_vector},
                  {"overrun", overrun_with_a_vector}},
      *scene = scenes;

    while (strcmp(scene->name, argv[1])) {
        scene++;
    }
    return run_cases(argc, argv, (void (*[])(void)){scene->run, NULL});
}
