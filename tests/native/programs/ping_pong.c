/* Tests ping_pong.c against an MPI and a UCX that only log their calls. The argument is the
 * library. */
#include "check.h"

int ucxdiag_ping_pong(void *send, void *receive, uintptr_t comm, uintptr_t datatype, void *buffer,
                      int count, int rank, int trips);
int ucxdiag_ucp_ping_pong(void *send, void *receive, void *progress, void *check_status,
                          void *free_request, uintptr_t worker, uintptr_t ep, void *buffer,
                          size_t size, int rank, int trips);

enum { COMM = 11, DATATYPE, WORKER, EP, IN_PROGRESS = 1 };

static char message[8], calls[64];
static int expected_peer, send_result;

static int mpi_send(void *buffer, int count, int datatype, int peer, int tag, int comm)
{
    CHECK(buffer == message && count == 8 && datatype == DATATYPE && comm == COMM);
    CHECK(peer == expected_peer && tag == 0);
    strcat(calls, "s");
    return send_result;
}

static int mpi_receive(void *buffer, int count, int datatype, int peer, int tag, int comm,
                       void *status)
{
    CHECK(buffer == message && count == 8 && datatype == DATATYPE && comm == COMM);
    CHECK(peer == expected_peer && tag == 0);
    memset(status, 0, 32);
    strcat(calls, "r");
    return 0;
}

static int run_mpi(int rank)
{
    expected_peer = !rank;
    return FUNCTION_IN(open_library(arguments[0], 0), ucxdiag_ping_pong)(
        mpi_send, mpi_receive, COMM, DATATYPE, message, 8, rank, 2);
}

CASE(mpi_ranks_take_turns_until_an_error)
{
    CHECK(run_mpi(0) == 0 && run_mpi(1) == 0);
    send_result = 5;
    CHECK(run_mpi(1) == 5 && !strcmp(calls, "srsr" "rsrs" "rs"));
}

/* A send finishes at once, and a receive after one call of progress. */
static int8_t request_status;

static intptr_t ucp_send(uintptr_t ep, void *buffer, size_t size, uint64_t tag, uint32_t *param)
{
    CHECK(ep == EP && buffer == message && size == 8 && tag == 0 && *param == 0);
    strcat(calls, "s");
    return send_result;
}

static void *ucp_receive(uintptr_t worker, void *buffer, size_t size, uint64_t tag, uint64_t mask,
                         uint32_t *param)
{
    CHECK(worker == WORKER && buffer == message && size == 8 && !tag && !mask && *param == 0);
    strcat(calls, "r");
    request_status = IN_PROGRESS;
    return &request_status;
}

static unsigned ucp_progress(uintptr_t worker)
{
    CHECK(worker == WORKER);
    strcat(calls, "p");
    request_status = OK;
    return 1;
}

static int8_t ucp_check_status(int8_t *request)
{
    return *request;
}

static void ucp_free(int8_t *request)
{
    CHECK(*request == OK);
    strcat(calls, "f");
}

static int run_ucp(int rank)
{
    return FUNCTION_IN(open_library(arguments[0], 0), ucxdiag_ucp_ping_pong)(
        ucp_send, ucp_receive, ucp_progress, ucp_check_status, ucp_free, WORKER, EP, message, 8,
        rank, 2);
}

CASE(ucp_requests_are_completed_and_freed_until_an_error)
{
    CHECK(run_ucp(0) == OK);
    send_result = UNSUPPORTED;
    CHECK(run_ucp(1) == UNSUPPORTED && !strcmp(calls, "srpfsrpf" "rpfs"));
}
