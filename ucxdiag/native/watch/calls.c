/* The hooks on UCP's calls that take a buffer. Each checks the buffer, and calls the real function
 * in the caller's own copy of UCX. */
#include <errno.h>
#include <unistd.h>

#include "../routes/routes.h"
#include "payloads.h"

struct ucp_function {
    const char *name;
    /* Its place in a libucp's `real_functions`. */
    int index;
    enum buffer_use use;
};

/* A call in progress. Calls nest, since an old function may wrap a new one, and a callback may
 * make calls of its own. */
struct call {
    struct buffer buffer;
    struct transfer transfer;
    struct send send;
    const struct buffer *outer_buffer;
    struct ucx_library *outer_libucp;
};

static __thread struct ucx_library *current_libucp;

static struct ucx_library *find_callers_libucp(const void *return_address)
{
    struct ucx_library *libucp = identify_call_site(return_address, LIBUCP).library;

    /* A tail call from one of UCP's functions to another seems to come from the outer hook. */
    if (current_libucp && current_libucp != libucp &&
        find_object_at(return_address) == find_object_at(&options)) {
        return current_libucp;
    }
    return libucp;
}

/* Checks the payload, makes `call` this thread's current call, and returns the real function. */
static void *begin_call(struct call *call, const struct ucp_function *function,
                        const struct payload *payload, const void *return_address)
{
    struct ucx_library *libucp = find_callers_libucp(return_address);
    void *real = libucp ? find_real_function(libucp, function->index, function->name) : NULL;

    if (!real) {
        /* Without this library, the dynamic linker would have ended the program in the same way. */
        dprintf(STDERR_FILENO, "symbol lookup error: undefined symbol: %s\n", function->name);
        _exit(127);
    }
    /* The rest of these two is left unset, since clearing it would slow every message. */
    call->transfer.layout.size = 0;
    call->send.is_counted = false;
    call->buffer = (struct buffer){.call = function->name, .use = function->use};
    call->outer_buffer = current_buffer;
    call->outer_libucp = current_libucp;
    if (options.folder) {
        int saved_errno = errno;
        any_call_seen = true;
        check_payload(&call->buffer, payload);
        if (options.check_races && !current_buffer) {
            begin_ucp_transfer(&call->transfer, &call->buffer, payload, return_address);
        }
        begin_send(&call->send, &call->buffer, payload, libucp, return_address);
        errno = saved_errno;
    }
    current_buffer = &call->buffer;
    current_libucp = libucp;
    return real;
}

/* `result` is NULL, a request, or a status in the form of a pointer. */
static void end_call(struct call *call, const struct payload *payload, ucs_status_ptr_t result)
{
    bool is_status = (intptr_t)result <= UCS_INPROGRESS && (intptr_t)result >= UCS_ERR_LAST;
    ucs_status_ptr_t request = is_status ? NULL : result;

    end_send(&call->send, is_status ? (intptr_t)result : UCS_INPROGRESS,
             request ? request : payload->own_request, current_libucp);
    end_ucp_transfer(&call->transfer, payload, current_libucp, request);
    current_buffer = call->outer_buffer;
    current_libucp = call->outer_libucp;
}

/* Checks a hook's payload, calls the real function with these arguments, and gives its result. */
#define CHECK_AND_CALL(name, arguments, use, described_payload) \
    ({ \
        static const struct ucp_function function = {#name, __COUNTER__, use}; \
        const struct payload payload = described_payload; \
        struct call call; \
        __typeof__(name) *real = \
            begin_call(&call, &function, &payload, __builtin_return_address(0)); \
        __auto_type outcome = real arguments; \
        end_call(&call, &payload, (ucs_status_ptr_t)(intptr_t)outcome); \
        outcome; \
    })

EXPORTED ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                          ucp_datatype_t datatype, ucp_tag_t tag,
                                          ucp_send_callback_t cb)
{
    return CHECK_AND_CALL(ucp_tag_send_nb, (ep, buffer, count, datatype, tag, cb),
                          USE_READ, describe(buffer, count, datatype));
}

EXPORTED ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                                       ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    return CHECK_AND_CALL(ucp_tag_send_nbr, (ep, buffer, count, datatype, tag, req),
                          USE_READ, with_own_request(describe(buffer, count, datatype), req));
}

EXPORTED ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                           ucp_tag_t tag, const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_tag_send_nbx, (ep, buffer, count, tag, param),
                          USE_READ, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                               ucp_datatype_t datatype, ucp_tag_t tag,
                                               ucp_send_callback_t cb)
{
    return CHECK_AND_CALL(ucp_tag_send_sync_nb, (ep, buffer, count, datatype, tag, cb),
                          USE_READ, describe(buffer, count, datatype));
}

EXPORTED ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                                ucp_tag_t tag, const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_tag_send_sync_nbx, (ep, buffer, count, tag, param),
                          USE_READ, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                          ucp_datatype_t datatype, ucp_tag_t tag,
                                          ucp_tag_t tag_mask, ucp_tag_recv_callback_t cb)
{
    return CHECK_AND_CALL(ucp_tag_recv_nb, (worker, buffer, count, datatype, tag, tag_mask, cb),
                          USE_WRITE, describe(buffer, count, datatype));
}

EXPORTED ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                                       ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                       void *req)
{
    return CHECK_AND_CALL(ucp_tag_recv_nbr, (worker, buffer, count, datatype, tag, tag_mask, req),
                          USE_WRITE, describe(buffer, count, datatype));
}

EXPORTED ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                           ucp_tag_t tag, ucp_tag_t tag_mask,
                                           const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_tag_recv_nbx, (worker, buffer, count, tag, tag_mask, param),
                          USE_WRITE, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                              ucp_datatype_t datatype, ucp_tag_message_h message,
                                              ucp_tag_recv_callback_t cb)
{
    return CHECK_AND_CALL(ucp_tag_msg_recv_nb, (worker, buffer, count, datatype, message, cb),
                          USE_WRITE, describe(buffer, count, datatype));
}

EXPORTED ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                               ucp_tag_message_h message,
                                               const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_tag_msg_recv_nbx, (worker, buffer, count, message, param),
                          USE_WRITE, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                             ucp_datatype_t datatype, ucp_send_callback_t cb,
                                             unsigned flags)
{
    return CHECK_AND_CALL(ucp_stream_send_nb, (ep, buffer, count, datatype, cb, flags),
                          USE_READ, describe(buffer, count, datatype));
}

EXPORTED ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                              const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_stream_send_nbx, (ep, buffer, count, param),
                          USE_READ, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                             ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                             size_t *length, unsigned flags)
{
    return CHECK_AND_CALL(ucp_stream_recv_nb, (ep, buffer, count, datatype, cb, length, flags),
                          USE_WRITE, describe(buffer, count, datatype));
}

EXPORTED ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count,
                                              size_t *length, const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_stream_recv_nbx, (ep, buffer, count, length, param),
                          USE_WRITE, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                         ucp_datatype_t datatype, ucp_send_callback_t cb,
                                         unsigned flags)
{
    return CHECK_AND_CALL(ucp_am_send_nb, (ep, id, buffer, count, datatype, cb, flags),
                          USE_READ, describe(buffer, count, datatype));
}

EXPORTED ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header,
                                          size_t header_length, const void *buffer, size_t count,
                                          const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_am_send_nbx, (ep, id, header, header_length, buffer, count, param),
                          USE_READ, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                               size_t count, const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_am_recv_data_nbx, (worker, data_desc, buffer, count, param),
                          USE_WRITE, describe_with_param(buffer, count, param));
}

EXPORTED ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                              ucp_rkey_h rkey)
{
    return CHECK_AND_CALL(ucp_put, (ep, buffer, count, remote_addr, rkey),
                          USE_READ, with_remote_key(describe(buffer, count, BYTES), rkey));
}

EXPORTED ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t count,
                                  uint64_t remote_addr, ucp_rkey_h rkey)
{
    return CHECK_AND_CALL(ucp_put_nbi, (ep, buffer, count, remote_addr, rkey),
                          USE_READ, with_remote_key(describe(buffer, count, BYTES), rkey));
}

EXPORTED ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                     uint64_t remote_addr, ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return CHECK_AND_CALL(ucp_put_nb, (ep, buffer, count, remote_addr, rkey, cb),
                          USE_READ, with_remote_key(describe(buffer, count, BYTES), rkey));
}

EXPORTED ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                      uint64_t remote_addr, ucp_rkey_h rkey,
                                      const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_put_nbx, (ep, buffer, count, remote_addr, rkey, param),
                          USE_READ, with_remote_key(describe_with_param(buffer, count, param), rkey));
}

EXPORTED ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                              ucp_rkey_h rkey)
{
    return CHECK_AND_CALL(ucp_get, (ep, buffer, count, remote_addr, rkey),
                          USE_WRITE, with_remote_key(describe(buffer, count, BYTES), rkey));
}

EXPORTED ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                                  ucp_rkey_h rkey)
{
    return CHECK_AND_CALL(ucp_get_nbi, (ep, buffer, count, remote_addr, rkey),
                          USE_WRITE, with_remote_key(describe(buffer, count, BYTES), rkey));
}

EXPORTED ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return CHECK_AND_CALL(ucp_get_nb, (ep, buffer, count, remote_addr, rkey, cb),
                          USE_WRITE, with_remote_key(describe(buffer, count, BYTES), rkey));
}

EXPORTED ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                                      ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_get_nbx, (ep, buffer, count, remote_addr, rkey, param),
                          USE_WRITE, with_remote_key(describe_with_param(buffer, count, param), rkey));
}

EXPORTED ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode,
                                              uint64_t value, void *result, size_t op_size,
                                              uint64_t remote_addr, ucp_rkey_h rkey,
                                              ucp_send_callback_t cb)
{
    return CHECK_AND_CALL(ucp_atomic_fetch_nb,
                          (ep, opcode, value, result, op_size, remote_addr, rkey, cb),
                          USE_WRITE, describe(result, op_size, BYTES));
}

EXPORTED ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                            size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                            const ucp_request_param_t *param)
{
    return CHECK_AND_CALL(ucp_atomic_op_nbx, (ep, opcode, buffer, count, remote_addr, rkey, param),
                          USE_READ, describe_atomic(buffer, count, param));
}

EXPORTED ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                                  ucp_mem_h *memh_p)
{
    return CHECK_AND_CALL(ucp_mem_map, (context, params, memh_p),
                          USE_REGISTER, describe_mapping(params));
}

_Static_assert(__COUNTER__ <= UCP_INIT, "a libucp has room for every real function");
