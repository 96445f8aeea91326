/* How the hooks on MPI and UCP tell the race check about the program's transfers. */
#pragma once

#include "../watch/layouts.h"
#include "../watch/watch.h"

#pragma GCC visibility push(hidden)

/* A request: a handle of MPI's, or a pointer that UCP returned. */
typedef uintptr_t request_id;
typedef ucs_status_t request_status_function(void *request);

/* One buffer of one call. */
struct transfer {
    /* The name of the function that it was given to, and where that call returns to. */
    const char *call;
    const void *return_address;
    struct layout layout;
    /* This is 1 where it is not known. */
    size_t element_size;
    /* A buffer that is used in place is both. */
    bool is_sent, is_received;
    ucs_memory_type_t type;
};

/* Returns false for a transfer that needs no check, as most host messages do. This is quick. */
bool may_race(ucs_memory_type_t type, bool is_blocking);
/* Checks the buffers of a call that is about to be made against the GPU's unfinished work. */
void check_new_transfers(const struct transfer *transfers, unsigned count);
/* Watches a buffer until its request ends. `get_status` is NULL for MPI, where only the program's
 * own wait or test completes a request. */
void start_request(const struct transfer *transfer, request_id request,
                   request_status_function *get_status);
/* Returns whether any buffer is being watched in that way. */
bool has_open_requests(void);
/* Ends the requests that the program has seen complete, and checks what was queued meanwhile. */
void complete_requests(const request_id *requests, size_t count);
/* Ends a request that the program has given up, so that its completion cannot be seen. */
void abandon_request(request_id request);
/* Does that for all of UCP's requests, or all of MPI's. */
void abandon_all_requests(bool of_ucp);

/* Why a transfer could not be checked. ucxdiag/watch/checks/races.py words each reason. */
enum gap_reason {
    GAP_NONE,
    GAP_CALLS_UNSEEN,
    GAP_MPI_UNSEEN,
    GAP_OLD_DRIVER,
    GAP_STILL_RUNNING,
    GAP_FINISHED_UNSEEN,
    GAP_MAYBE_SIGNALLED,
    GAP_CAPTURING,
    GAP_DATATYPE,
    GAP_TOO_MANY_REQUESTS,
};
/* Records, once for each reason, that the call which this thread is in cannot be checked. */
void report_unchecked_call(enum gap_reason reason, const char *call);

#pragma GCC visibility pop
