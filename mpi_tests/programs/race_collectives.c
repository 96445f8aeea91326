/* Races with collectives, and work on memory that a collective is given but does not use. */
#include "race_cases.h"

enum { HALF = COUNT / 2 };
/* These leave a gap after each rank's piece. */
static const int counts[] = {HALF, HALF}, displacements[] = {0, COUNT};
static MPI_Request request;

#define PIECES(buffer) buffer, counts, displacements, MPI_INT
#define OWN_HALF buffer, HALF, MPI_INT
#define WHOLE(buffer) buffer, COUNT, MPI_INT

static void broadcast_from_the_root(void)
{
    if (rank == 0) {
        FILL(buffer, stream); /* work */
    }
    MPI_Bcast(buffer, COUNT, MPI_INT, 0, WORLD); /* sent-early, proved, rank 0 */
}

static void broadcast_to_the_other_rank(void)
{
    if (rank == 1) {
        FILL(buffer, stream); /* work */
    }
    MPI_Bcast(buffer, COUNT, MPI_INT, 0, WORLD); /* received-early, proved, rank 1 */
}

static void reduce_an_unfinished_operand(void)
{
    FILL(buffer, stream); /* work */
    MPI_Allreduce(buffer, other, COUNT, MPI_INT, MPI_SUM, WORLD); /* sent-early, proved */
}

static void reduce_in_place(void)
{
    FILL(buffer, stream); /* work */
    MPI_Allreduce(MPI_IN_PLACE, buffer, COUNT, MPI_INT, MPI_SUM, WORLD); /* sent-early, proved */
}

static void clear_a_result_that_only_the_root_has(void)
{
    MEMSET(other, stream); /* work */
    MPI_Reduce(buffer, WHOLE(other), MPI_SUM, 1, WORLD); /* received-early, proved, rank 1 */
}

static void gather_an_unfinished_piece_in_place(void)
{
    FILL(pair + rank * COUNT, stream); /* work */
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, pair, COUNT, MPI_INT, WORLD); /* sent-early, proved */
}

static void write_the_last_piece_of_an_alltoallv(void)
{
    FILL_PART(pair, COUNT + HALF - 1, 1, 1, stream); /* work */
    MPI_Alltoallv(PIECES(pair), PIECES(inbox), WORLD); /* sent-early, proved */
}

static void write_the_peers_piece_of_an_allgatherv(void)
{
    FILL_PART(pair, displacements[peer], 1, HALF, stream); /* work */
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, PIECES(pair), WORLD); /* received-early, proved */
}

static void write_between_the_pieces_of_an_allgatherv(void)
{
    FILL_PART(pair, HALF, 1, HALF, stream);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, PIECES(pair), WORLD);
}

static void start_an_alltoall_early(void)
{
    FILL_PART(pair, COUNT, 1, COUNT, stream); /* work */
    MPI_Ialltoall(WHOLE(pair), WHOLE(inbox), WORLD, &request); /* sent-early, proved */
    wait_for(&request);
}

static void overwrite_a_broadcast_in_flight(void)
{
    MPI_Ibcast(buffer, COUNT, MPI_INT, 0, WORLD, &request); /* used-in-flight, proved, rank 0 */
    if (rank == 0) {
        FILL(buffer, stream); /* work */
    }
    wait_for(&request);
}

static void read_a_gather_in_flight(void)
{
    MPI_Iallgatherv(OWN_HALF, PIECES(pair), WORLD, &request); /* used-in-flight, likely */
    CHECK(!cuMemcpyAsync(other, pair + COUNT, BYTES, stream)); /* work */
    wait_for(&request);
}

static void write_the_roots_own_piece_of_a_gather_in_place(void)
{
    void *sent = rank == 0 ? MPI_IN_PLACE : buffer;

    FILL(pair, stream);
    MPI_Gather(WHOLE(sent), WHOLE(pair), 0, WORLD);
}

static void write_the_peers_piece_of_a_gather_in_place(void)
{
    void *sent = rank == 0 ? MPI_IN_PLACE : buffer;

    FILL(pair + COUNT, stream); /* work */
    MPI_Gather(WHOLE(sent), WHOLE(pair), 0, WORLD); /* received-early, proved, rank 0 */
}

static void write_the_roots_own_piece_of_a_scatter_in_place(void)
{
    void *received = rank == 1 ? MPI_IN_PLACE : buffer;

    FILL(pair + COUNT, stream);
    MPI_Scatter(WHOLE(pair), WHOLE(received), 1, WORLD);
}

static void write_the_peers_piece_of_a_scatter_in_place(void)
{
    void *received = rank == 1 ? MPI_IN_PLACE : buffer;

    FILL(pair, stream); /* work */
    MPI_Scatter(WHOLE(pair), WHOLE(received), 1, WORLD); /* sent-early, proved, rank 1 */
}

RUN_CASES(broadcast_from_the_root, broadcast_to_the_other_rank, reduce_an_unfinished_operand,
          reduce_in_place, clear_a_result_that_only_the_root_has,
          gather_an_unfinished_piece_in_place, write_the_last_piece_of_an_alltoallv,
          write_the_peers_piece_of_an_allgatherv, write_between_the_pieces_of_an_allgatherv,
          start_an_alltoall_early, overwrite_a_broadcast_in_flight, read_a_gather_in_flight,
          write_the_roots_own_piece_of_a_gather_in_place,
          write_the_peers_piece_of_a_gather_in_place,
          write_the_roots_own_piece_of_a_scatter_in_place,
          write_the_peers_piece_of_a_scatter_in_place)
