// What the cases in races_racy.cu and races_correct.cu have in common.
#pragma once
#include <mpi.h>

constexpr int THREADS = 256, BLOCKS = 16, COUNT = THREADS * BLOCKS;
constexpr size_t BYTES = COUNT * sizeof(int);
// Every buffer but `source` holds this when a round starts.
constexpr int STALE = -1;
#define WORLD MPI_COMM_WORLD

extern int rank, peer;
// The number that this round delivers. No two rounds have the same.
extern int value;
// These are device allocations of COUNT numbers. `source` holds `value` when a round starts.
extern int *outbox, *inbox, *source, *scratch;
// One device allocation of three rows of COUNT numbers: one is sent, one kept and one received.
extern int *field;
// COUNT numbers of pinned host memory, which kernels can reach too.
extern int *pinned;
// Only `blocking` is ordered with the legacy stream.
extern cudaStream_t stream, other, blocking;
extern cudaEvent_t event, other_event;
// It selects the even ones of the BLOCKS runs of THREADS numbers.
extern MPI_Datatype even_runs;
extern bool resets_device;

// Each thread of the next three kernels handles one number.
static __global__ void fill(int *to, int number) {
    to[blockIdx.x * THREADS + threadIdx.x] = number;
}

static __global__ void copy(int *to, const int *from) {
    int index = blockIdx.x * THREADS + threadIdx.x;
    to[index] = from[index];
}

static __global__ void fill_row(int *base, int row, int number) {
    base[row * COUNT + blockIdx.x * THREADS + threadIdx.x] = number;
}

// Record a failure unless the condition holds. Only a correct case fails the program.
void expect(bool condition, const char *what);
// Wait for the GPU, and expect the number throughout a host or device buffer.
void expect_filled(const int *buffer, int number, int count = COUNT);
// These two are the blameless side of a case, and move COUNT copies of `value`.
void receive_value();
void send_value();
// Return a graph that fills `outbox` with `value`.
cudaGraphExec_t make_filling_graph();

struct Registration {
    Registration(const char *name, void (*round)(), bool is_correct);
};

// scripts/check-races reads these macros' arguments, and the comments "work" and "transfer".
#define CASE(name, is_correct)                                                                     \
    static void name();                                                                            \
    static Registration name##_registration(#name, name, is_correct);                              \
    static void name()
// `kinds` has the kinds of race that would be a right answer.
#define RACY(name, kinds) CASE(name, false)
// The note "alone" keeps a case out of shared processes, and "unknown" allows exit status 3.
#define CORRECT(name, ...) CASE(name, true)
