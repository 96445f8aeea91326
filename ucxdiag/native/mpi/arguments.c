/* Finds the buffers among the arguments of MPI's calls that communicate. */
#include <string.h>

#include "mpi_calls.h"

enum { NONE = -1 };

/* How many pieces a buffer has, and where they are. */
enum shape {
    ABSENT,
    ONE_PIECE,
    /* These have a piece for each rank: all of one size, or with arrays of counts and displacements,
     * or with an array of datatypes as well. */
    EQUAL_PIECES,
    VARYING_PIECES,
    TYPED_PIECES,
    /* The two buffers of MPI_Reduce_scatter, which has an array of counts and nothing more. */
    ALL_COUNTS,
    OWN_COUNT,
};
enum users { ALL_RANKS, ONLY_ROOT, ALL_BUT_ROOT, ALL_BUT_FIRST, UNLESS_NO_PEER };

/* The numbers here say which argument is which. The datatype comes last, so that any displacements
 * are just before it. */
struct side {
    enum shape shape;
    int buffer, count, datatype;
    enum users users;
    /* The root or the peer. */
    int rank;
};
enum operation_class { POINT_TO_POINT, REDUCTION, GATHERING, NEIGHBOURHOOD, OTHER_COLLECTIVE };
struct communication {
    const char *name;
    enum operation_class class;
    struct side sent, received;
    int communicator;
};

#define P2P(buffer, peer) {ONE_PIECE, buffer, buffer + 1, buffer + 2, UNLESS_NO_PEER, peer}
#define EVERYWHERE(shape, buffer, count, datatype) {shape, buffer, count, datatype, ALL_RANKS, NONE}
#define AT_ROOT(shape, buffer, count, datatype, root) {shape, buffer, count, datatype, ONLY_ROOT, root}
#define NO_BUFFER EVERYWHERE(ABSENT, NONE, NONE, NONE)
#define FIRST_THREE(shape) EVERYWHERE(shape, 0, 1, 2)
#define OPERAND(shape) EVERYWHERE(shape, 0, 2, 3)
#define RESULT(shape) EVERYWHERE(shape, 1, 2, 3)

static const struct communication communications[] = {
    {"send", POINT_TO_POINT, P2P(0, 3), NO_BUFFER, 5},
    {"bsend", POINT_TO_POINT, P2P(0, 3), NO_BUFFER, 5},
    {"rsend", POINT_TO_POINT, P2P(0, 3), NO_BUFFER, 5},
    {"ssend", POINT_TO_POINT, P2P(0, 3), NO_BUFFER, 5},
    {"recv", POINT_TO_POINT, NO_BUFFER, P2P(0, 3), 5},
    {"mrecv", POINT_TO_POINT, NO_BUFFER, FIRST_THREE(ONE_PIECE), NONE},
    {"sendrecv", POINT_TO_POINT, P2P(0, 3), P2P(5, 8), 10},
    {"sendrecv_replace", POINT_TO_POINT, P2P(0, 3), P2P(0, 5), 7},
    {"put", POINT_TO_POINT, P2P(0, 3), NO_BUFFER, NONE},
    {"accumulate", POINT_TO_POINT, P2P(0, 3), NO_BUFFER, NONE},
    {"get", POINT_TO_POINT, NO_BUFFER, P2P(0, 3), NONE},

    {"reduce", REDUCTION, OPERAND(ONE_PIECE), AT_ROOT(ONE_PIECE, 1, 2, 3, 5), 6},
    {"allreduce", REDUCTION, OPERAND(ONE_PIECE), RESULT(ONE_PIECE), 5},
    {"scan", REDUCTION, OPERAND(ONE_PIECE), RESULT(ONE_PIECE), 5},
    {"exscan", REDUCTION, OPERAND(ONE_PIECE), {ONE_PIECE, 1, 2, 3, ALL_BUT_FIRST, NONE}, 5},
    {"reduce_scatter_block", REDUCTION, OPERAND(EQUAL_PIECES), RESULT(ONE_PIECE), 5},
    {"reduce_scatter", REDUCTION, OPERAND(ALL_COUNTS), RESULT(OWN_COUNT), 5},

    {"gather", GATHERING, FIRST_THREE(ONE_PIECE), AT_ROOT(EQUAL_PIECES, 3, 4, 5, 6), 7},
    {"gatherv", GATHERING, FIRST_THREE(ONE_PIECE), AT_ROOT(VARYING_PIECES, 3, 4, 6, 7), 8},
    {"allgather", GATHERING, FIRST_THREE(ONE_PIECE), EVERYWHERE(EQUAL_PIECES, 3, 4, 5), 6},
    {"allgatherv", GATHERING, FIRST_THREE(ONE_PIECE), EVERYWHERE(VARYING_PIECES, 3, 4, 6), 7},

    {"bcast", OTHER_COLLECTIVE, AT_ROOT(ONE_PIECE, 0, 1, 2, 3),
     {ONE_PIECE, 0, 1, 2, ALL_BUT_ROOT, 3}, 4},
    {"scatter", OTHER_COLLECTIVE, AT_ROOT(EQUAL_PIECES, 0, 1, 2, 6),
     EVERYWHERE(ONE_PIECE, 3, 4, 5), 7},
    {"scatterv", OTHER_COLLECTIVE, AT_ROOT(VARYING_PIECES, 0, 1, 3, 7),
     EVERYWHERE(ONE_PIECE, 4, 5, 6), 8},
    {"alltoall", OTHER_COLLECTIVE, FIRST_THREE(EQUAL_PIECES), EVERYWHERE(EQUAL_PIECES, 3, 4, 5), 6},
    {"alltoallv", OTHER_COLLECTIVE, EVERYWHERE(VARYING_PIECES, 0, 1, 3),
     EVERYWHERE(VARYING_PIECES, 4, 5, 7), 8},
    {"alltoallw", OTHER_COLLECTIVE, EVERYWHERE(TYPED_PIECES, 0, 1, 3),
     EVERYWHERE(TYPED_PIECES, 4, 5, 7), 8},

    {"neighbor_allgather", NEIGHBOURHOOD, FIRST_THREE(ONE_PIECE),
     EVERYWHERE(EQUAL_PIECES, 3, 4, 5), 6},
    {"neighbor_allgatherv", NEIGHBOURHOOD, FIRST_THREE(ONE_PIECE),
     EVERYWHERE(VARYING_PIECES, 3, 4, 6), 7},
    {"neighbor_alltoall", NEIGHBOURHOOD, FIRST_THREE(EQUAL_PIECES),
     EVERYWHERE(EQUAL_PIECES, 3, 4, 5), 6},
    {"neighbor_alltoallv", NEIGHBOURHOOD, EVERYWHERE(VARYING_PIECES, 0, 1, 3),
     EVERYWHERE(VARYING_PIECES, 4, 5, 7), 8},
    {"neighbor_alltoallw", NEIGHBOURHOOD, EVERYWHERE(TYPED_PIECES, 0, 1, 3),
     EVERYWHERE(TYPED_PIECES, 4, 5, 7), 8},
};

/* One buffer of a call, as it is being read. */
struct reading {
    const struct intercepted_call *call;
    const struct mpi *mpi;
    /* The caller's rank, and how many pieces a buffer has that has one for each peer. */
    int rank, rank_count;
    /* As in `struct peers`. */
    uint64_t absent;
    struct transfer transfer;
    /* The range of the buffer, which is known even where its layout is not worked out. */
    struct layout range;
    size_t size;
    bool has_gaps, is_incomplete;
};

const struct communication *find_communication(const char *name)
{
    for (size_t i = 0; i < LENGTH(communications); i++) {
        if (!strcmp(name, communications[i].name)) {
            return &communications[i];
        }
    }
    return NULL;
}

int find_request_argument(const struct intercepted_call *call)
{
    enum { MESSAGE_ARGUMENT = 3 };
    const struct communication *communication = call->interceptor.description;
    bool has_info = call->interceptor.variant & PERSISTENT && communication->class != POINT_TO_POINT;

    return (communication->communicator == NONE ? MESSAGE_ARGUMENT : communication->communicator) +
           1 + has_info;
}

bool has_own_payload(const struct intercepted_call *call)
{
    const struct communication *communication = call->interceptor.description;

    /* Of the calls that only have a buffer to receive into, MPI_Get alone has a peer and no
     * communicator. */
    return communication->class == POINT_TO_POINT &&
           (communication->sent.shape != ABSENT ||
            (communication->communicator == NONE && communication->received.rank != NONE));
}

unsigned count_possible_sends(const struct intercepted_call *call)
{
    const struct communication *communication = call->interceptor.description;

    if (communication->class == POINT_TO_POINT && !has_own_payload(call)) {
        return 0;
    }
    bool is_send = communication->class == POINT_TO_POINT && communication->communicator != NONE;
    return is_send ? 1 : UINT32_MAX;
}

static long get_count(const struct reading *reading, int argument)
{
    uintptr_t value = reading->call->arguments[argument];

    return reading->call->interceptor.variant & LARGE_COUNTS ? (long)value : (int)value;
}

/* Reads from an array of counts or displacements. */
static long read_count(const struct reading *reading, int argument, int index)
{
    uintptr_t array = reading->call->arguments[argument];

    if (!array) {
        return 0;
    }
    return reading->call->interceptor.variant & LARGE_COUNTS ? ((long *)array)[index]
                                                             : ((int *)array)[index];
}

static long read_displacement(const struct reading *reading, const struct side *side, int index)
{
    const struct communication *communication = reading->call->interceptor.description;
    const long *array = (long *)reading->call->arguments[side->datatype - 1];

    /* Only MPI_Neighbor_alltoallw has displacements of the type MPI_Aint in its plain form. */
    if (array && side->shape == TYPED_PIECES && communication->class == NEIGHBOURHOOD) {
        return array[index];
    }
    return read_count(reading, side->datatype - 1, index);
}

static void add_piece(struct reading *reading, uintptr_t address, long count,
                      const struct datatype *type)
{
    struct transfer *transfer = &reading->transfer;
    uintptr_t start = address + type->true_start;

    if (count <= 0 || type->size <= 0 || (count > 1 && type->extent <= 0)) {
        return;
    }
    struct span range = make_span(start, (count - 1) * type->extent + type->true_extent);
    if (!reading->range.size) {
        transfer->type = find_memory_type(start);
        transfer->element_size = type->size;
    }
    add_span(&reading->range, range);
    reading->size += count * type->size;
    if ((size_t)(count * type->size) == range.width) {
        add_span(&transfer->layout, range);
        return;
    }
    reading->has_gaps = true;
    if (type->size == type->true_extent) {
        add_span(&transfer->layout, (struct span){start, type->size, type->extent, count});
    } else if (!options.check_races || !query_allocation(start).size ||
               !add_scattered_elements(reading->call, &transfer->layout, address, count, type)) {
        reading->is_incomplete = true;
    }
}

/* Adds the pieces for the ranks from `first` up to `end`, of a buffer that has one for each. */
static void add_pieces(struct reading *reading, const struct side *side, uintptr_t buffer,
                       int first, int end)
{
    uintptr_t datatypes = reading->call->arguments[side->datatype];
    struct datatype type = {0};

    for (int rank = first; rank < end && datatypes; rank++) {
        bool is_equal = side->shape == EQUAL_PIECES, is_typed = side->shape == TYPED_PIECES;
        long count =
            is_equal ? get_count(reading, side->count) : read_count(reading, side->count, rank);
        if (count > 0 && !(rank < 64 && reading->absent >> rank & 1)) {
            mpi_handle handle = is_typed ? read_handle(reading->mpi, datatypes, rank)
                                         : get_handle(reading->mpi, datatypes);
            type = handle == type.handle ? type : describe_datatype(reading->mpi, handle);
            long displacement = is_equal ? rank * count : read_displacement(reading, side, rank);
            add_piece(reading, buffer + displacement * (is_typed ? 1 : type.extent), count, &type);
        }
    }
}

static void add_other_ranks_pieces(struct reading *reading, const struct side *side,
                                   uintptr_t buffer)
{
    add_pieces(reading, side, buffer, 0, reading->rank);
    add_pieces(reading, side, buffer, reading->rank + 1, reading->rank_count);
}

static void add_side(struct reading *reading, const struct side *side, uintptr_t buffer)
{
    long count = 0;

    if (side->shape == ONE_PIECE) {
        count = get_count(reading, side->count);
    } else if (side->shape == OWN_COUNT) {
        count = read_count(reading, side->count, reading->rank);
    } else if (side->shape == ALL_COUNTS) {
        for (int rank = 0; rank < reading->rank_count; rank++) {
            count += read_count(reading, side->count, rank);
        }
    } else {
        add_pieces(reading, side, buffer, 0, reading->rank_count);
    }
    if (count > 0) {
        mpi_handle handle = get_handle(reading->mpi, reading->call->arguments[side->datatype]);
        struct datatype type = describe_datatype(reading->mpi, handle);
        add_piece(reading, buffer, count, &type);
    }
}

/* The arguments for a buffer that this rank does not use may hold anything. */
static bool is_used(const struct reading *reading, const struct side *side)
{
    int rank = side->rank == NONE ? 0 : (int)reading->call->arguments[side->rank];

    switch (side->users) {
    case ONLY_ROOT:
        return rank == reading->rank;
    case ALL_BUT_ROOT:
    case ALL_BUT_FIRST:
        return rank != reading->rank;
    case UNLESS_NO_PEER:
        return rank != reading->mpi->proc_null;
    default:
        return side->shape != ABSENT;
    }
}

/* With MPI_IN_PLACE for the buffer to send, the data comes from the buffer to receive into. */
static void read_in_place(const struct communication *communication, struct reading *sent,
                          struct reading *received)
{
    const struct side *side = &communication->received;
    uintptr_t buffer = sent->call->arguments[side->buffer];

    if (communication->class == GATHERING) {
        /* The root of a plain gather sends its own piece to nobody. */
        if (side->users == ALL_RANKS) {
            add_pieces(sent, side, buffer, sent->rank, sent->rank + 1);
        }
        add_other_ranks_pieces(received, side, buffer);
    } else {
        add_side(sent, communication->class == REDUCTION ? &communication->sent : side, buffer);
        sent->transfer.is_received = is_used(sent, side);
    }
}

/* UCX is given a contiguous buffer of a send or a receive as it is, and it is checked there. */
static void check_memory(const struct communication *communication, const struct reading *reading)
{
    const struct transfer *transfer = &reading->transfer;
    bool is_collective = communication->class != POINT_TO_POINT;

    if (transfer->type != UCS_MEMORY_TYPE_HOST && (reading->has_gaps || is_collective)) {
        struct buffer buffer = {.call = transfer->call,
                                .address = reading->range.start,
                                .size = reading->range.end - reading->range.start,
                                .use = transfer->is_sent ? USE_READ : USE_WRITE,
                                .type = transfer->type};
        /* A send with a derived datatype is counted when UCX is given it. */
        if (is_collective || reading->call->interceptor.variant & PERSISTENT) {
            INCREMENT(mpi_buffers);
        }
        check_mpi_buffer(&buffer, !reading->has_gaps && reading->range.size == buffer.size);
    }
}

static void finish_reading(const struct communication *communication, struct reading *reading,
                           struct call_buffers *buffers)
{
    if (!reading->range.size) {
        return;
    }
    check_memory(communication, reading);
    if (reading->transfer.type != UCS_MEMORY_TYPE_HOST && !buffers->source.address &&
        (reading->transfer.is_sent || communication->class != POINT_TO_POINT)) {
        buffers->source =
            (struct mpi_source){reading->range.start, reading->transfer.type, reading->has_gaps};
    }
    if (reading->has_gaps && reading->transfer.is_received &&
        reading->transfer.type != UCS_MEMORY_TYPE_HOST) {
        note_scattered_receive();
    }
    if (has_own_payload(reading->call) &&
        (reading->transfer.is_sent || communication->sent.shape == ABSENT)) {
        buffers->payload_address = reading->range.start;
        buffers->payload_size = reading->size;
    }
    free_layout(&reading->range);
    if (reading->is_incomplete) {
        free_layout(&reading->transfer.layout);
    } else {
        buffers->transfers[buffers->count++] = reading->transfer;
    }
}

/* The null pointer is MPI_BOTTOM, with which only the datatype says where the memory is. */
static bool is_on_host(const struct intercepted_call *call, const struct side *side)
{
    uintptr_t buffer = side->shape == ABSENT ? 0 : call->arguments[side->buffer];

    return side->shape == ABSENT || (buffer && find_memory_type(buffer) == UCS_MEMORY_TYPE_HOST);
}

bool has_only_host_buffers(const struct intercepted_call *call)
{
    const struct communication *communication = call->interceptor.description;

    return is_on_host(call, &communication->sent) && is_on_host(call, &communication->received);
}

bool read_buffers(const struct intercepted_call *call, struct call_buffers *buffers)
{
    const struct communication *communication = call->interceptor.description;
    const struct mpi *mpi = get_mpi(call);
    struct reading sent = {.call = call,
                           .mpi = mpi,
                           .transfer = {.call = call->name, .return_address = call->return_address}};
    struct peers peers = {0};

    buffers->count = 0;
    buffers->payload_size = 0;
    buffers->source = (struct mpi_source){0};
    if (communication->class != POINT_TO_POINT &&
        !read_peers(mpi, get_handle(mpi, call->arguments[communication->communicator]),
                    communication->class == NEIGHBOURHOOD, &peers)) {
        return false;
    }
    sent.rank = peers.rank;
    sent.absent = peers.absent;
    struct reading received = sent;
    sent.rank_count = peers.destinations;
    received.rank_count = peers.sources;
    bool is_sending = is_used(&sent, &communication->sent);
    bool is_receiving = is_used(&sent, &communication->received);
    uintptr_t source = is_sending ? call->arguments[communication->sent.buffer] : 0;
    uintptr_t target = is_receiving ? call->arguments[communication->received.buffer] : 0;

    sent.transfer.is_sent = received.transfer.is_received = true;
    if (communication->class != POINT_TO_POINT && source == mpi->in_place) {
        if (is_receiving || communication->received.users == ALL_BUT_FIRST) {
            read_in_place(communication, &sent, &received);
        }
    } else if (is_sending && communication->class != POINT_TO_POINT && target == mpi->in_place) {
        /* The root of a scatter leaves its own piece where it is. */
        add_other_ranks_pieces(&sent, &communication->sent, source);
    } else {
        if (is_sending) {
            add_side(&sent, &communication->sent, source);
        }
        /* MPI_Sendrecv_replace has one buffer for both. */
        sent.transfer.is_received = is_sending && is_receiving &&
                                    communication->sent.buffer == communication->received.buffer;
        if (is_receiving && !sent.transfer.is_received && target != mpi->in_place) {
            add_side(&received, &communication->received, target);
        }
    }
    finish_reading(communication, &sent, buffers);
    finish_reading(communication, &received, buffers);
    return true;
}

void free_buffers(struct call_buffers *buffers)
{
    for (unsigned i = 0; i < buffers->count; i++) {
        free_layout(&buffers->transfers[i].layout);
    }
}
