/* Counts each of the program's calls that sends, puts or gets. */
#include "../watch/payloads.h"
#include "routes.h"

enum { KNOWN_KEYS = 4096, MAX_DATATYPE_FUNCTIONS = 4 };

__thread struct mpi_source mpi_source;
__thread unsigned long sent_count, end_of_own_sends;
static __thread struct send *current_send;

/* The remote keys that are for host memory. This is a hash table, in which a newer key pushes an
 * older one out. */
static ucp_rkey_h host_keys[KNOWN_KEYS];

static ucp_rkey_h *find_key_entry(ucp_rkey_h key)
{
    return &host_keys[hash_pair((uintptr_t)key, 0) % KNOWN_KEYS];
}

/* MPI and NIXL exchange messages of their own, which are no part of the program's payload. */
static bool is_control_traffic(const struct buffer *buffer, const struct payload *payload,
                               const void *return_address)
{
    enum code_owner owner = find_code_owner(return_address);

    if (owner == NIXL_CODE) {
        return !payload->remote_key;
    }
    return owner == STACK_CODE && buffer->type == UCS_MEMORY_TYPE_HOST && is_mpi_intercepted();
}

/* MPI may carry out an accumulate with a get and a put, and the put stands for both. */
static bool is_read_for_accumulate(const struct intercepted_call *call, const struct buffer *buffer)
{
    return buffer->use == USE_WRITE && starts_with(call->name, "MPI_Accumulate");
}

static uint64_t find_senders_line(const struct send *send)
{
    return send->return_address ? find_line(send->return_address, send->call) : 0;
}

static uint32_t describe_call(const struct buffer *buffer, const struct payload *payload,
                              const struct ucx_library *libucp)
{
    uint32_t facts = libucp->has_known_transports ? 0 : UNFOLLOWED;

    if (payload->remote_key) {
        facts |= buffer->use == USE_READ ? PUT : GET;
        facts |= *find_key_entry(payload->remote_key) == payload->remote_key ? HOST_AT_OTHER_END : 0;
    }
    return facts;
}

static void describe_memory(struct description *description, ucs_memory_type_t type,
                            enum memory_origin origin)
{
    description->memory_type = type;
    description->origin = origin;
    if (type == UCS_MEMORY_TYPE_HOST && mpi_source.address) {
        description->memory_type = mpi_source.type;
        description->origin = find_origin(query_allocation(mpi_source.address));
        description->facts |= COPIED_BY_MPI | (mpi_source.is_scattered ? SCATTERED : 0);
    }
    if (description->memory_type != UCS_MEMORY_TYPE_HOST) {
        record_surroundings();
    }
}

static void set_size(struct message *message, size_t size)
{
    bool is_one_sided = message->description.facts & (PUT | GET);

    message->size = size;
    if (size >= (is_one_sided ? LARGE_ONE_SIDED : LARGE_MESSAGE)) {
        message->description.facts |= LARGE;
    }
}

void begin_send(struct send *send, const struct buffer *buffer, const struct payload *payload,
                const struct ucx_library *libucp, const void *return_address)
{
    const struct intercepted_call *mpi_call = current_intercepted_call;
    struct message *message = &send->message;

    /* UCX implements some calls with others, which then see the same payload again. */
    send->is_counted = (payload->remote_key || buffer->use == USE_READ) && payload->count &&
                       !payload->is_atomic &&
                       !(current_send && current_send->data == payload->data) &&
                       !(mpi_call && is_read_for_accumulate(mpi_call, buffer)) &&
                       (mpi_call || !is_control_traffic(buffer, payload, return_address));
    if (!send->is_counted) {
        return;
    }
    struct extent extent = measure_payload(payload);
    *message = (struct message){.description.facts = describe_call(buffer, payload, libucp),
                                .start = extent.start,
                                .end = extent.end};
    describe_memory(&message->description, buffer->type, buffer->origin);
    set_size(message, extent.size);
    send->call = mpi_call ? mpi_call->name : buffer->call;
    send->return_address = !mpi_call                       ? return_address
                           : sent_count < end_of_own_sends ? mpi_call->return_address
                                                           : NULL;
    send->data = payload->data;
    send->outer_send = current_send;
    send->outer_message = current_message;
    current_send = send;
    current_message = message;
    /* A progress thread may take a message up before this call has returned. For a small one that
     * is unlikely, and its line is found only after it has left, which keeps its latency down. */
    if (message->description.facts & LARGE) {
        message->description.line = find_senders_line(send);
        current_message = keep_message(message);
    }
}

void end_send(struct send *send, ucs_status_t status, const void *request,
              const struct ucx_library *libucp)
{
    if (!send->is_counted) {
        return;
    }
    struct message *message = current_message;

    current_send = send->outer_send;
    current_message = send->outer_message;
    sent_count++;
    if ((status != UCS_OK && status != UCS_INPROGRESS) || !message->size) {
        forget_message(message);
        return;
    }
    if (!message->description.line) {
        set_line(message, find_senders_line(send));
    }
    if (status == UCS_INPROGRESS) {
        /* The caller's request lies just after UCP's own. */
        add_alias(keep_message(message), BY_REQUEST,
                  request ? (uintptr_t)request - libucp->request_size : 0);
    } else if (!message->is_kept) {
        count_in_row(&message->description, message->size, 0);
    }
}

void count_send_without_ucx(const struct intercepted_call *call, uintptr_t address, size_t size)
{
    ucs_memory_type_t type = find_memory_type(address);
    struct message message = {
        .description = {.line = find_line(call->return_address, call->name), .facts = NOT_BY_UCX}};

    describe_memory(&message.description, type,
                    type == UCS_MEMORY_TYPE_HOST ? 0 : find_origin(query_allocation(address)));
    set_size(&message, size);
    count_in_row(&message.description, size, 0);
}

EXPORTED ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    struct ucx_library *libucp = identify_call_site(__builtin_return_address(0), LIBUCP).library;
    __typeof__(ucp_ep_rkey_unpack) *real =
        libucp ? find_real_function(libucp, UCP_RKEY_UNPACK, "ucp_ep_rkey_unpack") : NULL;
    ucs_status_t status = real ? real(ep, rkey_buffer, rkey_p) : UCS_ERR_UNSUPPORTED;

    if (status == UCS_OK && libucp->has_known_transports) {
        bool is_host = ((const uint8_t *)rkey_buffer)[PACKED_RKEY_MEMORY_TYPE] == UCS_MEMORY_TYPE_HOST;
        if (is_host || *find_key_entry(*rkey_p) == *rkey_p) {
            *find_key_entry(*rkey_p) = is_host ? *rkey_p : NULL;
        }
    }
    return status;
}

/* Only a generic datatype's own function can say how large a message is, and UCX asks it at once. A
 * program has very few such functions, and each gets one of these hooks. */
typedef size_t size_function(void *state);
static size_function *real_size_functions[MAX_DATATYPE_FUNCTIONS];

static size_t note_packed_size(size_t size)
{
    if (current_send && !current_send->message.size && current_message == &current_send->message) {
        set_size(current_message, size);
    }
    return size;
}

#define SIZE_HOOK(index) \
    static size_t on_packed_size_##index(void *state) \
    { \
        return note_packed_size(real_size_functions[index](state)); \
    }
SIZE_HOOK(0) SIZE_HOOK(1) SIZE_HOOK(2) SIZE_HOOK(3)

EXPORTED ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                            ucp_datatype_t *datatype_p)
{
    static size_function *const hooks[MAX_DATATYPE_FUNCTIONS] = {
        on_packed_size_0, on_packed_size_1, on_packed_size_2, on_packed_size_3};
    struct ucx_library *libucp = identify_call_site(__builtin_return_address(0), LIBUCP).library;
    __typeof__(ucp_dt_create_generic) *real =
        libucp ? find_real_function(libucp, UCP_CREATE_DATATYPE, "ucp_dt_create_generic") : NULL;
    ucp_generic_dt_ops_t hooked = *ops;

    for (int i = 0; i < MAX_DATATYPE_FUNCTIONS && ops->packed_size && options.folder; i++) {
        size_function *found = NULL;
        if (COMPARE_AND_SWAP(real_size_functions[i], &found, ops->packed_size) ||
            found == ops->packed_size) {
            hooked.packed_size = hooks[i];
            break;
        }
    }
    /* UCX copies the functions. */
    return real ? real(&hooked, context, datatype_p) : UCS_ERR_UNSUPPORTED;
}
