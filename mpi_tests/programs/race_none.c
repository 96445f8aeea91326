/* Correct uses of the GPU and MPI, which check the data that arrives. */
#include <pthread.h>
#include <sys/resource.h>

#include "race_cases.h"

static MPI_Request request;

static void check_data(const int *data, int expected)
{
    int copied[COUNT];

    CHECK(!cuCtxSynchronize() && !cuMemcpy(copied, data, BYTES));
    for (int i = 0; i < COUNT; i++) {
        CHECK(copied[i] == expected);
    }
}

/* This is a macro, so that each case is a place of its own to the check. */
#define SEND_AND_CHECK(data) \
    (receive_on_host(), MPI_Send(WITH_PEER(data)), wait_for(&partner), check_data(inbox, value))

static void *record_event(void *on)
{
    void *event;

    CHECK(!cuEventCreate(&event, 0) && !cuEventRecord(event, on));
    return event;
}

static void synchronise_the_stream(void)
{
    FILL(buffer, stream);
    CHECK(!cuStreamSynchronize(stream));
    SEND_AND_CHECK(buffer);
}

static void synchronise_the_context(void)
{
    MEMSET(buffer, stream);
    CHECK(!cuCtxSynchronize());
    SEND_AND_CHECK(buffer);
}

static void synchronise_an_event(void)
{
    FILL(buffer, stream);
    CHECK(!cuEventSynchronize(record_event(stream)));
    SEND_AND_CHECK(buffer);
}

static void poll_the_stream(void)
{
    FILL(buffer, stream);
    while (cuStreamQuery(stream)) {
    }
    SEND_AND_CHECK(buffer);
}

static void poll_an_event(void)
{
    FILL(buffer, stream);
    for (void *event = record_event(stream); cuEventQuery(event);) {
    }
    SEND_AND_CHECK(buffer);
}

static void synchronise_a_stream_that_waits_for_the_work(void)
{
    FILL(buffer, stream);
    CHECK(!cuStreamWaitEvent(NULL, record_event(stream), 0) && !cuStreamSynchronize(NULL));
    SEND_AND_CHECK(buffer);
}

static void synchronise_the_legacy_stream(void)
{
    FILL(buffer, create_stream(BLOCKING));
    CHECK(!cuStreamSynchronize(NULL));
    SEND_AND_CHECK(buffer);
}

static void make_a_blocking_copy(void)
{
    FILL(buffer, NULL);
    CHECK(!cuMemcpy(inbox, other, sizeof(int)));
    SEND_AND_CHECK(buffer);
}

static void copy_to_pageable_memory(void)
{
    FILL(buffer, stream);
    CHECK(!cuMemcpyAsync(inbox, other, sizeof(int), stream));
    SEND_AND_CHECK(buffer);
}

static void free_other_memory(void)
{
    int *temporary = allocate_on_gpu(COUNT);

    FILL(buffer, stream);
    CHECK(!cuMemFree_v2(temporary));
    SEND_AND_CHECK(buffer);
}

static void set_flag(void *flag)
{
    *(volatile int *)flag = 1;
}

static void poll_a_flag_that_a_host_function_sets(void)
{
    volatile int flag = 0;

    FILL(buffer, stream);
    CHECK(!cuLaunchHostFunc(stream, set_flag, (void *)&flag));
    while (!flag) {
    }
    SEND_AND_CHECK(buffer);
}

static void poll_a_flag_that_the_stream_writes(void)
{
    volatile int *flag = allocate_pinned(1);

    FILL(buffer, stream);
    CHECK(!cuStreamWriteValue32_v2(stream, flag, 1, 0));
    while (!*flag) {
    }
    SEND_AND_CHECK(buffer);
}

static void poll_a_flag_that_a_kernel_writes(void)
{
    int *flag = allocate_pinned(1);

    FILL(buffer, stream);
    FILL_PART(flag, 0, 1, 1, stream);
    while (!*(volatile int *)flag) {
    }
    SEND_AND_CHECK(buffer);
}

static void read_before_and_during_a_send(void)
{
    FILL(buffer, stream);
    CHECK(!cuStreamSynchronize(stream));
    receive_on_host();
    COPY_IN_KERNEL(other, buffer, stream);
    MPI_Isend(WITH_PEER(buffer), &request);
    COPY_IN_KERNEL(pair, buffer, stream);
    CHECK(!cuMemcpyAsync(other, buffer, BYTES, stream));
    wait_for(&request);
    wait_for(&partner);
    check_data(inbox, value);
}

static void write_beside_a_send_through_the_base_pointer(void)
{
    CHECK(!cuMemsetD32Async(pair, value, COUNT, stream) && !cuStreamSynchronize(stream));
    FILL_PART(pair, COUNT, 1, COUNT, stream);
    SEND_AND_CHECK(pair);
}

static void write_beside_a_receive_through_the_base_pointer(void)
{
    CHECK(!cuMemsetD32Async(pair, 0, 2 * COUNT, stream) && !cuStreamSynchronize(stream));
    send_from_host();
    MPI_Irecv(WITH_PEER(pair), &request);
    let_data_move();
    FILL_PART(pair, COUNT, 1, COUNT, stream);
    wait_for(&request);
    check_data(pair, value + 1);
    check_data(pair + COUNT, value);
}

static void exchange_with_no_process(void)
{
    FILL(buffer, stream);
    MPI_Send(buffer, COUNT, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Irecv(buffer, COUNT, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MEMSET(buffer, stream);
    wait_for(&request);
    check_data(buffer, value);
}

/* UCX 1.12 fills these through the CUDA runtime, as the program itself might. */
static void receive_several_at_once_and_unpack(void)
{
    MPI_Request requests[4];

    MPI_Irecv(WITH_PEER(pair), &requests[0]);
    MPI_Irecv(WITH_PEER(pair + COUNT), &requests[1]);
    FILL(buffer, stream);
    CHECK(!cuStreamSynchronize(stream));
    MPI_Isend(WITH_PEER(buffer), &requests[2]);
    MPI_Isend(WITH_PEER(outbox), &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    COPY_IN_KERNEL(other, pair, stream);
    check_data(other, value);
    check_data(pair + COUNT, value + 1);
}

static void receive_a_message_that_is_large_enough_for_rendezvous(void)
{
    enum { LARGE = 1 << 18 };
    static int *sent, *received;

    sent = sent ?: allocate_on_gpu(LARGE);
    received = received ?: allocate_on_gpu(LARGE);
    MPI_Irecv(received, LARGE, MPI_INT, peer, 0, WORLD, &request);
    CHECK(!cuMemsetD32Async(sent, value, LARGE, stream) && !cuStreamSynchronize(stream));
    MPI_Send(sent, LARGE, MPI_INT, peer, 0, WORLD);
    wait_for(&request);
    check_data(received + LARGE - COUNT, value);
}

static void write_once_the_status_says_complete(void)
{
    receive_on_host();
    MPI_Isend(WITH_PEER(buffer), &request);
    for (int is_done = 0; !is_done;) {
        MPI_Request_get_status(request, &is_done, MPI_STATUS_IGNORE);
    }
    FILL(buffer, stream);
    wait_for(&request);
}

static void write_while_a_persistent_request_is_inactive(void)
{
    MPI_Send_init(WITH_PEER(buffer), &request);
    FILL(buffer, stream);
    CHECK(!cuStreamSynchronize(stream));
    receive_on_host();
    MPI_Start(&request);
    for (int is_done = 0; !is_done;) {
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    }
    CHECK(!cuMemsetD32Async(buffer, 0, COUNT, stream));
    MPI_Request_free(&request);
    wait_for(&partner);
    check_data(inbox, value);
}

/* The buffer is pinned and UCX has seen it, so that UCX has no need to call the driver. A wait of
 * the check's own would invalidate the capture. */
static void send_during_a_capture(void)
{
    int *staged = allocate_pinned(COUNT);
    void *graph, *executable;

    FILL(staged, stream);
    CHECK(!cuStreamSynchronize(stream));
    SEND_AND_CHECK(staged);
    FILL(other, create_stream(NON_BLOCKING));
    CHECK(!cuStreamBeginCapture_v2(stream, 0));
    FILL(buffer, stream);
    CHECK(!cuMemsetD32Async(staged, 0, COUNT, stream));
    receive_on_host();
    MPI_Send(WITH_PEER(staged));
    wait_for(&partner);
    CHECK(!cuStreamEndCapture(stream, &graph) && inbox[0] == value);
    CHECK(!cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(!cuGraphLaunch(executable, stream) && !cuStreamSynchronize(stream));
    SEND_AND_CHECK(buffer);
}

static void *load_slowly(void *batch)
{
    for (int i = 0; i < COUNT; i++) {
        ((volatile int *)batch)[i] = value;
        usleep(20);
    }
    return NULL;
}

/* The second batch changes while a kernel runs, but that kernel has nothing to do with it. */
static void load_the_next_batch_in_a_thread(void)
{
    static int *batches[2];
    pthread_t loader;

    for (int i = 0; i < 2; i++) {
        batches[i] = batches[i] ?: allocate_pinned(COUNT);
    }
    LAUNCH(cuLaunchKernel, linger, 1, stream, &(int){10000});
    CHECK(!pthread_create(&loader, NULL, load_slowly, batches[1]));
    receive_on_host();
    MPI_Send(WITH_PEER(batches[0]));
    wait_for(&partner);
    CHECK(!pthread_join(loader, NULL));
    SEND_AND_CHECK(batches[1]);
}

static long get_peak_memory(void)
{
    struct rusage usage;

    CHECK(!getrusage(RUSAGE_SELF, &usage));
    return usage.ru_maxrss * 1024;
}

/* Each element is on a page of its own, and the check must not need a page for each. */
static void describe_the_face_of_a_large_array(void)
{
    enum { ROWS = 1 << 15, WIDTH = 1024 };
    int *array = allocate_on_gpu(ROWS * WIDTH);
    long peak_before = get_peak_memory();
    MPI_Datatype face;

    MPI_Type_vector(ROWS, 1, WIDTH, MPI_INT, &face);
    MPI_Type_commit(&face);
    MPI_Send_init(array, 1, face, peer, 0, WORLD, &request);
    CHECK(get_peak_memory() - peak_before < ROWS * WIDTH * sizeof(int) / 4);
    MPI_Request_free(&request);
    MPI_Type_free(&face);
    CHECK(!cuMemFree_v2(array));
}

RUN_CASES(synchronise_the_stream, synchronise_the_context, synchronise_an_event, poll_the_stream,
          poll_an_event, synchronise_a_stream_that_waits_for_the_work,
          synchronise_the_legacy_stream, make_a_blocking_copy, copy_to_pageable_memory,
          free_other_memory, read_before_and_during_a_send,
          write_beside_a_send_through_the_base_pointer,
          write_beside_a_receive_through_the_base_pointer, exchange_with_no_process,
          receive_several_at_once_and_unpack, receive_a_message_that_is_large_enough_for_rendezvous,
          write_once_the_status_says_complete, write_while_a_persistent_request_is_inactive,
          poll_a_flag_that_a_host_function_sets, poll_a_flag_that_the_stream_writes,
          poll_a_flag_that_a_kernel_writes, send_during_a_capture,
          load_the_next_batch_in_a_thread, describe_the_face_of_a_large_array)
