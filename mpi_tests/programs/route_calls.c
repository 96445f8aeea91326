/* `route_calls MEMORY [one-sided]`: each way to send in MPI. Every line sends ROUNDS messages of
 * each size, unless it is in a loop of its own. Rank 1's messages are longer than rank 0's. */
#include <mpi.h>
#include <pthread.h>

#include "route_memory.h"

enum { ROUNDS = 2, WINDOW = 8, THREADS = 3, EXTRA = 8, ROOM = 2 << 20 };
static const int SIZES[] = {8, 3000, 40000, 600000};
#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, peer, size;
static char *out, *in;

static MPI_Request *expect(int slot)
{
    static MPI_Request requests[WINDOW];
    MPI_Irecv(in + slot * ROOM, ROOM, MPI_BYTE, peer, slot, WORLD, &requests[slot]);
    return &requests[slot];
}

static void send_in_each_mode(void)
{
    MPI_Request *receive = expect(0);
    MPI_Send(out, size, MPI_BYTE, peer, 0, WORLD); /* send */
    MPI_Wait(receive, IGNORE);
    expect(0);
    MPI_Ssend(out, size, MPI_BYTE, peer, 0, WORLD); /* ssend */
    MPI_Wait(receive, IGNORE);
    expect(0);
    MPI_Bsend(out, size, MPI_BYTE, peer, 0, WORLD); /* bsend */
    MPI_Wait(receive, IGNORE);
    MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, ROOM, MPI_BYTE, peer, 0, WORLD, IGNORE); /* sendrecv */
}

static void send_window(void)
{
    MPI_Request sends[WINDOW];
    for (int i = 0; i < WINDOW; i++) {
        MPI_Isend(out, size, MPI_BYTE, peer, i, WORLD, &sends[i]); /* window */
    }
    for (int i = 0; i < WINDOW; i++) {
        MPI_Wait(expect(i), IGNORE);
    }
    MPI_Waitall(WINDOW, sends, MPI_STATUSES_IGNORE);
}

static void send_persistently(void)
{
    MPI_Request send;
    MPI_Send_init(out, size, MPI_BYTE, peer, 0, WORLD, &send);
    for (int i = 0; i < WINDOW; i++) {
        MPI_Request *receive = expect(0);
        MPI_Start(&send); /* persistent */
        MPI_Wait(receive, IGNORE);
        MPI_Wait(&send, IGNORE);
    }
    MPI_Request_free(&send);
}

static void send_datatypes(void)
{
    MPI_Datatype vector, block;
    MPI_Type_vector(4, size / 4, size / 2, MPI_BYTE, &vector);
    MPI_Type_contiguous(size / 4, MPI_BYTE, &block);
    MPI_Type_commit(&vector);
    MPI_Type_commit(&block);
    MPI_Request *receive = expect(0);
    MPI_Send(out, 1, vector, peer, 0, WORLD); /* vector */
    MPI_Wait(receive, IGNORE);
    expect(0);
    MPI_Send(out, 4, block, peer, 0, WORLD); /* contiguous */
    MPI_Wait(receive, IGNORE);
    MPI_Type_free(&vector);
    MPI_Type_free(&block);
}

static void *send_from_thread(void *slot)
{
    cuCtxSetCurrent(gpu_context);
    MPI_Request *receive = expect((long)slot);
    MPI_Send(out, size, MPI_BYTE, peer, (long)slot, WORLD); /* threads */
    MPI_Wait(receive, IGNORE);
    return NULL;
}

static void send_from_threads(void)
{
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) {
        MUST(!pthread_create(&threads[i], NULL, send_from_thread, (void *)i));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void put_and_get(MPI_Win window)
{
    MPI_Win_fence(0, window);
    MPI_Put(out, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window); /* put */
    MPI_Win_fence(0, window);
    MPI_Get(out, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window); /* get */
    MPI_Win_fence(0, window);
}

int main(int argc, char **argv)
{
    int level, is_one_sided = argc > 2;
    MPI_Win window;

    open_gpu(0);
    MPI_Init_thread(NULL, NULL, is_one_sided ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
    MUST(is_one_sided || level == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    out = allocate(argv[1], ROOM);
    in = allocate(argv[1], WINDOW * ROOM);
    MPI_Buffer_attach(malloc(4 * ROOM), 4 * ROOM);
    if (is_one_sided) {
        MPI_Win_create(in, ROOM, 1, MPI_INFO_NULL, WORLD, &window);
    }
    for (size_t i = 0; i < ROUNDS * sizeof SIZES / sizeof *SIZES; i++) {
        size = SIZES[i / ROUNDS] + rank * EXTRA;
        if (is_one_sided) {
            put_and_get(window);
            continue;
        }
        send_in_each_mode();
        send_window();
        send_persistently();
        send_datatypes();
        send_from_threads();
    }
    if (is_one_sided) {
        MPI_Win_free(&window);
    }
    return MPI_Finalize();
}
