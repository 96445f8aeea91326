/* Tells the race check about the buffers that a program, NIXL or UCXX gives to UCP itself. */
#include "interception.h"
#include "payloads.h"

void begin_ucp_transfer(struct transfer *transfer, const struct buffer *buffer,
                        const struct payload *payload, const void *return_address)
{
    /* In a call to MPI, the program's own buffers have been checked already. */
    if (buffer->use == USE_REGISTER || (current_intercepted_call && !is_mpi_call_unread) ||
        !may_race(buffer->type, false)) {
        return;
    }
    *transfer = (struct transfer){.call = buffer->call,
                                  .return_address = return_address,
                                  .element_size = 1,
                                  .is_sent = buffer->use == USE_READ,
                                  .is_received = buffer->use == USE_WRITE,
                                  .type = buffer->type};
    add_payload_to_layout(&transfer->layout, payload);
    if (transfer->layout.size) {
        check_new_transfers(transfer, 1);
    }
}

void end_ucp_transfer(struct transfer *transfer, const struct payload *payload,
                      struct ucx_library *libucp, ucs_status_ptr_t request)
{
    if (!transfer->layout.size) {
        return;
    }
    elf_object caller = find_object_at(transfer->return_address);
    if (is_communication_library(caller)) {
        /* Only the MPI call can show for how long the program's buffer is in flight. */
        if (!is_mpi_intercepted() && transfer->type != UCS_MEMORY_TYPE_HOST) {
            report_unchecked_call(GAP_MPI_UNSEEN, transfer->call);
        }
    } else if (request && !payload->own_request) {
        request_status_function *get_status =
            find_real_function(libucp, UCP_REQUEST_CHECK_STATUS, "ucp_request_check_status");
        abandon_request((request_id)request);
        if (get_status && get_status(request) == UCS_INPROGRESS) {
            start_request(transfer, (request_id)request, get_status);
        }
    }
    free_layout(&transfer->layout);
}

static void *find_callers_function(const void *return_address, int index, const char *name)
{
    struct ucx_library *libucp = identify_call_site(return_address, LIBUCP).library;

    return libucp ? find_real_function(libucp, index, name) : NULL;
}

/* A request must not be asked for its status after one of these. */
#define CALL_REAL(name, index, argument) \
    ({ \
        __typeof__(name) *real = find_callers_function(__builtin_return_address(0), index, #name); \
        if (real) { \
            real(argument); \
        } \
    })

/* An MPI_Request of Open MPI's has the address of UCP's request, which MPI_Wait frees. */
static void forget_freed_request(void *request)
{
    if (has_open_requests() && !current_intercepted_call) {
        abandon_request((request_id)request);
    }
}

EXPORTED void ucp_request_free(void *request)
{
    forget_freed_request(request);
    CALL_REAL(ucp_request_free, UCP_REQUEST_FREE, request);
}

EXPORTED void ucp_request_release(void *request)
{
    forget_freed_request(request);
    CALL_REAL(ucp_request_release, UCP_REQUEST_RELEASE, request);
}

EXPORTED void ucp_worker_destroy(ucp_worker_h worker)
{
    abandon_all_requests(true);
    CALL_REAL(ucp_worker_destroy, UCP_WORKER_DESTROY, worker);
}
