/* Races that could hide among many transfers, or large ones, which are correct. */
#include "race_cases.h"

/* Each face alone is as large as all that the check compares at a time. */
static void pack_the_last_of_six_large_faces_late(void)
{
    enum { FACES = 6, LARGE = 1 << 19 };
    static int *sent[FACES], *received[FACES];
    MPI_Request sends[FACES], receives[FACES];

    for (int i = 0; i < FACES; i++) {
        sent[i] = sent[i] ?: allocate_on_gpu(LARGE);
        received[i] = received[i] ?: allocate_on_gpu(LARGE);
    }
    for (int i = 0; i < FACES; i++) {
        MPI_Irecv(received[i], LARGE, MPI_INT, peer, i, WORLD, &receives[i]);
    }
    FILL(sent[FACES - 1], stream); /* work */
    for (int i = 0; i < FACES; i++) {
        MPI_Isend(sent[i], LARGE, MPI_INT, peer, i, WORLD, &sends[i]); /* sent-early, proved */
    }
    MPI_Waitall(FACES, sends, MPI_STATUSES_IGNORE);
    MPI_Waitall(FACES, receives, MPI_STATUSES_IGNORE);
}

static void read_a_receive_behind_many_host_requests(void)
{
    enum { MANY = 4200 };
    static MPI_Request requests[MANY];
    static int numbers[MANY];
    MPI_Request request;

    for (int i = 0; i < MANY; i++) {
        MPI_Irecv(&numbers[i], 1, MPI_INT, peer, 1, WORLD, &requests[i]);
    }
    send_from_host();
    MPI_Irecv(WITH_PEER(buffer), &request); /* used-in-flight, likely */
    CHECK(!cuMemcpyAsync(other, buffer, BYTES, stream)); /* work */
    wait_for(&request);
    for (int i = 0; i < MANY; i++) {
        MPI_Send(&value, 1, MPI_INT, peer, 1, WORLD);
    }
    MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
}

RUN_CASES(pack_the_last_of_six_large_faces_late, read_a_receive_behind_many_host_requests)
