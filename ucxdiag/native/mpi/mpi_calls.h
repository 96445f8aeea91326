/* Sees the program's calls to MPI, and so buffers that never reach UCX as they are: those of
 * reductions and of derived datatypes. MPI's headers are not needed, since one build must work with
 * every MPI. */
#pragma once

#include "../races/transfers.h"
#include "../routes/routes.h"

#pragma GCC visibility push(hidden)

/* A handle of any type. It is a pointer in Open MPI and an int in MPICH. */
typedef uintptr_t mpi_handle;

/* libraries.c: what differs from one MPI to another. */

/* The ways to build a datatype. Those from INDEXED to STRUCT list their blocks one by one. */
enum combiner {
    NAMED, DUP, RESIZED, CONTIGUOUS, VECTOR, HVECTOR, SUBARRAY,
    INDEXED, HINDEXED, INDEXED_BLOCK, HINDEXED_BLOCK, STRUCT, OTHER_COMBINER,
};

struct mpi {
    size_t handle_size;
    uintptr_t in_place;
    int proc_null, order_c, cartesian, distributed_graph;
    int combiners[OTHER_COMBINER];
    mpi_handle datatype_null;
    int (*get_type_size)(mpi_handle type, long long *size);
    int (*get_extent)(mpi_handle type, intptr_t *lower_bound, intptr_t *extent);
    int (*get_true_extent)(mpi_handle type, intptr_t *lower_bound, intptr_t *extent);
    int (*get_envelope)(mpi_handle type, int *ints, int *addresses, int *parts, int *combiner);
    int (*get_contents)(mpi_handle type, int int_count, int address_count, int part_count,
                        int *ints, long *addresses, void *parts);
    /* These two are NULL before MPI 4.0. */
    int (*get_large_envelope)(mpi_handle type, long *ints, long *addresses, long *counts,
                              long *parts, int *combiner);
    int (*get_large_contents)(mpi_handle type, long int_count, long address_count, long count_count,
                              long part_count, int *ints, long *addresses, long *counts,
                              void *parts);
    int (*free_type)(void *type);
    int (*get_rank)(mpi_handle communicator, int *rank);
    int (*get_rank_count)(mpi_handle communicator, int *count);
    int (*test_inter)(mpi_handle communicator, int *is_intercommunicator);
    int (*test_topology)(mpi_handle communicator, int *topology);
    int (*get_dimensions)(mpi_handle communicator, int *count);
    int (*shift)(mpi_handle communicator, int dimension, int step, int *before, int *after);
    int (*count_neighbours)(mpi_handle communicator, int rank, int *count);
    int (*count_edges)(mpi_handle communicator, int *sources, int *destinations, int *is_weighted);
};
/* Returns a number for the MPI that a function leads to, or -1 if that MPI is not of a known kind. */
int identify_mpi(const void *function);
/* Returns the MPI of a call. */
const struct mpi *get_mpi(const struct intercepted_call *call);
/* Returns a handle that was passed by value, or the one at an index of an array. */
mpi_handle get_handle(const struct mpi *mpi, uintptr_t argument);
mpi_handle read_handle(const struct mpi *mpi, uintptr_t array, size_t index);

/* An interceptor's variant has these flags, and above them the number of its MPI. */
enum { NONBLOCKING = 1, PERSISTENT = 2, LARGE_COUNTS = 4, MPI_NUMBER_SHIFT = 8 };

/* datatypes.c: the bytes of a buffer. */

struct datatype {
    mpi_handle handle;
    /* It is 0 if the handle is not a datatype. */
    long long size;
    intptr_t extent, true_start, true_extent;
};
struct datatype describe_datatype(const struct mpi *mpi, mpi_handle handle);
/* Adds `count` elements to a layout, where the datatype has gaps within an element. Returns false
 * if they are not worked out, which takes time. */
bool add_scattered_elements(const struct intercepted_call *call, struct layout *layout,
                            uintptr_t address, size_t count, const struct datatype *type);
/* Handles MPI_Type_commit and MPI_Type_free. */
int on_datatype_change(const struct intercepted_call *call);

/* peers.c */

struct peers {
    /* The caller's own rank, and how many ranks it receives from and sends to. */
    int rank, sources, destinations;
    /* A bit for each neighbour that is MPI_PROC_NULL, at the edge of a grid. */
    uint64_t absent;
};
/* Returns false for an intercommunicator, or for one that is not fit for the call. */
bool read_peers(const struct mpi *mpi, mpi_handle communicator, bool are_neighbours,
                struct peers *peers);

/* arguments.c: the buffers among a call's arguments. */

struct communication;
/* A call sends from one buffer at most, and receives into one. */
struct call_buffers {
    unsigned count;
    struct transfer transfers[2];
    /* What a send, put or get moves. The size is 0 for any other call. */
    uintptr_t payload_address;
    size_t payload_size;
    struct mpi_source source;
};
/* Returns the operation with this name, such as "allreduce", or NULL. */
const struct communication *find_communication(const char *name);
/* Returns which argument of a nonblocking or persistent call is its request. */
int find_request_argument(const struct intercepted_call *call);
/* Returns whether it is a send, a put or a get, and not a receive or a collective. */
bool has_own_payload(const struct intercepted_call *call);
/* Returns how many messages of its own the call may give to UCX. */
unsigned count_possible_sends(const struct intercepted_call *call);
/* Returns true for most calls that have no GPU memory, and is quicker than read_buffers. */
bool has_only_host_buffers(const struct intercepted_call *call);
/* Checks the memory of a call's buffers, and lists those that are to be checked for races. Returns
 * false for a call whose arguments are not understood. */
bool read_buffers(const struct intercepted_call *call, struct call_buffers *buffers);
void free_buffers(struct call_buffers *buffers);

/* calls.c */

/* Counts a payload that MPI has kept from UCX, as MPICH does within a host. `earlier_count` is
 * `sent_count` from before the call. */
void count_unless_sent(const struct intercepted_call *call, const struct call_buffers *buffers,
                       unsigned long earlier_count);

/* requests.c: requests, from their start to their completion. */

/* Takes over the buffers of a nonblocking or persistent call that has succeeded. */
void add_request(const struct intercepted_call *call, struct call_buffers *buffers);
/* Returns whether the function with this name, such as "waitall", starts or ends requests. If so,
 * this fills in the interceptor's handler and description. */
bool find_request_handler(const char *name, struct interceptor *found);

#pragma GCC visibility pop
