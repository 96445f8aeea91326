/* What a UCP call was given to send, receive into or register, read from its arguments. */
#pragma once

#include "../races/transfers.h"

#pragma GCC visibility push(hidden)

/* This is ucp_dt_make_contig(1), the datatype of a call that names none. */
enum { BYTES = 1 << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG };

struct payload {
    /* The datatype says whether this is the buffer itself or a list of pieces. */
    const void *data;
    size_t count;
    ucp_datatype_t datatype;
    /* Where an atomic operation is to put its result, or NULL. */
    const void *reply;
    /* The memory type that the caller names, or NULL. */
    const ucs_memory_type_t *declared_type;
    /* Whether UCX takes the type from the caller. It does so from a memory handle and when it
     * registers memory, but recent releases check a transfer that is said to be on the GPU. */
    bool is_type_settled;
    /* The request, if the caller has it in memory of its own and so never frees it. */
    const void *own_request;
    /* This is NULL unless it is a put or a get. */
    ucp_rkey_h remote_key;
    bool is_atomic;
};

static inline struct payload describe(const void *data, size_t count, ucp_datatype_t datatype)
{
    return (struct payload){.data = data, .count = count, .datatype = datatype};
}

static inline struct payload with_remote_key(struct payload payload, ucp_rkey_h key)
{
    payload.remote_key = key;
    return payload;
}

static inline struct payload with_own_request(struct payload payload, const void *request)
{
    payload.own_request = request;
    return payload;
}

struct payload describe_with_param(const void *data, size_t count,
                                   const ucp_request_param_t *param);
struct payload describe_atomic(const void *operand, size_t count, const ucp_request_param_t *param);
/* The payload is empty where ucp_mem_map is to allocate the memory itself. */
struct payload describe_mapping(const ucp_mem_map_params_t *params);

/* Checks and counts each buffer of a payload. `buffer` comes with its call and use, and is filled
 * in as the one whose type UCX will detect. */
void check_payload(struct buffer *buffer, const struct payload *payload);
/* The range that a payload lies in, and its size. They are 0 for a generic datatype. */
struct extent {
    uintptr_t start, end;
    size_t size;
};
struct extent measure_payload(const struct payload *payload);
/* Adds the payload's bytes to a layout, unless only the caller's callbacks can find them. */
void add_payload_to_layout(struct layout *layout, const struct payload *payload);

/* ucp_transfers.c. These are called before and after the real function. `request` is the one that
 * it has returned, or NULL. */
void begin_ucp_transfer(struct transfer *transfer, const struct buffer *buffer,
                        const struct payload *payload, const void *return_address);
void end_ucp_transfer(struct transfer *transfer, const struct payload *payload,
                      struct ucx_library *libucp, ucs_status_ptr_t request);

#pragma GCC visibility pop
