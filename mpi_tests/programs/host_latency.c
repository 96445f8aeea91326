/* host_latency ROUND_TRIPS ROUNDS PAGES: 8-byte host messages between two ranks that have used
 * the GPU, from each of so many pages in turn. Prints the best round's half round trip in ns, and
 * by how many kB rank 0 grew after the first round. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { PAGE = 4096 };

static int call(const char *name, void *first, long second, long third)
{
    int (*function)(void *, long, long) = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);

    return function(first, second, third);
}

static long peak_kb(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

int main(int argc, char **argv)
{
    long trips = atol(argv[1]), rounds = atol(argv[2]), pages = atol(argv[3]), early = 0;
    char *memory = memset(malloc(pages * PAGE), 1, pages * PAGE);
    double best = 1e9;
    void *context, *device;
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Sendrecv(memory, 8, MPI_BYTE, !rank, 0, memory + 8, 8, MPI_BYTE, !rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    if (call("cuInit", 0, 0, 0) || call("cuDevicePrimaryCtxRetain", &context, 0, 0) ||
        call("cuCtxSetCurrent", context, 0, 0) || call("cuMemAlloc_v2", &device, PAGE, 0) ||
        call("cuMemsetD8_v2", device, 0, PAGE) || call("cuCtxSynchronize", 0, 0, 0)) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (long round = 0; round < rounds; round++) {
        double start = MPI_Wtime(), spent;
        for (long i = 0; i < 2 * trips; i++) {
            char *message = memory + i / 2 % pages * PAGE;
            if (i % 2 == rank) {
                MPI_Send(message, 8, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
            } else {
                MPI_Recv(message, 8, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
        }
        spent = MPI_Wtime() - start;
        best = spent < best ? spent : best;
        early = round ? early : peak_kb();
    }
    if (!rank) {
        printf("%.1f %ld\n", best / trips / 2 * 1e9, peak_kb() - early);
    }
    return MPI_Finalize();
}
