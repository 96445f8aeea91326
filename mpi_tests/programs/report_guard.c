/* A library to preload beside the guard. If the guard is at work in a process when that ends, this
 * leaves the file guarded-PID in the working directory. The guard follows the driver's ranges only
 * once a UCX that it knows has looked up a buffer through it. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "../../ucxdiag/native/guard/guard.h"

#pragma weak ucxdiag_ranges_state

__attribute__((destructor)) static void report_guard(void)
{
    char name[32];

    if (ucxdiag_ranges_state && ucxdiag_ranges_state() == RANGES_COMPLETE) {
        snprintf(name, sizeof name, "guarded-%d", getpid());
        close(creat(name, 0600));
    }
}
