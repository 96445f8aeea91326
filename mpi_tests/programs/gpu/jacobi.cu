// A 2-D Jacobi solver that overlaps its halo exchange: `mpiexec -n 2 jacobi WIDTH STEPS`.
// Each rank has WIDTH rows. With 0 steps it runs for 1.5 s. It prints steps, time and a checksum.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

constexpr int THREADS = 128, STEPS_PER_BATCH = 10;
constexpr double SECONDS = 1.5;

static __global__ void initialize(float *grid, int width, int rank) {
    int column = blockIdx.x * THREADS + threadIdx.x, row = blockIdx.y;
    if (column < width) grid[(size_t)row * width + column] = (column * 7 + row * 13 + rank) % 101;
}

static __global__ void relax(float *next, const float *grid, int width, int first, int stride) {
    int column = blockIdx.x * THREADS + threadIdx.x;
    if (column < 1 || column >= width - 1) return;
    size_t at = (size_t)(first + blockIdx.y * stride) * width + column;
    next[at] = 0.25f * (grid[at - 1] + grid[at + 1] + grid[at - width] + grid[at + width]);
}

// Rows 0 and width + 1 are halos, and the ranks form a ring.
static void step(float *next, float *grid, int width, int peer, cudaStream_t stream) {
    MPI_Request requests[4];
    unsigned blocks = (width + THREADS - 1) / THREADS;
    auto row = [=](size_t number) { return grid + number * width; };
    relax<<<dim3(blocks, width - 2), THREADS, 0, stream>>>(next, grid, width, 2, 1);
    MPI_Irecv(row(0), width, MPI_FLOAT, peer, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(row(width + 1), width, MPI_FLOAT, peer, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(row(width), width, MPI_FLOAT, peer, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(row(1), width, MPI_FLOAT, peer, 1, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    relax<<<dim3(blocks, 2), THREADS, 0, stream>>>(next, grid, width, 1, width - 1);
    cudaStreamSynchronize(stream);
}

int main(int argc, char **argv) {
    if (argc != 3 || atoi(argv[1]) < 3) return fprintf(stderr, "usage: jacobi WIDTH STEPS\n"), 2;
    int width = atoi(argv[1]), wanted = atoi(argv[2]), rank, steps = 0;
    float *grid, *next;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (float **array : {&grid, &next}) {
        cudaMalloc(array, sizeof(float) * width * (width + 2));
        initialize<<<dim3((width + THREADS - 1) / THREADS, width + 2), THREADS>>>(*array, width,
                                                                                  rank);
    }
    cudaDeviceSynchronize();

    // These two steps are not timed, because MPI sets itself up for each array in them.
    step(next, grid, width, 1 - rank, stream);
    step(grid, next, width, 1 - rank, stream);
    double start = MPI_Wtime();
    for (int goes_on = 1; goes_on;) {
        for (int index = 0; index < STEPS_PER_BATCH; index++, steps++) {
            step(next, grid, width, 1 - rank, stream);
            std::swap(grid, next);
        }
        goes_on = wanted ? steps < wanted : MPI_Wtime() - start < SECONDS;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    double seconds = MPI_Wtime() - start;

    std::vector<float> edge(width);
    cudaMemcpy(edge.data(), grid + width, sizeof(float) * width, cudaMemcpyDeviceToHost);
    cudaError_t error = cudaGetLastError();
    double checksum = std::accumulate(edge.begin(), edge.end(), 0.0);
    if (error) fprintf(stderr, "%s\n", cudaGetErrorName(error));
    else if (!rank) printf("loop: %d %f %.17g\n", steps, seconds, checksum);
    MPI_Finalize();
    return error != cudaSuccess;
}
