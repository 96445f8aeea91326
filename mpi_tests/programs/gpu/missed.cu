/* `mpiexec -n 2 missed CASE [GUARD]`: GPU memory as real programs get it, sent from rank 0 to 1.
 * Given the guard library's path, it calls ucxdiag_notify_buffer first. It needs a real GPU. */
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <mpi.h>
#include <string>
#include <vector>

#define MUST(call) ((call) ? (printf("failed: " #call "\n"), exit(5)) : (void)0)
#define MOVE(buffer, size) \
    (rank ? MPI_Recv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) \
          : MPI_Send(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD))
const size_t SIZE = 1 << 20, EDGE = 258;

__device__ char variable[SIZE];
__global__ void locate(char **address) { *address = variable; }

static void exchange(void *mine, void *theirs, int size, int rank)
{
    MPI_Sendrecv(mine, size, MPI_BYTE, !rank, 0, theirs, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static char *allocate(const std::string &how, int rank)
{
    char *buffer = nullptr;
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
    properties.location.type = cudaMemLocationTypeDevice;

    if (how == "plain") {
        MUST(cudaMalloc(&buffer, SIZE));
    } else if (how == "stream-ordered") {
        MUST(cudaMallocAsync(&buffer, SIZE, 0));
    } else if (how == "exportable-pool") {
        cudaMemPool_t pool;
        properties.handleTypes = cudaMemHandleTypePosixFileDescriptor;
        MUST(cudaMemPoolCreate(&pool, &properties));
        MUST(cudaMallocFromPoolAsync(&buffer, SIZE, pool, 0));
    } else if (how == "graph-node") {
        cudaGraph_t graph;
        cudaGraphNode_t node;
        cudaGraphExec_t ready;
        cudaMemAllocNodeParams parameters = {properties, nullptr, 0, SIZE};
        MUST(cudaGraphCreate(&graph, 0));
        MUST(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &parameters));
        MUST(cudaGraphInstantiate(&ready, graph, 0) || cudaGraphLaunch(ready, 0));
        buffer = (char *)parameters.dptr;
    } else if (how == "grid-top") {
        cudaPitchedPtr grid;
        MUST(cudaMalloc3D(&grid, make_cudaExtent(EDGE * sizeof(double), EDGE, EDGE)));
        buffer = (char *)grid.ptr + grid.pitch * EDGE * EDGE - SIZE;
    } else if (how == "symbol-by-kernel") {
        char **slot;
        MUST(cudaMalloc(&slot, sizeof *slot));
        locate<<<1, 1>>>(slot);
        MUST(cudaMemcpy(&buffer, slot, sizeof buffer, cudaMemcpyDeviceToHost));
    } else if (how == "ipc-import") {
        cudaIpcMemHandle_t mine, theirs;
        MUST(cudaMalloc(&buffer, 2 * SIZE) || cudaIpcGetMemHandle(&mine, buffer));
        exchange(&mine, &theirs, sizeof mine, rank);
        MUST(cudaIpcOpenMemHandle((void **)&buffer, theirs, cudaIpcMemLazyEnablePeerAccess));
    }
    MUST(!buffer || cudaDeviceSynchronize());
    return buffer;
}

int main(int argc, char **argv)
{
    std::vector<char> host(SIZE), other(SIZE);
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    exchange(host.data(), other.data(), 65536, rank);
    MUST(cudaFree(nullptr));
    exchange(host.data(), other.data(), 65536, rank);
    char *buffer = allocate(argv[1], rank);
    if (argc > 2) {
        void *guard = dlopen(argv[2], RTLD_LAZY);
        auto notify = (int (*)(void *, size_t))dlsym(guard, "ucxdiag_notify_buffer");
        MUST(notify(buffer, SIZE));
    }
    for (size_t size : {(size_t)8, (size_t)4096, SIZE}) {
        MUST(cudaMemset(buffer, rank ? 0 : 7, SIZE) || cudaDeviceSynchronize());
        MOVE(buffer, size); // passed
        MUST(cudaMemcpy(host.data(), buffer, size, cudaMemcpyDeviceToHost));
        MUST(host[0] != 7 || host[size - 1] != 7);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
