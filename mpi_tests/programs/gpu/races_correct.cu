// Each case is one round of a correct program that a careless race check would complain about.
#include <atomic>
#include <thread>
#include <vector>

#include "races.cuh"

// Run `wait` between a kernel that fills a buffer and the send of that buffer.
template <typename Wait> static void fill_and_send(cudaStream_t on, Wait wait) {
    if (rank) return receive_value();
    fill<<<BLOCKS, THREADS, 0, on>>>(outbox, value);
    wait();
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD);
}

CORRECT(device_sync) { fill_and_send(0, [] { cudaDeviceSynchronize(); }); }

CORRECT(stream_sync) { fill_and_send(stream, [] { cudaStreamSynchronize(stream); }); }

CORRECT(default_stream_sync) { fill_and_send(0, [] { cudaStreamSynchronize(0); }); }

CORRECT(event_sync) {
    fill_and_send(stream, [] {
        cudaEventRecord(event, stream);
        fill<<<BLOCKS, THREADS, 0, stream>>>(scratch, value);
        cudaEventSynchronize(event);
    });
}

CORRECT(stream_query) {
    fill_and_send(stream, [] {
        while (cudaStreamQuery(stream) == cudaErrorNotReady) continue;
    });
}

CORRECT(event_query) {
    fill_and_send(stream, [] {
        cudaEventRecord(event, stream);
        while (cudaEventQuery(event) == cudaErrorNotReady) continue;
    });
}

CORRECT(wait_event_chain) {
    fill_and_send(stream, [] {
        cudaEventRecord(event, stream);
        cudaStreamWaitEvent(other, event);
        cudaEventRecord(other_event, other);
        cudaStreamWaitEvent(blocking, other_event);
        cudaStreamSynchronize(blocking);
    });
}

CORRECT(blocking_copy) {
    fill_and_send(0, [] { cudaMemcpy(pinned, scratch, sizeof(int), cudaMemcpyDeviceToHost); });
}

CORRECT(pageable_copy) {
    if (rank) return receive_value();
    std::vector<int> pageable(COUNT);
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value);
    cudaMemcpyAsync(pageable.data(), outbox, BYTES, cudaMemcpyDeviceToHost, stream);
    MPI_Send(pageable.data(), COUNT, MPI_INT, peer, 0, WORLD);
}

CORRECT(pageable_copy_as_sync) {
    int first;
    fill_and_send(stream, [&] {
        cudaMemcpyAsync(&first, outbox, sizeof first, cudaMemcpyDeviceToHost, stream);
    });
}

CORRECT(free_as_sync) {
    void *spare;
    cudaMalloc(&spare, BYTES);
    fill_and_send(stream, [&] { cudaFree(spare); });
    if (rank) cudaFree(spare);
}

CORRECT(legacy_after_blocking) {
    fill_and_send(blocking, [] {
        fill<<<BLOCKS, THREADS, 0, cudaStreamLegacy>>>(scratch, value);
        cudaStreamSynchronize(cudaStreamLegacy);
    });
}

CORRECT(blocking_after_legacy) {
    fill_and_send(cudaStreamLegacy, [] {
        fill<<<BLOCKS, THREADS, 0, blocking>>>(scratch, value);
        cudaStreamSynchronize(blocking);
    });
}

CORRECT(host_function_flag) {
    static std::atomic<bool> is_done;
    is_done = false;
    fill_and_send(stream, [] {
        cudaLaunchHostFunc(stream, [](void *) { is_done = true; }, nullptr);
        while (!is_done) continue;
    });
}

// The kernels that take a flag run as one block.
static __global__ void fill_then_signal(int *to, int number, volatile int *flag) {
    for (int index = threadIdx.x; index < COUNT; index += THREADS) to[index] = number;
    __threadfence_system();
    __syncthreads();
    if (!threadIdx.x) *flag = number;
}

CORRECT(mapped_flag) {
    if (rank) return receive_value();
    fill_then_signal<<<1, THREADS, 0, stream>>>(outbox, value, pinned);
    while (*(volatile int *)pinned != value) continue;
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD);
}

CORRECT(other_thread_sync) {
    fill_and_send(stream, [] { std::thread([] { cudaStreamSynchronize(stream); }).join(); });
}

CORRECT(graph_sync) {
    if (rank) return receive_value();
    cudaGraphExec_t graph = make_filling_graph();
    cudaGraphLaunch(graph, stream);
    cudaStreamSynchronize(stream);
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD);
    cudaGraphExecDestroy(graph);
}

CORRECT(read_send) {
    if (rank) return receive_value();
    MPI_Request request;
    copy<<<BLOCKS, THREADS, 0, stream>>>(scratch, source);
    MPI_Isend(source, COUNT, MPI_INT, peer, 0, WORLD, &request);
    copy<<<BLOCKS, THREADS, 0, other>>>(outbox, source);
    cudaMemcpyAsync(pinned, source, BYTES, cudaMemcpyDeviceToHost, other);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int *result : {scratch, outbox, pinned}) expect_filled(result, value);
}

// Run `work` before and during an exchange of the field's outer rows, and then `wait`.
template <typename Work, typename Wait> static void exchange_rows(Work work, Wait wait) {
    MPI_Request requests[2];
    fill_row<<<BLOCKS, THREADS, 0, stream>>>(field, 0, value);
    cudaStreamSynchronize(stream);
    work();
    MPI_Irecv(field + 2 * COUNT, COUNT, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Isend(field, COUNT, MPI_INT, peer, 0, WORLD, &requests[1]);
    work();
    wait(requests);
    // Both rows are the program's again, and it uses them at once.
    copy<<<BLOCKS, THREADS, 0, other>>>(inbox, field + 2 * COUNT);
    fill_row<<<BLOCKS, THREADS, 0, other>>>(field, 0, 0);
    expect_filled(inbox, value);
}

static void wait_for_both(MPI_Request *requests) { MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); }

static __global__ void add_row(int *to, const int *base, int row) {
    int index = blockIdx.x * THREADS + threadIdx.x;
    to[index] += base[row * COUNT + index];
}

// The work adds up, so that it gives another result if anything runs it twice.
CORRECT(read_beside) {
    exchange_rows([] { add_row<<<BLOCKS, THREADS, 0, stream>>>(scratch, field, 1); },
                  wait_for_both);
    expect_filled(scratch, 3 * STALE);
}

CORRECT(write_beside) {
    int number = value;
    exchange_rows([&] { fill_row<<<BLOCKS, THREADS, 0, stream>>>(field, 1, ++number); },
                  wait_for_both);
    expect_filled(field + COUNT, number);
}

CORRECT(memset_beside) {
    exchange_rows([] { cudaMemsetAsync(field + COUNT, 0, BYTES, stream); }, wait_for_both);
    expect_filled(field + COUNT, 0);
}

CORRECT(test_loop) {
    exchange_rows([] {}, [](MPI_Request *requests) {
        for (int index = 0; index < 2; index++)
            for (int is_done = 0; !is_done;)
                MPI_Test(&requests[index], &is_done, MPI_STATUS_IGNORE);
    });
}

// Each buffer is used as soon as its own request is complete.
CORRECT(waitany) {
    MPI_Request requests[2];
    MPI_Irecv(inbox, COUNT, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Isend(source, COUNT, MPI_INT, peer, 0, WORLD, &requests[1]);
    for (int left = 2, index; left; left--) {
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        if (index) fill<<<BLOCKS, THREADS, 0, stream>>>(source, 0);
        else copy<<<BLOCKS, THREADS, 0, stream>>>(scratch, inbox);
    }
    expect_filled(scratch, value);
}

static __global__ void fill_odd_runs(int *base, int number) {
    if (blockIdx.x % 2) base[blockIdx.x * THREADS + threadIdx.x] = number;
}

CORRECT(vector_gaps) {
    MPI_Request request;
    int *buffer = rank ? inbox : source;
    fill_odd_runs<<<BLOCKS, THREADS, 0, stream>>>(buffer, -2);
    if (rank) MPI_Irecv(buffer, 1, even_runs, peer, 0, WORLD, &request);
    else MPI_Isend(buffer, 1, even_runs, peer, 0, WORLD, &request);
    fill_odd_runs<<<BLOCKS, THREADS, 0, stream>>>(buffer, -3);
    cudaMemsetAsync(buffer + THREADS, 0, THREADS * sizeof(int), stream);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_filled(buffer, value, THREADS);
    expect_filled(buffer + THREADS, 0, THREADS);
    expect_filled(buffer + 2 * THREADS, value, THREADS);
    expect_filled(buffer + 3 * THREADS, -3, THREADS);
}

CORRECT(proc_null) {
    MPI_Request requests[2];
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value);
    MPI_Isend(outbox, COUNT, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Irecv(inbox, COUNT, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    copy<<<BLOCKS, THREADS, 0, stream>>>(inbox, outbox);
    wait_for_both(requests);
    expect_filled(inbox, value);
}

CORRECT(inactive_request) {
    MPI_Request request;
    if (rank) MPI_Recv_init(outbox, COUNT, MPI_INT, peer, 0, WORLD, &request);
    else MPI_Send_init(outbox, COUNT, MPI_INT, peer, 0, WORLD, &request);
    for (int number : {-value, value}) {
        fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, rank ? 0 : number);
        cudaStreamSynchronize(stream);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_filled(outbox, number);
    }
    MPI_Request_free(&request);
}

CORRECT(allreduce_sync) {
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value);
    cudaStreamSynchronize(stream);
    fill<<<BLOCKS, THREADS, 0, stream>>>(scratch, value);
    MPI_Allreduce(MPI_IN_PLACE, outbox, COUNT, MPI_INT, MPI_SUM, WORLD);
    expect_filled(outbox, 2 * value);
}

// It gives up after about ten seconds and writes nothing, so that a deadlock frees the GPU.
static __global__ void wait_then_fill(int *to, int number, volatile int *flag) {
    for (long long start = clock64(); *flag != number;)
        if (clock64() - start > 20000000000) return;
    for (int index = threadIdx.x; index < COUNT; index += THREADS) to[index] = -number;
}

CORRECT(persistent_kernel, "alone unknown") {
    // The first message lets MPI set itself up, which may wait for the GPU.
    if (rank) return receive_value(), receive_value();
    send_value();
    wait_then_fill<<<1, THREADS, 0, stream>>>(source, value, pinned);
    MPI_Send(source, COUNT, MPI_INT, peer, 0, WORLD);
    *(volatile int *)pinned = value;
    expect_filled(source, -value);
}

// Run `traffic` during a global capture of a kernel that, much later, overwrites `buffer`.
template <typename Traffic> static void capture_around(int *buffer, Traffic traffic) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    fill<<<BLOCKS, THREADS, 0, stream>>>(buffer, -value);
    traffic();
    if (cudaStreamEndCapture(stream, &graph)) return expect(false, "the capture was invalidated");
    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphLaunch(executable, stream);
    expect_filled(buffer, -value);
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
}

static void swap_with_peer(int *from, int *to) {
    MPI_Sendrecv(from, COUNT, MPI_INT, peer, 0, to, COUNT, MPI_INT, peer, 0, WORLD,
                 MPI_STATUS_IGNORE);
}

CORRECT(capture_host_traffic, "alone unknown") {
    std::vector<int> arrived(COUNT);
    cudaMemcpy(pinned, source, BYTES, cudaMemcpyDeviceToHost);
    swap_with_peer(pinned, arrived.data());
    arrived.assign(COUNT, STALE);
    fill<<<BLOCKS, THREADS, 0, other>>>(scratch, value);
    capture_around(pinned, [&] { swap_with_peer(pinned, arrived.data()); });
    expect_filled(arrived.data(), value);
}

// UCX's own CUDA calls would invalidate a global capture, so the thread relaxes its mode for them.
CORRECT(capture_device_traffic, "alone unknown") {
    swap_with_peer(source, outbox);
    fill<<<BLOCKS, THREADS, 0, other>>>(scratch, value);
    capture_around(source, [] {
        cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
        cudaThreadExchangeStreamCaptureMode(&mode);
        swap_with_peer(source, inbox);
        cudaThreadExchangeStreamCaptureMode(&mode);
    });
    expect_filled(inbox, value);
}

CORRECT(device_reset, "alone") {
    write_beside();
    resets_device = true;
}
