/* Races with derived datatypes, and work that writes only in their gaps. */
#include "race_cases.h"

/* `pair` is taken for a matrix with rows of this many elements. */
enum { WIDTH = 32, HEIGHT = 2 * COUNT / WIDTH };

static MPI_Datatype commit(MPI_Datatype type)
{
    MPI_Type_commit(&type);
    return type;
}

static MPI_Datatype make_first_column(void)
{
    MPI_Datatype type;

    MPI_Type_vector(HEIGHT, 1, WIDTH, MPI_INT, &type);
    return commit(type);
}

/* The block has rows 2 to 5 of columns 8 to 11. */
static MPI_Datatype make_block(void)
{
    MPI_Datatype type;

    MPI_Type_create_subarray(2, (int[]){HEIGHT, WIDTH}, (int[]){4, 4}, (int[]){2, 8}, MPI_ORDER_C,
                             MPI_INT, &type);
    return commit(type);
}

/* The structure has the first and the last of four elements. */
static MPI_Datatype make_structure(void)
{
    MPI_Datatype type;

    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 3 * sizeof(int)},
                           (MPI_Datatype[]){MPI_INT, MPI_INT}, &type);
    return commit(type);
}

static void write_the_end_of_a_column(void)
{
    receive_on_host();
    FILL_PART(pair, (HEIGHT - 1) * WIDTH, 1, 1, stream); /* work */
    MPI_Send(pair, 1, make_first_column(), peer, 0, WORLD); /* sent-early, proved */
}

static void write_beside_a_column(void)
{
    receive_on_host();
    FILL_PART(pair, 1, WIDTH, HEIGHT, stream);
    MPI_Send(pair, 1, make_first_column(), peer, 0, WORLD);
}

static void clear_a_column_late(void)
{
    MPI_Datatype column = make_first_column();

    MPI_Isend(outbox, HEIGHT, MPI_INT, peer, 0, WORLD, &partner);
    MEMSET(pair, stream); /* work */
    MPI_Recv(pair, 1, column, peer, 0, WORLD, MPI_STATUS_IGNORE); /* received-early, proved */
}

static void write_the_corner_of_a_block(void)
{
    receive_on_host();
    FILL_PART(pair, 5 * WIDTH + 11, 1, 1, stream); /* work */
    MPI_Send(pair, 1, make_block(), peer, 0, WORLD); /* sent-early, proved */
}

static void write_between_the_rows_of_a_block(void)
{
    receive_on_host();
    FILL_PART(pair, 2 * WIDTH + 12, 1, WIDTH - 4, stream);
    CHECK(!cuMemsetD32Async(pair + 3 * WIDTH + 12, value, WIDTH - 4, stream));
    MPI_Send(pair, 1, make_block(), peer, 0, WORLD);
}

static void overwrite_a_field_in_flight(void)
{
    MPI_Request request;

    receive_on_host();
    MPI_Isend(pair, 8, make_structure(), peer, 0, WORLD, &request); /* used-in-flight, proved */
    FILL_PART(pair, 7 * 4 + 3, 1, 1, stream); /* work */
    wait_for(&request);
}

static void write_between_the_fields_in_flight(void)
{
    MPI_Request request;

    receive_on_host();
    MPI_Isend(pair, 8, make_structure(), peer, 0, WORLD, &request);
    FILL_PART(pair, 2, 4, 8, stream);
    wait_for(&request);
}

RUN_CASES(write_the_end_of_a_column, write_beside_a_column, clear_a_column_late,
          write_the_corner_of_a_block, write_between_the_rows_of_a_block,
          overwrite_a_field_in_flight, write_between_the_fields_in_flight)
