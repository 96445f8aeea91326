/* An ordinary CUDA and MPI program: each rank passes a GPU buffer to the next. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int cudaMalloc(void **address, size_t size);
int cudaMemset(void *address, int value, size_t size);
int cudaDeviceSynchronize(void);
int cuMemcpyDtoH_v2(void *host, void *device, size_t size);

#define SIZE (1 << 20)
#define CHECK(call)                                                            \
    if (call) {                                                                \
        fprintf(stderr, "%s failed\n", #call);                                 \
        exit(1);                                                               \
    }

int main(int argc, char **argv)
{
    static char received[SIZE];
    void *outgoing, *incoming;
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(cudaMalloc(&outgoing, SIZE));
    CHECK(cudaMalloc(&incoming, SIZE));
    CHECK(cudaMemset(outgoing, 'a' + rank, SIZE));
    CHECK(cudaDeviceSynchronize());
    MPI_Sendrecv(outgoing, SIZE, MPI_BYTE, (rank + 1) % ranks, 0, incoming, SIZE, MPI_BYTE,
                 MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(cuMemcpyDtoH_v2(received, incoming, SIZE));
    printf("%d:%c%c\n", rank, received[0], received[SIZE - 1]);
    return MPI_Finalize();
}
