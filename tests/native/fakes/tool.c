/* Another preloaded tool, which hooks one of UCP's calls. */
#include <dlfcn.h>
#include <stdio.h>

#include "ucp_calls.h"

uintptr_t ucp_tag_send_nbx(SEVEN_PARAMETERS)
{
    __typeof__(ucp_tag_send_nbx) *next = dlsym(RTLD_NEXT, __func__);

    puts("the tool saw a send");
    return next(a0, a1, a2, a3, a4, a5, a6);
}
