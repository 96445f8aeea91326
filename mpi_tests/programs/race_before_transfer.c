/* Sends and receives that begin while the GPU still has work queued on their buffers. */
#include "race_cases.h"

static void pack_then_send(void)
{
    receive_on_host();
    FILL(buffer, stream); /* work */
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

static void copy_then_send(void)
{
    MPI_Request request;

    receive_on_host();
    CHECK(!cuMemcpy(other, outbox, BYTES));
    CHECK(!cuMemcpyAsync(buffer, other, BYTES, stream)); /* work */
    MPI_Isend(WITH_PEER(buffer), &request); /* sent-early, proved */
    wait_for(&request);
}

static void memset_then_send(void)
{
    receive_on_host();
    MEMSET(buffer, stream); /* work */
    MPI_Ssend(WITH_PEER(buffer)); /* sent-early, proved */
}

static void wait_for_the_wrong_stream(void)
{
    receive_on_host();
    FILL(buffer, stream); /* work */
    CHECK(!cuStreamSynchronize(NULL));
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

static void wait_for_an_event_from_before_the_kernel(void)
{
    void *event;

    receive_on_host();
    CHECK(!cuEventCreate(&event, 0) && !cuEventRecord(event, stream));
    FILL(buffer, stream); /* work */
    CHECK(!cuEventSynchronize(event));
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

static void pack_then_receive_then_send(void)
{
    MPI_Request requests[2];

    FILL(buffer, stream); /* work */
    MPI_Irecv(WITH_PEER(other), &requests[0]);
    MPI_Isend(WITH_PEER(buffer), &requests[1]); /* sent-early, proved */
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

/* The small copy is of a result such as a norm, and is no flag that the host has waited for. */
static void copy_a_number_out_after_the_kernel(void)
{
    int *norm = allocate_pinned(1);
    MPI_Request requests[2];

    FILL(buffer, stream); /* work */
    CHECK(!cuMemcpyAsync(norm, pair, sizeof *norm, stream));
    MPI_Irecv(WITH_PEER(other), &requests[0]);
    MPI_Isend(WITH_PEER(buffer), &requests[1]); /* sent-early, proved */
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

/* Only work that is queued in the blocking stream would wait for the legacy stream. */
static void wait_for_an_idle_blocking_stream(void)
{
    void *idle = create_stream(BLOCKING);

    receive_on_host();
    FILL(buffer, NULL); /* work */
    CHECK(!cuStreamSynchronize(idle));
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

static void release_a_context_that_stays_alive(void)
{
    void *context;

    receive_on_host();
    FILL(buffer, stream); /* work */
    CHECK(!cuDevicePrimaryCtxRetain(&context, 0) && !cuDevicePrimaryCtxRelease_v2(0));
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
}

static void write_the_last_element_through_the_base_pointer(void)
{
    receive_on_host();
    FILL_PART(pair, 2 * COUNT - 1, 1, 1, stream); /* work */
    MPI_Send(WITH_PEER(pair + COUNT)); /* sent-early, proved */
}

static void stage_in_pinned_memory(void)
{
    int *staged = allocate_pinned(COUNT);

    receive_on_host();
    CHECK(!cuMemcpy(buffer, outbox, BYTES));
    CHECK(!cuMemcpyAsync(staged, buffer, BYTES, stream)); /* work */
    MPI_Send(WITH_PEER(staged)); /* sent-early, proved */
}

static void start_a_persistent_send(void)
{
    MPI_Request request;

    receive_on_host();
    MPI_Send_init(WITH_PEER(buffer), &request);
    FILL(buffer, stream); /* work */
    MPI_Start(&request); /* sent-early, proved */
    wait_for(&request);
    MPI_Request_free(&request);
}

static void write_then_receive(void)
{
    send_from_host();
    FILL(buffer, stream); /* work */
    MPI_Recv(WITH_PEER(buffer), MPI_STATUS_IGNORE); /* received-early, proved */
}

static void copy_then_receive(void)
{
    send_from_host();
    CHECK(!cuMemcpy(other, (int[COUNT]){value}, BYTES));
    CHECK(!cuMemcpyAsync(buffer, other, BYTES, stream)); /* work */
    MPI_Recv(WITH_PEER(buffer), MPI_STATUS_IGNORE); /* received-early, proved */
}

static void clear_late(void)
{
    MPI_Request request;

    send_from_host();
    MEMSET(buffer, stream); /* work */
    MPI_Irecv(WITH_PEER(buffer), &request); /* received-early, proved */
    wait_for(&request);
}

static void receive_while_a_kernel_still_reads(void)
{
    send_from_host();
    COPY_IN_KERNEL(other, buffer, stream); /* work */
    MPI_Recv(WITH_PEER(buffer), MPI_STATUS_IGNORE); /* used-in-flight, likely */
}

static void receive_while_a_copy_still_reads(void)
{
    send_from_host();
    CHECK(!cuMemcpyAsync(other, buffer, BYTES, stream)); /* work */
    MPI_Recv(WITH_PEER(buffer), MPI_STATUS_IGNORE); /* used-in-flight, likely */
}

RUN_CASES(pack_then_send, copy_then_send, memset_then_send, wait_for_the_wrong_stream,
          wait_for_an_event_from_before_the_kernel, pack_then_receive_then_send,
          copy_a_number_out_after_the_kernel, wait_for_an_idle_blocking_stream,
          release_a_context_that_stays_alive,
          write_the_last_element_through_the_base_pointer, stage_in_pinned_memory,
          start_a_persistent_send, write_then_receive, copy_then_receive, clear_late,
          receive_while_a_kernel_still_reads, receive_while_a_copy_still_reads)
