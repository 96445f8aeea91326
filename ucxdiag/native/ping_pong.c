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
