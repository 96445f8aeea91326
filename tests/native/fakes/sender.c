/* A library that sends through whichever libucp it was linked to, as an MPI does. */
#include "ucp_calls.h"

void send_with_own_ucx(const void *buffer, uintptr_t size)
{
    ucp_tag_send_nbx(0, (uintptr_t)buffer, size, 0, 0, 0, 0);
}
