/* Bounces a small message between two ranks, to time it. In Python, the loop's own time would hide
 * most of what a setting costs. Reproducers embed this file, so it includes no header of ours. */
#include <stddef.h>
#include <stdint.h>

/* A communicator or datatype is a pointer in Open MPI and an int in MPICH. This holds either. */
typedef uintptr_t MPI_Comm, MPI_Datatype;
typedef struct {
    uintptr_t room_for_any_mpi[16];
} MPI_Status;
typedef int MPI_Send_t(const void *buffer, int count, MPI_Datatype datatype, int destination,
                       int tag, MPI_Comm comm);
typedef int MPI_Recv_t(void *buffer, int count, MPI_Datatype datatype, int source, int tag,
                       MPI_Comm comm, MPI_Status *status);

/* Makes round trips between ranks 0 and 1, of which 0 sends first. Returns MPI's error code. */
int ucxdiag_ping_pong(MPI_Send_t *send, MPI_Recv_t *receive, MPI_Comm comm, MPI_Datatype datatype,
                      void *buffer, int count, int rank, int trips)
{
    MPI_Status status;
    int peer = !rank, error = 0;

    for (int message = 0; message < 2 * trips && !error; message++) {
        error = message % 2 == rank ? send(buffer, count, datatype, peer, 0, comm)
                                    : receive(buffer, count, datatype, peer, 0, comm, &status);
    }
    return error;
}

typedef int8_t ucs_status_t;
enum { UCS_OK = 0, UCS_INPROGRESS = 1, UCS_ERR_LAST = -100 };
typedef struct ucp_worker *ucp_worker_h;
typedef struct ucp_ep *ucp_ep_h;
typedef struct {
    uint64_t room_for_any_release[64];
} ucp_request_param_t;
typedef void *ucp_tag_send_nbx_t(ucp_ep_h ep, const void *buffer, size_t count, uint64_t tag,
                                 const ucp_request_param_t *param);
typedef void *ucp_tag_recv_nbx_t(ucp_worker_h worker, void *buffer, size_t count, uint64_t tag,
                                 uint64_t tag_mask, const ucp_request_param_t *param);
typedef unsigned ucp_worker_progress_t(ucp_worker_h worker);
typedef ucs_status_t ucp_request_check_status_t(void *request);
typedef void ucp_request_free_t(void *request);

/* Makes the same round trips with libucp's tagged calls. Returns UCX's status. */
int ucxdiag_ucp_ping_pong(ucp_tag_send_nbx_t *send, ucp_tag_recv_nbx_t *receive,
                          ucp_worker_progress_t *progress, ucp_request_check_status_t *check_status,
                          ucp_request_free_t *free_request, ucp_worker_h worker, ucp_ep_h ep,
                          void *buffer, size_t size, int rank, int trips)
{
    static const ucp_request_param_t defaults;
    int status = UCS_OK;

    for (int message = 0; message < 2 * trips && status == UCS_OK; message++) {
        void *request = message % 2 == rank ? send(ep, buffer, size, 0, &defaults)
                                            : receive(worker, buffer, size, 0, 0, &defaults);
        /* A call that has already finished returns its status in place of a request. */
        if (UCS_ERR_LAST <= (intptr_t)request && (intptr_t)request <= UCS_OK) {
            status = (intptr_t)request;
            continue;
        }
        while ((status = check_status(request)) == UCS_INPROGRESS) {
            progress(worker);
        }
        free_request(request);
    }
    return status;
}
