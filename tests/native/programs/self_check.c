/* The self-check, as a program sees it whose first look-up sets it off. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "check.h"

static volatile sig_atomic_t disturbances;

static void count_fork(void)
{
    disturbances++;
}

static void count_signal(int number)
{
    (void)number;
    disturbances++;
}

static int count_open_files(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    while (readdir(folder)) {
        count++;
    }
    closedir(folder);
    return count;
}

static int detect_missed_buffer(void)
{
    static char host[8];

    CHECK(fake_detect(host, 8) == HOST);
    return fake_detect(fake_allocate(64), 8);
}

/* The argument is the folder to work in. Prints the type that UCX detects for a missed buffer. */
SCENE(look_for_traces)
{
    int open_files = count_open_files();
    sigset_t blocked;

    CHECK(!chdir(arguments[0]));
    signal(SIGCHLD, count_signal);
    pthread_atfork(count_fork, count_fork, count_fork);
    errno = EXDEV;
    int type = detect_missed_buffer();
    CHECK(errno == EXDEV && !disturbances && count_open_files() == open_files);
    CHECK(waitpid(-1, NULL, __WALL | WNOHANG) == -1 && errno == ECHILD);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &blocked) && sigisemptyset(&blocked));
    /* The cache has only the guard's own entry, and that of the buffer if it was cured. */
    CHECK(fake_ucx()->entry_count == (type == CUDA ? 2 : 0) && !fake_ucx()->cache_is_off);
    printf("%s\n", type == CUDA ? "cuda" : "host");
}

CASE(it_works_in_a_daemon)
{
    int saved_stderr = dup(STDERR_FILENO);

    signal(SIGCHLD, SIG_IGN);
    clearenv();
    close(STDIN_FILENO), close(STDOUT_FILENO), close(STDERR_FILENO);
    int type = detect_missed_buffer();
    dup2(saved_stderr, STDERR_FILENO);
    CHECK(type == CUDA);
}

SCENE(detect_with_no_free_descriptor)
{
    struct rlimit usual;

    CHECK(!getrlimit(RLIMIT_NOFILE, &usual));
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}));
    int type = detect_missed_buffer();
    CHECK(!setrlimit(RLIMIT_NOFILE, &usual) && type == HOST);
}
