/* Finds the ranks that a collective has a piece for: all of them, or a rank's neighbours. */
#include "mpi_calls.h"

enum { MAX_DIMENSIONS = 32 };

static bool read_grid(const struct mpi *mpi, mpi_handle communicator, struct peers *peers)
{
    int dimensions;

    if (mpi->get_dimensions(communicator, &dimensions) || dimensions > MAX_DIMENSIONS) {
        return false;
    }
    peers->sources = peers->destinations = 2 * dimensions;
    for (int i = 0; i < dimensions; i++) {
        int before, after;
        if (mpi->shift(communicator, i, 1, &before, &after)) {
            return false;
        }
        peers->absent |= (uint64_t)(before == mpi->proc_null) << 2 * i |
                         (uint64_t)(after == mpi->proc_null) << (2 * i + 1);
    }
    return true;
}

static bool read_neighbours(const struct mpi *mpi, mpi_handle communicator, struct peers *peers)
{
    int topology, is_weighted;

    if (mpi->test_topology(communicator, &topology)) {
        return false;
    }
    if (topology == mpi->cartesian) {
        return read_grid(mpi, communicator, peers);
    }
    if (topology == mpi->distributed_graph) {
        return !mpi->count_edges(communicator, &peers->sources, &peers->destinations, &is_weighted);
    }
    /* What is left is a graph, or else MPI_UNDEFINED, which is negative. */
    if (topology < 0 || mpi->count_neighbours(communicator, peers->rank, &peers->sources)) {
        return false;
    }
    peers->destinations = peers->sources;
    return true;
}

bool read_peers(const struct mpi *mpi, mpi_handle communicator, bool are_neighbours,
                struct peers *peers)
{
    int is_intercommunicator;

    if (mpi->test_inter(communicator, &is_intercommunicator) || is_intercommunicator ||
        mpi->get_rank(communicator, &peers->rank) ||
        mpi->get_rank_count(communicator, &peers->sources)) {
        return false;
    }
    peers->destinations = peers->sources;
    return !are_neighbours || read_neighbours(mpi, communicator, peers);
}
