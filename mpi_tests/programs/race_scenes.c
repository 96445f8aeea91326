/* `mpiexec -n 2 race_scenes SCENE`: programs whose whole verdict is under test, one to a run. */
#include "race_cases.h"

static void send_early(void)
{
    receive_on_host();
    FILL(buffer, stream); /* work */
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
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
                  {"persistent", send_beside_a_persistent_kernel},
                  {"reduction", reduce},
                  {"vector", send_a_vector},
                  {"overrun", overrun_with_a_vector}},
      *scene = scenes;

    while (strcmp(scene->name, argv[1])) {
        scene++;
    }
    return run_cases(argc, argv, (void (*[])(void)){scene->run, NULL});
}
