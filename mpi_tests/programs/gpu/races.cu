// Racy and correct uses of CUDA with MPI: `mpiexec -n 2 races ROUNDS CASE...`.
// Build it with races_racy.cu and races_correct.cu. It exits with 1 if a correct case goes wrong.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "races.cuh"

int rank, peer, value;
int *outbox, *inbox, *source, *scratch, *field, *pinned;
cudaStream_t stream, other, blocking;
cudaEvent_t event, other_event;
MPI_Datatype even_runs;
bool resets_device;

struct Case {
    void (*round)();
    bool is_correct;
};

static const char *failure;

static std::map<std::string, Case> &cases() {
    static std::map<std::string, Case> by_name;
    return by_name;
}

Registration::Registration(const char *name, void (*round)(), bool is_correct) {
    std::string hyphenated = name;
    std::replace(hyphenated.begin(), hyphenated.end(), '_', '-');
    cases()[hyphenated] = {round, is_correct};
}

void expect(bool condition, const char *what) {
    if (!condition && !failure) failure = what;
}

void expect_filled(const int *buffer, int number, int count) {
    std::vector<int> found(count);
    cudaDeviceSynchronize();
    cudaMemcpy(found.data(), buffer, count * sizeof(int), cudaMemcpyDefault);
    expect(std::count(found.begin(), found.end(), number) == count, "wrong data");
}

void receive_value() {
    MPI_Recv(inbox, COUNT, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    expect_filled(inbox, value);
}

void send_value() { MPI_Send(source, COUNT, MPI_INT, peer, 0, WORLD); }

cudaGraphExec_t make_filling_graph() {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphDestroy(graph);
    return executable;
}

static void stop_on_cuda_error(const char *name) {
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess || error == cudaErrorNotReady) return;
    fprintf(stderr, "%s: %s\n", name, cudaGetErrorName(error));
    exit(1);
}

static void create_resources() {
    for (int **buffer : {&outbox, &inbox, &source, &scratch}) cudaMalloc(buffer, BYTES);
    cudaMalloc(&field, 3 * BYTES);
    cudaHostAlloc(&pinned, BYTES, cudaHostAllocMapped);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaStreamCreate(&blocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaEventCreate(&other_event);
    stop_on_cuda_error("start-up");
}

static void start_round() {
    value++;
    for (int *buffer : {outbox, inbox, scratch}) fill<<<BLOCKS, THREADS>>>(buffer, STALE);
    fill<<<3 * BLOCKS, THREADS>>>(field, STALE);
    fill<<<BLOCKS, THREADS>>>(source, value);
    std::fill_n(pinned, COUNT, STALE);
    cudaDeviceSynchronize();
    MPI_Barrier(WORLD);
}

// Return whether the program still counts as having worked.
static bool run_case(const char *name, int rounds) {
    Case chosen = cases().at(name);
    failure = nullptr;
    for (int round = 0; round < rounds; round++) {
        start_round();
        chosen.round();
        cudaDeviceSynchronize();
        stop_on_cuda_error(name);
    }
    if (failure) fprintf(stderr, "%s: rank %d: %s\n", name, rank, failure);
    return !failure || !chosen.is_correct;
}

int main(int argc, char **argv) {
    auto is_known = [](const char *name) { return cases().count(name) > 0; };
    if (argc < 3 || atoi(argv[1]) < 1 || !std::all_of(argv + 2, argv + argc, is_known)) {
        fprintf(stderr, "usage: races ROUNDS CASE...\n");
        for (auto &entry : cases()) fprintf(stderr, "  %s\n", entry.first.c_str());
        return 2;
    }
    create_resources();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    MPI_Type_vector(BLOCKS / 2, THREADS, 2 * THREADS, MPI_INT, &even_runs);
    MPI_Type_commit(&even_runs);

    bool has_worked = true;
    for (int index = 2; index < argc; index++) has_worked &= run_case(argv[index], atoi(argv[1]));

    MPI_Type_free(&even_runs);
    MPI_Barrier(WORLD);
    if (resets_device) cudaDeviceReset();
    MPI_Finalize();
    return !has_worked;
}
