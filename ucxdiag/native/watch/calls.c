/* UCP's calls that take a buffer. Each has at most seven arguments, all integers or pointers. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "watch.h"

/* Where a call has its datatype: nowhere, in an argument, or in a ucp_request_param_t. */
enum datatype_in { BYTES, ARGUMENT, PARAMETERS, MAP_PARAMETERS };

/* Name, use, the buffer's argument and the datatype's. The count follows the buffer. */
#define EACH_CALL(X) \
    X(ucp_tag_send_nbx, READS, 1, PARAMETERS, 4) \
    X(ucp_tag_send_sync_nbx, READS, 1, PARAMETERS, 4) \
    X(ucp_tag_recv_nbx, WRITES, 1, PARAMETERS, 5) \
    X(ucp_tag_msg_recv_nbx, WRITES, 1, PARAMETERS, 4) \
    X(ucp_stream_send_nbx, READS, 1, PARAMETERS, 3) \
    X(ucp_stream_recv_nbx, WRITES, 1, PARAMETERS, 4) \
    X(ucp_am_send_nbx, READS, 4, PARAMETERS, 6) \
    X(ucp_am_recv_data_nbx, WRITES, 2, PARAMETERS, 4) \
    X(ucp_put_nbx, READS, 1, PARAMETERS, 5) \
    X(ucp_get_nbx, WRITES, 1, PARAMETERS, 5) \
    X(ucp_tag_send_nb, READS, 1, ARGUMENT, 3) \
    X(ucp_tag_send_nbr, READS, 1, ARGUMENT, 3) \
    X(ucp_tag_send_sync_nb, READS, 1, ARGUMENT, 3) \
    X(ucp_tag_recv_nb, WRITES, 1, ARGUMENT, 3) \
    X(ucp_tag_recv_nbr, WRITES, 1, ARGUMENT, 3) \
    X(ucp_tag_msg_recv_nb, WRITES, 1, ARGUMENT, 3) \
    X(ucp_stream_send_nb, READS, 1, ARGUMENT, 3) \
    X(ucp_stream_recv_nb, WRITES, 1, ARGUMENT, 3) \
    X(ucp_am_send_nb, READS, 2, ARGUMENT, 4) \
    X(ucp_put_nb, READS, 1, BYTES, 0) \
    X(ucp_put_nbi, READS, 1, BYTES, 0) \
    X(ucp_put, READS, 1, BYTES, 0) \
    X(ucp_get_nb, WRITES, 1, BYTES, 0) \
    X(ucp_get_nbi, WRITES, 1, BYTES, 0) \
    X(ucp_get, WRITES, 1, BYTES, 0) \
    X(ucp_mem_map, REGISTERS, 0, MAP_PARAMETERS, 1)

#define INDEX(name, ...) INDEX_##name,
enum { EACH_CALL(INDEX) CALLS };
_Static_assert((int)CALLS <= (int)MAX_FUNCTIONS, "each copy has room for every call");

#define DESCRIBE(name, use, buffer, datatype_in, datatype) \
    {#name, use, datatype_in, buffer, datatype},
static const struct call {
    const char *name;
    enum use use;
    enum datatype_in datatype_in;
    int buffer, datatype;
} calls[] = {EACH_CALL(DESCRIBE)};

/* These begin alike in every release. */
struct request_parameters {
    uint32_t fields, flags;
    word request, callback, datatype;
};
struct map_parameters {
    word fields, address, length;
    unsigned flags;
};
enum { HAS_DATATYPE = 8, HAS_ADDRESS_AND_LENGTH = 3, HAS_FLAGS = 4, ALLOCATE = 2 };
enum { CLASS_MASK = 7, CONTIGUOUS = 0, IOV = 2, SIZE_SHIFT = 3, ONE_BYTE = 1 << SIZE_SHIFT };

static word datatype_of(const struct call *call, const word *arguments)
{
    const struct request_parameters *parameters = (void *)arguments[call->datatype];

    if (call->datatype_in == PARAMETERS && parameters && parameters->fields & HAS_DATATYPE) {
        return parameters->datatype;
    }
    return call->datatype_in == ARGUMENT ? arguments[call->datatype] : ONE_BYTE;
}

static void check_range(struct buffer *buffer, word address, size_t size)
{
    buffer->address = address;
    buffer->size = size;
    /* An old call may be a wrapper of a new one. */
    if (passing && passing->address == address && passing->size == size) {
        buffer->type = passing->type;
    } else if (size) {
        check_buffer(buffer);
    }
}

static void check_arguments(const struct call *call, const word *arguments, struct buffer *buffer)
{
    word datatype = datatype_of(call, arguments);
    word address = arguments[call->buffer], count = arguments[call->buffer + 1];

    if (call->datatype_in == MAP_PARAMETERS) {
        const struct map_parameters *map = (void *)arguments[call->datatype];
        if (map && (map->fields & HAS_ADDRESS_AND_LENGTH) == HAS_ADDRESS_AND_LENGTH &&
            map->address && !(map->fields & HAS_FLAGS && map->flags & ALLOCATE)) {
            check_range(buffer, map->address, map->length);
        }
    } else if ((datatype & CLASS_MASK) == CONTIGUOUS) {
        check_range(buffer, address, count * (datatype >> SIZE_SHIFT));
    } else if ((datatype & CLASS_MASK) == IOV) {
        /* Backwards, since UCX goes by the first piece. */
        for (const word(*pieces)[2] = (void *)address; count--;) {
            check_range(buffer, pieces[count][0], pieces[count][1]);
        }
    } else if (count) {
        COUNT(opaque); /* The caller's own callbacks read it. */
    }
}

static void note_sizes(int index, const struct buffer *buffer, bool size_is_known)
{
    bool tagged = !strncmp(calls[index].name, "ucp_tag", strlen("ucp_tag"));
    size_t size = size_is_known ? buffer->size : SIZE_MAX >> 1;

    counts.sending = tagged && size_is_known && buffer->use == READS ? size : 0;
    if (buffer->use == WRITES && size > counts.largest_receive) {
        counts.largest_receive = size;
    }
}

typedef word ucp_function(word, word, word, word, word, word, word);

static word pass_on(int index, const word *a, const void *return_address)
{
    /* A tail call from one of these to another would seem to come from here. */
    static __thread struct copy *current;
    const struct call *call = &calls[index];
    struct copy *outer_copy = current;
    const struct buffer *outer = passing;
    struct buffer buffer = {.call = call->name, .use = call->use};
    struct copy *copy = call_site(return_address, LIBUCP).copy;

    if (current && current != copy && object_at(return_address) == object_at(calls)) {
        copy = current;
    }
    ucp_function *real = copy ? real_function(copy, index, call->name) : NULL;
    word result;

    if (!real) {
        dprintf(STDERR_FILENO, "symbol lookup error: undefined symbol: %s\n", call->name);
        _exit(127);
    }
    if (options.folder) {
        int saved = errno;
        any_call_seen = true;
        check_arguments(call, a, &buffer);
        note_sizes(index, &buffer, (datatype_of(call, a) & CLASS_MASK) == CONTIGUOUS);
        errno = saved;
    }
    passing = &buffer;
    current = copy;
    result = real(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
    current = outer_copy;
    passing = outer;
    return result;
}

#define DEFINE(name, ...) \
    EXPORTED word name(word a, word b, word c, word d, word e, word f, word g) \
    { \
        const word arguments[] = {a, b, c, d, e, f, g}; \
        return pass_on(INDEX_##name, arguments, __builtin_return_address(0)); \
    }
EACH_CALL(DEFINE)
