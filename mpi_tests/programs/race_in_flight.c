/* Buffers that are used or freed before their requests have completed. */
#include "race_cases.h"

static MPI_Request request;

static void overwrite_a_send_in_a_kernel(void)
{
    receive_on_host();
    MPI_Isend(WITH_PEER(buffer), &request); /* used-in-flight, proved */
    FILL(buffer, stream); /* work */
    wait_for(&request);
}

static void overwrite_a_send_with_a_memset(void)
{
    receive_on_host();
    MPI_Isend(WITH_PEER(buffer), &request); /* used-in-flight, proved */
    MEMSET(buffer, stream); /* work */
    wait_for(&request);
}

static void overwrite_a_send_with_a_blocking_copy(void)
{
    receive_on_host();
    MPI_Isend(WITH_PEER(buffer), &request); /* used-in-flight, proved */
    CHECK(!cuMemcpy(buffer, outbox, BYTES)); /* work */
    wait_for(&request);
}

static void unpack_before_the_wait(void)
{
    send_from_host();
    MPI_Irecv(WITH_PEER(buffer), &request); /* used-in-flight, likely */
    COPY_IN_KERNEL(other, buffer, stream); /* work */
    wait_for(&request);
}

static void copy_out_before_the_wait(void)
{
    send_from_host();
    MPI_Irecv(WITH_PEER(buffer), &request); /* used-in-flight, likely */
    CHECK(!cuMemcpyAsync(other, buffer, BYTES, stream)); /* work */
    wait_for(&request);
}

static void overwrite_a_persistent_send(void)
{
    receive_on_host();
    MPI_Send_init(WITH_PEER(buffer), &request);
    MPI_Startall(1, &request); /* used-in-flight, proved */
    FILL(buffer, stream); /* work */
    wait_for(&request);
    MPI_Request_free(&request);
}

/* The second receive cannot complete, since its message is sent only after the barrier. */
static void use_the_receive_that_waitany_left_open(void)
{
    MPI_Request requests[2];
    int index;

    send_from_host();
    MPI_Irecv(WITH_PEER(other), &requests[0]);
    MPI_Irecv(WITH_PEER(buffer), &requests[1]); /* used-in-flight, likely */
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    CHECK(!cuMemcpyAsync(pair, other, BYTES, stream));
    CHECK(!cuMemcpyAsync(pair, buffer, BYTES, stream)); /* work */
    CHECK(!cuStreamSynchronize(stream));
    MPI_Barrier(WORLD);
    MPI_Send(WITH_PEER(outbox));
    wait_for(&requests[1]);
}

static void use_the_receive_that_testsome_left_open(void)
{
    MPI_Request requests[2];
    int indices[2];

    MPI_Irecv(buffer, COUNT, MPI_INT, peer, 1, WORLD, &requests[0]); /* used-in-flight, likely */
    MPI_Irecv(WITH_PEER(other), &requests[1]);
    send_from_host();
    for (int count = 0; !count;) {
        MPI_Testsome(2, requests, &count, indices, MPI_STATUSES_IGNORE);
    }
    CHECK(!cuMemcpyAsync(pair, other, BYTES, stream));
    CHECK(!cuMemcpyAsync(pair, buffer, BYTES, stream)); /* work */
    CHECK(!cuStreamSynchronize(stream));
    MPI_Barrier(WORLD);
    MPI_Send(outbox, COUNT, MPI_INT, peer, 1, WORLD);
    wait_for(&requests[0]);
}

/* The data has left by the time of the free, so the program survives it. */
static void free_before_the_wait(void)
{
    int *temporary = allocate_on_gpu(COUNT);

    receive_on_host();
    MPI_Isend(WITH_PEER(temporary), &request); /* freed-in-flight, proved */
    let_data_move();
    CHECK(!cuMemFree_v2(temporary)); /* work */
    wait_for(&request);
}

RUN_CASES(overwrite_a_send_in_a_kernel, overwrite_a_send_with_a_memset,
          overwrite_a_send_with_a_blocking_copy, unpack_before_the_wait, copy_out_before_the_wait,
          overwrite_a_persistent_send, use_the_receive_that_waitany_left_open,
          use_the_receive_that_testsome_left_open, free_before_the_wait)
