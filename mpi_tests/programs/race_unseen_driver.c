/* A race in a program that finds all of the driver's functions where `watch` cannot step in. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAlloc_v2(void **, size_t), cuMemsetD32Async(void *, unsigned, size_t, void *);

enum { COUNT = 256 };
#define CALL(name, ...) \
    (((__typeof__(name) *)dlsym(RTLD_DEFAULT, #name))(__VA_ARGS__) ? exit(5) : (void)0)

int main(int argc, char **argv)
{
    void *context, *buffer;
    int rank, inbox[COUNT];

    dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CALL(cuMemAlloc_v2, &buffer, sizeof inbox);
    CALL(cuMemsetD32Async, buffer, 1, COUNT, NULL);
    MPI_Sendrecv(buffer, COUNT, MPI_INT, 1 - rank, 0, inbox, COUNT, MPI_INT, 1 - rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
