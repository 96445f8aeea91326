/* Bounces a small message with MPI_Send and MPI_Recv. In Python, the loop's own time would hide
 * most of what a setting costs. MPI's handles are pointers or integers, and a word holds either. */
#include <stdint.h>

typedef uintptr_t word;
typedef int (*transfer)(word buffer, int count, word type, int peer, int tag, word world, void *);

int ucxdiag_ping_pong(transfer send, transfer receive, word world, word type, word buffer,
                      int size, int side, int trips)
{
    word status[16];
    int error = 0;

    for (int message = 0; message < 2 * trips && !error; message++) {
        error = (message % 2 == side ? send : receive)(buffer, size, type, !side, 0, world, status);
    }
    return error;
}

/* The same with libucp's ucp_tag_send_nbx and ucp_tag_recv_nbx. */
typedef intptr_t (*send_call)(word endpoint, word buffer, word size, word tag, const word *);
typedef intptr_t (*receive_call)(word worker, word buffer, word size, word tag, word, const word *);
typedef int8_t (*handle_call)(word handle);

enum { IN_PROGRESS = 1, LAST_ERROR = -100 };

int ucxdiag_ucp_ping_pong(send_call send, receive_call receive, handle_call progress,
                          handle_call check, handle_call release, word worker, word endpoint,
                          word buffer, word size, int side, int trips)
{
    static const word no_options[64];
    int status = 0;

    for (int message = 0; message < 2 * trips && !status; message++) {
        intptr_t request = message % 2 == side ? send(endpoint, buffer, size, 0, no_options)
                                               : receive(worker, buffer, size, 0, 0, no_options);
        if (LAST_ERROR <= request && request <= 0) {
            status = request;
            continue;
        }
        while ((status = check(request)) == IN_PROGRESS) {
            progress(worker);
        }
        release(request);
    }
    return status;
}
