/* Scenes for crash.c. The first argument is libcrash. */
#include <signal.h>
#include <sys/wait.h>

#include "check.h"

void ucxdiag_report_crashes(int descriptor);
void ucxdiag_die_with_parent(void);
void write_byte(char *address);

static void report_crashes_to(int descriptor)
{
    FUNCTION_IN(open_library(arguments[0], 0), ucxdiag_report_crashes)(descriptor);
}

SCENE(write_to_page_one)
{
    char *volatile address = (char *)PAGE;

    report_crashes_to(atoi(arguments[1]));
    *address = 1;
}

SCENE(crash_in_library)
{
    report_crashes_to(STDOUT_FILENO);
    FUNCTION_IN(open_library(arguments[1], 0), write_byte)((char *)PAGE);
}

SCENE(raise_after_handler_was_replaced)
{
    report_crashes_to(STDOUT_FILENO);
    signal(atoi(arguments[1]), SIG_IGN);
    report_crashes_to(STDOUT_FILENO);
    raise(atoi(arguments[1]));
}

/* The child prints only if it outlives its parent. */
SCENE(orphan_a_child)
{
    __typeof__(ucxdiag_die_with_parent) *die_with_parent =
        FUNCTION_IN(open_library(arguments[0], 0), ucxdiag_die_with_parent);
    int ready[2];
    char byte;

    CHECK(!pipe(ready));
    if (!fork()) {
        die_with_parent();
        CHECK(write(ready[1], "", 1) == 1);
        sleep(10);
        puts("survived");
    } else {
        CHECK(read(ready[0], &byte, 1) == 1);
    }
    _exit(0);
}
