/* A kernel that writes to a receive's buffer, which can be proved only as the request completes. */
#include "race_cases.h"

static void overwrite_a_receive_in_a_kernel(void)
{
    MPI_Request request;

    send_from_host();
    MPI_Irecv(WITH_PEER(buffer), &request); /* used-in-flight, proved */
    let_data_move();
    FILL(buffer, stream); /* work */
    wait_for(&request);
}

RUN_CASES(overwrite_a_receive_in_a_kernel)
