// Each case is one round with one race, between the lines marked "work" and "transfer".
#include "races.cuh"

struct Destination {
    int number;
    int *to;
};

static __global__ void fill_destination(Destination destination) {
    destination.to[blockIdx.x * THREADS + threadIdx.x] = destination.number;
}

static __global__ void fill_indirectly(int **to, int number) {
    (*to)[blockIdx.x * THREADS + threadIdx.x] = number;
}

RACY(no_sync, "sent-early") {
    if (rank) return receive_value();
    fill<<<BLOCKS, THREADS>>>(outbox, value);         // work
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD); // transfer
}

RACY(wrong_stream, "sent-early") {
    if (rank) return receive_value();
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value); // work
    cudaStreamSynchronize(other);
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD); // transfer
}

RACY(wrong_event, "sent-early") {
    if (rank) return receive_value();
    cudaEventRecord(event, stream);
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value); // work
    cudaEventSynchronize(event);
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD); // transfer
}

// A copy between device buffers does not wait, although its name has no "Async".
RACY(device_copy, "sent-early") {
    if (rank) return receive_value();
    cudaMemcpy(outbox, source, BYTES, cudaMemcpyDeviceToDevice); // work
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD);            // transfer
}

RACY(pack_exchange, "sent-early") {
    MPI_Request requests[2];
    copy<<<BLOCKS, THREADS, 0, stream>>>(outbox, source); // work
    MPI_Irecv(inbox, COUNT, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Isend(outbox, COUNT, MPI_INT, peer, 0, WORLD, &requests[1]); // transfer
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

RACY(pack_exchange_in_place, "sent-early") {
    MPI_Request requests[2];
    fill_row<<<BLOCKS, THREADS, 0, stream>>>(field, 0, value); // work
    MPI_Irecv(field + 2 * COUNT, COUNT, MPI_INT, peer, 0, WORLD, &requests[0]);
    MPI_Isend(field, COUNT, MPI_INT, peer, 0, WORLD, &requests[1]); // transfer
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

RACY(cpu_work_between, "sent-early") {
    if (rank) return receive_value();
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value); // work
    for (double start = MPI_Wtime(); MPI_Wtime() - start < 0.005;) continue;
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD); // transfer
}

RACY(barrier_between, "sent-early") {
    if (!rank) fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value); // work
    MPI_Barrier(WORLD);
    if (rank) return receive_value();
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD); // transfer
}

RACY(memset_before_receive, "received-early") {
    if (!rank) return send_value();
    cudaMemsetAsync(inbox, 0, BYTES, stream);                           // work
    MPI_Recv(inbox, COUNT, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE); // transfer
}

RACY(copy_before_receive, "received-early") {
    if (!rank) return send_value();
    MPI_Request request;
    cudaMemcpyAsync(field, source, BYTES, cudaMemcpyDeviceToDevice, stream); // work
    MPI_Irecv(field, COUNT, MPI_INT, peer, 0, WORLD, &request);              // transfer
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(pinned_staging, "sent-early") {
    if (rank) return receive_value();
    cudaMemcpyAsync(pinned, source, BYTES, cudaMemcpyDeviceToHost, stream); // work
    MPI_Send(pinned, COUNT, MPI_INT, peer, 0, WORLD);                       // transfer
}

RACY(kernel_writes_send, "used-in-flight") {
    if (rank) return receive_value();
    MPI_Request request;
    MPI_Isend(source, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    fill<<<BLOCKS, THREADS, 0, stream>>>(source, 0);             // work
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(kernel_writes_send_synced, "used-in-flight") {
    if (rank) return receive_value();
    MPI_Request request;
    MPI_Isend(source, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    fill<<<BLOCKS, THREADS, 0, stream>>>(source, 0);             // work
    cudaStreamSynchronize(stream);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(copy_writes_send, "used-in-flight") {
    if (rank) return receive_value();
    MPI_Request request;
    MPI_Isend(source, COUNT, MPI_INT, peer, 0, WORLD, &request);               // transfer
    cudaMemcpyAsync(source, scratch, BYTES, cudaMemcpyDeviceToDevice, stream); // work
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(copy_writes_send_synced, "used-in-flight") {
    if (rank) return receive_value();
    MPI_Request request;
    MPI_Isend(source, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    cudaMemcpy(source, pinned, BYTES, cudaMemcpyHostToDevice);   // work
    cudaDeviceSynchronize();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(kernel_reads_receive, "used-in-flight") {
    if (!rank) return send_value();
    MPI_Request request;
    MPI_Irecv(inbox, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    copy<<<BLOCKS, THREADS, 0, stream>>>(scratch, inbox);       // work
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(kernel_writes_receive, "used-in-flight") {
    if (!rank) return send_value();
    MPI_Request request;
    MPI_Irecv(inbox, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    fill<<<BLOCKS, THREADS, 0, stream>>>(inbox, 0);             // work
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(copy_reads_receive, "used-in-flight") {
    if (!rank) return send_value();
    MPI_Request request;
    MPI_Irecv(inbox, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    cudaMemcpy(pinned, inbox, BYTES, cudaMemcpyDeviceToHost);   // work
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(copy_writes_receive, "used-in-flight") {
    if (!rank) return send_value();
    MPI_Request request;
    MPI_Irecv(source, COUNT, MPI_INT, peer, 0, WORLD, &request);               // transfer
    cudaMemcpyAsync(source, scratch, BYTES, cudaMemcpyDeviceToDevice, stream); // work
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(unpack_still_queued, "used-in-flight received-early") {
    if (!rank) return send_value(), send_value();
    MPI_Request request;
    receive_value();
    copy<<<BLOCKS, THREADS, 0, stream>>>(scratch, inbox);       // work
    MPI_Irecv(inbox, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// The barrier lets the data leave first, so that the mistake cannot crash the program.
RACY(free_send, "freed-in-flight") {
    if (rank) return receive_value(), void(MPI_Barrier(WORLD));
    MPI_Request request;
    MPI_Isend(source, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    MPI_Barrier(WORLD);
    cudaFree(source); // work
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    cudaMalloc(&source, BYTES);
}

// Nothing is sent, so that the mistake cannot crash the program.
RACY(free_receive, "freed-in-flight") {
    MPI_Request request;
    MPI_Irecv(inbox, COUNT, MPI_INT, peer, 1, WORLD, &request); // transfer
    cudaFree(inbox);                                            // work
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    cudaMalloc(&inbox, BYTES);
}

RACY(pointer_in_struct, "sent-early") {
    if (rank) return receive_value();
    fill_destination<<<BLOCKS, THREADS, 0, stream>>>({value, outbox}); // work
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD);                  // transfer
}

RACY(pointer_behind_pointer, "sent-early") {
    if (rank) return receive_value();
    cudaMemcpy(scratch, &outbox, sizeof outbox, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    fill_indirectly<<<BLOCKS, THREADS, 0, stream>>>((int **)scratch, value); // work
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD);                        // transfer
}

RACY(graph_launch, "sent-early") {
    if (rank) return receive_value();
    cudaGraphExec_t graph = make_filling_graph();
    cudaGraphLaunch(graph, stream);                   // work
    MPI_Send(outbox, COUNT, MPI_INT, peer, 0, WORLD); // transfer
    cudaGraphExecDestroy(graph);
}

// Either the line that names the buffer or the one that starts the send is a right answer.
RACY(persistent_request, "sent-early") {
    if (rank) return receive_value();
    MPI_Request request;
    MPI_Send_init(outbox, COUNT, MPI_INT, peer, 0, WORLD, &request); // transfer
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value);             // work
    MPI_Start(&request);                                             // transfer
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

RACY(allreduce, "sent-early") {
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value);          // work
    MPI_Allreduce(outbox, inbox, COUNT, MPI_INT, MPI_SUM, WORLD); // transfer
}

RACY(bcast, "sent-early") {
    if (!rank) fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value); // work
    MPI_Bcast(outbox, COUNT, MPI_INT, 0, WORLD);                    // transfer
}

RACY(ialltoall, "sent-early") {
    MPI_Request request;
    constexpr int HALF = COUNT / 2;
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value);                         // work
    MPI_Ialltoall(outbox, HALF, MPI_INT, inbox, HALF, MPI_INT, WORLD, &request); // transfer
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

RACY(vector_datatype, "sent-early") {
    if (rank) return void(MPI_Recv(inbox, 1, even_runs, peer, 0, WORLD, MPI_STATUS_IGNORE));
    fill<<<BLOCKS, THREADS, 0, stream>>>(outbox, value); // work
    MPI_Send(outbox, 1, even_runs, peer, 0, WORLD);      // transfer
}

// Only the end of the 64 MiB changes.
RACY(large_buffer, "sent-early") {
    constexpr int ROWS = (64 << 20) / BYTES;
    static int *large;
    if (!large) cudaMalloc(&large, ROWS * BYTES);
    if (rank) return void(MPI_Recv(large, ROWS * COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE));
    fill_row<<<BLOCKS, THREADS, 0, stream>>>(large, ROWS - 1, value); // work
    MPI_Send(large, ROWS * COUNT, MPI_INT, peer, 0, WORLD);           // transfer
}
