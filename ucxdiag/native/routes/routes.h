/* The ledger: how many bytes each line of the program sent, and by which route. The route is read
 * from the operations that UCX carries out on its transports. docs/architecture.md has the method. */
#pragma once

#include "../abi/uct.h"
#include "../watch/interception.h"

#pragma GCC visibility push(hidden)

/* ledger.c: the file. ucxdiag/watch/ledger.py reads it, and has the same names and layout. */

/* What is known of a message. */
enum fact {
    /* It has at least LARGE_MESSAGE bytes, or LARGE_ONE_SIDED if it is a put or a get. */
    LARGE = 1 << 0,
    PUT = 1 << 1,
    GET = 1 << 2,
    /* A transport read or wrote the program's own buffer, from another process's memory. */
    DIRECT = 1 << 3,
    /* It passed through staging buffers, or was copied out of the GPU. */
    THROUGH_BUFFERS = 1 << 4,
    /* It travelled inside UCX's active messages. */
    IN_MESSAGES = 1 << 5,
    /* It was offered to its receiver, which then chose the route. */
    OFFERED = 1 << 6,
    /* The row is the receiver's account of such messages, and counts for no line. */
    INCOMING = 1 << 7,
    /* The receiver asked the sender to write it. */
    ASKED_FOR = 1 << 8,
    /* The buffer at the other end is in host memory. */
    HOST_AT_OTHER_END = 1 << 9,
    /* A transport was used that only reaches this host, or only this process. */
    SAME_HOST = 1 << 10,
    SAME_PROCESS = 1 << 11,
    /* MPI was given GPU memory, and gave UCX a copy or a datatype to pack. */
    COPIED_BY_MPI = 1 << 12,
    SCATTERED = 1 << 13,
    /* MPI did not give it to UCX. */
    NOT_BY_UCX = 1 << 14,
    /* The transports of this copy of UCX are not followed. */
    UNFOLLOWED = 1 << 15,
    /* It is a put or a get that the CPU copied into or out of the transport. */
    COPIED_IN = 1 << 16,
    /* The receiver gave no address to write it to, as it does for a derived datatype. */
    NO_TARGET = 1 << 17,
};
/* With any of these, the receiver of an offer has acted on it. */
enum { TAKEN_UP = DIRECT | THROUGH_BUFFERS | ASKED_FOR };
enum { LARGE_MESSAGE = 128 << 10, LARGE_ONE_SIDED = 4 << 10, MAX_LANES = 64 };

/* Messages with the same description share a row. */
struct description {
    /* The key of a record that has the line's stack, or 0. */
    uint64_t line;
    /* For an offered message, a key that the receiver arrives at too. */
    uint64_t offer;
    /* A bit for each lane that carried its data. */
    uint64_t lanes;
    uint32_t facts;
    uint16_t memory_type, origin;
};
struct row {
    struct description description;
    /* The third is the sum of its messages' tokens. */
    uint64_t messages, bytes, tokens;
};
/* Adds one message to the row for a description, and returns that row, or NULL if there is none. */
struct row *count_in_row(const struct description *description, size_t size, uint64_t token);
void remove_from_row(struct row *row, size_t size, uint64_t token);
/* Returns the bit for a lane such as "tcp/eth0". */
uint64_t name_lane(const char *name);
void forget_ledger_in_child(void);

/* lines.c: which line of the program a call is from. */

/* Whose code a return address is in. A layer stands between the program and UCX or MPI. */
enum code_owner { PROGRAM_CODE, LAYER_CODE, NIXL_CODE, STACK_CODE };
enum code_owner find_code_owner(const void *return_address);
/* Returns a key for the line that this thread's call is from, and records a new one's stack. */
uint64_t find_line(const void *return_address, const char *call);
/* Finds the unwinder's functions. This takes the loader's lock. */
void prepare_lines(void);
void forget_lines_in_child(void);

/* messages.c: the messages whose routes are still being found out. */

struct message {
    struct description description;
    /* The row that counts it now, which changes as more becomes known. */
    struct row *row;
    /* The range of its buffer, and its payload. For an incoming one, that is the sender's buffer. */
    uintptr_t start, end;
    size_t size;
    /* For an offered message, a hash of its place among those with the same key, or else 0. Sums of
     * these show which of a sender's rows make up which of a receiver's. */
    uint64_t token;
    /* Whether it is in the table. If not, it is on the stack of the call that is sending it. */
    bool is_kept;
};
/* The message that this thread is working on, or NULL. */
extern __thread struct message *current_message;

/* What stands for a message in UCX's later operations. */
enum alias {
    BY_START,
    BY_REQUEST,
    BY_COMPLETION,
    BY_STAGING_BUFFER,
    BY_OUTGOING_ID,
    BY_INCOMING_ID,
};
/* Puts a message into the table, counts it, and returns it there. */
struct message *keep_message(struct message *message);
/* Takes back the count of a message that could not be sent. */
void forget_message(struct message *message);
void set_line(struct message *message, uint64_t line);
void add_alias(struct message *message, enum alias alias, uint64_t value);
struct message *find_by_alias(enum alias alias, uint64_t value);
#define ANY_ADDRESS UINTPTR_MAX
/* Returns a recent message whose range has the address, and whose facts under the mask are these. */
struct message *find_by_address(uintptr_t address, uint32_t mask, uint32_t facts);
/* Returns the oldest incoming message from this address that has not been taken up, or NULL. */
struct message *find_open_offer(uintptr_t start);
void forget_messages_in_child(void);
/* `offer` is 0 except as the message is offered. */
void update_kept_message(struct message *message, uint32_t facts, uint64_t lanes, uint64_t offer);

static inline void add_facts(struct message *message, uint32_t facts, uint64_t lanes)
{
    if (message && message->is_kept) {
        update_kept_message(message, facts, lanes, 0);
    } else if (message) {
        message->description.facts |= facts;
        message->description.lanes |= lanes;
    }
}

static inline bool is_in_message(const struct message *message, uintptr_t address)
{
    return message->start <= address && address < message->end;
}

/* sends.c: the program's calls that send. */

/* The GPU buffer of the MPI call that this thread is in. It is all zeros if that has none. */
extern __thread struct mpi_source {
    uintptr_t address;
    ucs_memory_type_t type;
    bool is_scattered;
} mpi_source;
/* How many messages this thread has given to UCX. */
extern __thread unsigned long sent_count;
/* In a call to MPI, the messages before this count are the call's own. Any others are MPI's work on
 * earlier nonblocking collectives. */
extern __thread unsigned long end_of_own_sends;

/* One UCP call, between begin_send and end_send. */
struct send {
    bool is_counted;
    const void *data;
    /* The program's call that it is for, which may be one to MPI. The address is NULL for none. */
    const char *call;
    const void *return_address;
    struct message message, *outer_message;
    struct send *outer_send;
};
struct payload;
void begin_send(struct send *send, const struct buffer *buffer, const struct payload *payload,
                const struct ucx_library *libucp, const void *return_address);
/* `request` is NULL unless the call has returned one, or was given one. */
void end_send(struct send *send, ucs_status_t status, const void *request,
              const struct ucx_library *libucp);
/* Counts a message that MPI has sent without UCX. */
void count_send_without_ucx(const struct intercepted_call *call, uintptr_t address, size_t size);

/* transports.c */

/* Hooks the functions with which a libucp opens its transports. */
void follow_transports(const struct ucx_library *libucp);

/* operations.c: what each operation on a transport shows of a message. */

/* A transport on one device, such as "tcp/eth0". */
struct lane {
    uint64_t bit;
    /* What any use of it shows. */
    uint32_t facts;
    /* Whether it only copies between the GPU and this process's host memory. */
    bool is_gpu_copy;
};
/* A put or a get. `local` is 0 where a callback copies the data, and `argument` is then its own. */
struct remote_access {
    bool is_get;
    /* Whether the CPU copies the data into or out of the transport. */
    bool is_copied;
    uintptr_t local, remote;
    const void *completion, *argument;
};
/* These two return the message that the operation is for, or NULL. */
struct message *note_remote_access(const struct lane *lane, const struct remote_access *access);
struct message *note_active_message(const struct lane *lane, uint8_t id, uintptr_t data,
                                    const void *argument);
/* Reads a "ready to send" or "ready to receive" that is going out or has come in. */
void note_sent_header(const struct lane *lane, struct message *message, uint8_t id,
                      const void *header);
struct message *note_received_header(const struct lane *lane, uint8_t id, const void *header);
/* UCX is about to copy from or to another process's memory, which it has mapped. */
void note_mapped_access(const struct lane *lane, uintptr_t remote);
void note_staging_memory(uintptr_t start, size_t size);
void forget_staging_memory(uintptr_t start);

/* surroundings.c */

/* Records, once, what decides whether this process could use CUDA IPC or RDMA. */
void record_surroundings(void);
/* Records each origin of GPU memory that the process lets others write to or read. */
void note_gpu_buffer(const struct buffer *buffer);
/* Records that it receives into GPU memory with a derived datatype. */
void note_scattered_receive(void);
void forget_surroundings_in_child(void);

#pragma GCC visibility pop
