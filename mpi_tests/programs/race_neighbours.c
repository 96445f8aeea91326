/* Races with neighbourhood collectives, and work on the pieces that they leave alone. */
#include "race_cases.h"

enum { HALF = COUNT / 2 };
static MPI_Request request;

#define WHOLE(buffer) buffer, COUNT, MPI_INT
#define BOTH_BUFFERS WHOLE(buffer), WHOLE(other)

/* In both kinds of graph, each rank has the other as its only neighbour. */
static MPI_Comm get_graph(void)
{
    static MPI_Comm graph = MPI_COMM_NULL;

    if (graph == MPI_COMM_NULL) {
        MPI_Graph_create(WORLD, 2, (int[]){1, 2}, (int[]){1, 0}, 0, &graph);
    }
    return graph;
}

static MPI_Comm get_distributed_graph(void)
{
    static MPI_Comm graph = MPI_COMM_NULL;

    if (graph == MPI_COMM_NULL) {
        MPI_Dist_graph_create_adjacent(WORLD, 1, &peer, (int[]){1}, 1, &peer, (int[]){1},
                                       MPI_INFO_NULL, 0, &graph);
    }
    return graph;
}

/* The grid is not periodic, so the piece numbered `rank` is for MPI_PROC_NULL. */
static MPI_Comm get_line(void)
{
    static MPI_Comm line = MPI_COMM_NULL;

    if (line == MPI_COMM_NULL) {
        MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){0}, 0, &line);
    }
    return line;
}

static void send_an_unfinished_vector(void)
{
    MPI_Comm graph = get_distributed_graph();
    MPI_Datatype type;

    MPI_Type_vector(HALF, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    FILL(buffer, stream); /* work */
    MPI_Neighbor_alltoall(buffer, 1, type, other, 1, type, graph); /* sent-early, proved */
    MPI_Type_free(&type);
}

static void overwrite_a_piece_in_flight(void)
{
    MPI_Comm graph = get_distributed_graph();

    MPI_Ineighbor_alltoall(BOTH_BUFFERS, graph, &request); /* used-in-flight, proved */
    FILL(buffer, stream); /* work */
    wait_for(&request);
}

static void read_a_piece_in_flight(void)
{
    MPI_Comm graph = get_distributed_graph();

    MPI_Ineighbor_alltoall(BOTH_BUFFERS, graph, &request); /* used-in-flight, likely */
    CHECK(!cuMemcpyAsync(pair, other, BYTES, stream)); /* work */
    wait_for(&request);
}

static void write_the_neighbours_piece_in_a_graph(void)
{
    MPI_Comm graph = get_graph();

    FILL(pair, stream); /* work */
    MPI_Neighbor_allgather(WHOLE(buffer), WHOLE(pair), graph); /* received-early, proved */
}

/* There are two ranks but one neighbour, so the buffer has only one piece. */
static void write_beyond_the_last_piece_in_a_graph(void)
{
    MPI_Comm graph = get_graph();

    FILL(pair + COUNT, stream);
    MPI_Neighbor_allgather(WHOLE(buffer), WHOLE(pair), graph);
}

static void write_the_neighbours_piece_in_a_grid(void)
{
    MPI_Comm line = get_line();

    FILL(pair + peer * COUNT, stream); /* work */
    MPI_Neighbor_alltoall(WHOLE(pair), WHOLE(inbox), line); /* sent-early, proved */
}

static void write_the_pieces_beyond_the_edge_of_a_grid(void)
{
    MPI_Comm line = get_line();

    FILL_PART(buffer, rank * HALF, 1, HALF, stream);
    FILL_PART(other, rank * HALF, 1, HALF, stream);
    MPI_Neighbor_alltoall(buffer, HALF, MPI_INT, other, HALF, MPI_INT, line);
}

/* Unlike those of MPI_Alltoallw, these displacements are as wide as addresses. */
#define TYPED_PIECES(buffer) \
    buffer, (int[]){HALF, HALF}, (MPI_Aint[]){0, BYTES}, (MPI_Datatype[]){MPI_INT, MPI_INT}

static void write_the_end_of_a_typed_piece(void)
{
    MPI_Comm line = get_line();

    FILL_PART(pair, peer * COUNT + HALF - 1, 1, 1, stream); /* work */
    MPI_Neighbor_alltoallw(TYPED_PIECES(pair), TYPED_PIECES(inbox), line); /* sent-early, proved */
}

static void write_between_the_typed_pieces(void)
{
    MPI_Comm line = get_line();

    FILL_PART(pair, HALF, 1, HALF, stream);
    MPI_Neighbor_alltoallw(TYPED_PIECES(pair), TYPED_PIECES(inbox), line);
}

RUN_CASES(send_an_unfinished_vector, overwrite_a_piece_in_flight, read_a_piece_in_flight,
          write_the_neighbours_piece_in_a_graph, write_beyond_the_last_piece_in_a_graph,
          write_the_neighbours_piece_in_a_grid, write_the_pieces_beyond_the_edge_of_a_grid,
          write_the_end_of_a_typed_piece, write_between_the_typed_pieces)
