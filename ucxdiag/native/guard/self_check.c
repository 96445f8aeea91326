/* Runs ../self_check/ on a UCX that is newer than any we have read, and remembers the answers.
 *
 * The program must not notice that process. fork would run the program's handlers, and can corrupt
 * memory that is registered with an adapter. A child that calls exec sends SIGCHLD, and the
 * program's own wait could reap it. So a first child, which shares our memory and sends no signal,
 * starts the self-check and waits for it. The calling thread sleeps, and holds no lock. */
#include <errno.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guard.h"

#define PROGRAM_NAME "libself_check.abi3.so"

/* The self-check has shorter limits of its own, so this one is for a process that cannot start. */
enum { MAX_SECONDS = 30 };
enum { MAX_NEEDED = 64, MAX_FAILURES = 16, STACK_SIZE = 64 << 10, LIST_SIZE = 64 << 10 };

/* This is too large for the stack of a user-level thread, so it is mapped. */
struct run {
    char waiter_stack[STACK_SIZE], program_stack[STACK_SIZE];
    /* The first of these is libucp. */
    elf_object listed[MAX_NEEDED];
    unsigned listed_count;
    char loader[PATH_MAX], program[PATH_MAX + sizeof PROGRAM_NAME];
    char interface[64], libraries[LIST_SIZE], folders[LIST_SIZE];
    /* The two ends of the pipe through which the answer comes. */
    int pipe[2];
    /* Why a process could not be started, as a value of errno. */
    int error;
    char answer[MAX_ANSWER];
};

static void append(char *list, const char *text, int length, char separator)
{
    size_t used = strlen(list);

    snprintf(list + used, LIST_SIZE - used, "%.*s%c", length, text, separator);
}

static bool is_listed(const struct run *run, elf_object object)
{
    for (unsigned i = 0; i < run->listed_count; i++) {
        if (run->listed[i] == object) {
            return true;
        }
    }
    return false;
}

/* Lists libucp and all that it needs, and their folders, since the program may have found them in a
 * way that a new process would not. find_first_object calls this, to hold the objects still. */
static bool list_libraries(elf_object first, const void *argument)
{
    struct run *run = (struct run *)argument;

    strcpy(run->libraries, LIBRARIES_VARIABLE "=");
    strcpy(run->folders, "LD_LIBRARY_PATH=");
    for (unsigned i = 0; i < run->listed_count; i++) {
        const char *path = run->listed[i]->l_name;
        append(run->libraries, path, strlen(path), '\n');
        append(run->folders, path, basename(path) - path, ':');
        for (elf_object other = first; other; other = other->l_next) {
            if (run->listed_count < MAX_NEEDED && depends_on(run->listed[i], other) &&
                !is_listed(run, other)) {
                run->listed[run->listed_count++] = other;
            }
        }
    }
    /* An empty entry at the end would stand for the working directory. */
    run->folders[strlen(run->folders) - 1] = '\0';
    return true;
}

/* Returns whether the self-check is there, beside this library. */
static bool find_program(struct run *run)
{
    elf_object loader = find_object_at((void *)_r_debug.r_ldbase);
    elf_object self = find_object_at(find_program);

    if (!loader || !realpath(self->l_name, run->program)) {
        return false;
    }
    snprintf(run->loader, sizeof run->loader, "%s", loader->l_name);
    strcpy(strrchr(run->program, '/') + 1, PROGRAM_NAME);
    return !access(run->program, R_OK);
}

/* Both children make raw system calls where the program may have hooked libc's function, or where
 * that function would act on a request to cancel the calling thread. */
static int become_program(void *argument)
{
    struct run *run = argument;
    char *arguments[] = {run->loader, run->program, NULL};
    char *variables[] = {run->interface, run->libraries, run->folders, NULL};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (run->pipe[1] != STDOUT_FILENO) {
        syscall(SYS_dup3, run->pipe[1], STDOUT_FILENO, 0);
    }
    syscall(SYS_close, STDERR_FILENO);
    syscall(SYS_openat, AT_FDCWD, "/dev/null", O_WRONLY);
    syscall(SYS_execve, run->loader, arguments, variables);
    run->error = errno;
    return EXIT_FAILURE;
}

static int start_program_and_wait(void *argument)
{
    struct run *run = argument;
    struct timespec limit = {.tv_sec = MAX_SECONDS};
    pid_t program = -1;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (syscall(SYS_pipe2, run->pipe, 0) ||
        (program = clone(become_program, run->program_stack + STACK_SIZE,
                         CLONE_VM | CLONE_VFORK | SIGCHLD, run)) < 0) {
        run->error = errno;
        return EXIT_FAILURE;
    }
    syscall(SYS_close, run->pipe[1]);
    /* The answer is written at once. The end of the file follows when the program has exited. */
    struct pollfd output = {.fd = run->pipe[0], .events = POLLIN};
    for (long length = 0, added = 1; added > 0; length += added) {
        added = syscall(SYS_ppoll, &output, 1, &limit, NULL, 0) == 1
                    ? syscall(SYS_read, output.fd, run->answer + length, MAX_ANSWER - 1 - length)
                    : 0;
    }
    syscall(SYS_kill, program, SIGKILL);
    syscall(SYS_wait4, program, NULL, 0, NULL);
    return EXIT_SUCCESS;
}

/* No handler of the program's may run in a child that shares its memory. */
static void run_program(struct run *run)
{
    sigset_t all, previous;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &previous);
    pid_t waiter =
        clone(start_program_and_wait, run->waiter_stack + STACK_SIZE, CLONE_VM | CLONE_VFORK, run);
    if (waiter < 0) {
        run->error = errno;
    } else {
        syscall(SYS_wait4, waiter, NULL, __WCLONE, NULL);
    }
    sigprocmask(SIG_SETMASK, &previous, NULL);
}

/* Writes why the interface cannot be relied on, or an empty text if it can. */
static void check_interface(elf_object libucp, enum ucx_interface interface, char *failure)
{
    /* Raw system calls keep this mapping from UCX's and MPI's hooks on mmap and munmap. */
    struct run *run = (void *)syscall(SYS_mmap, 0L, sizeof *run, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);

    if (run == MAP_FAILED) {
        strcpy(failure, "there was no memory to run it");
        return;
    }
    if (strverscmp(gnu_get_libc_version(), "2.25") < 0) {
        /* There, a child that shares our memory overwrites libc's copy of this thread's id. */
        strcpy(run->answer, "it needs glibc 2.25 or later");
    } else if (find_program(run)) {
        run->listed[run->listed_count++] = libucp;
        find_first_object(list_libraries, run);
        snprintf(run->interface, sizeof run->interface, INTERFACE_VARIABLE "=%d", interface);
        run_program(run);
        run->answer[strcspn(run->answer, "\n")] = '\0';
    } else {
        strcpy(run->answer, PROGRAM_NAME " was not found beside ucxdiag's other libraries");
    }
    if (run->error) {
        snprintf(failure, MAX_ANSWER, "its process could not be started (%s)",
                 strerror(run->error));
    } else if (!*run->answer) {
        strcpy(failure, "its process gave no answer");
    } else {
        strcpy(failure, strcmp(run->answer, PASSED_LINE) ? run->answer : "");
    }
    syscall(SYS_munmap, run, sizeof *run);
}

static void warn_once(struct ucx_library *libucp, const char *failure)
{
    if (is_guarding && search_for_driver() &&
        !__atomic_exchange_n(&libucp->has_warned_of_self_check, true, __ATOMIC_ACQ_REL)) {
        dprintf(STDERR_FILENO,
                "ucxdiag guard: UCX %u.%u.%u failed the self-check, "
                "so the guard does nothing: %s\n",
                libucp->major, libucp->minor, libucp->patch, failure);
    }
}

const char *ucxdiag_self_check(const void *address_in_libucp, enum ucx_interface interface)
{
    /* Threads that ask at the same time each run the check, since waiting could deadlock. Each run
     * has a place of its own for its answer. */
    static char failures[MAX_FAILURES][MAX_ANSWER];
    static unsigned failure_count;
    struct ucx_library *libucp = find_ucx_library(find_object_at(address_in_libucp), LIBUCP);
    int saved_errno = errno;

    if (!libucp || !libucp->needs_self_check) {
        return libucp ? "" : "too many copies of UCX are loaded";
    }
    if (!LOAD(libucp->self_check_answers[interface])) {
        char failure[MAX_ANSWER];
        const char *answer = "", *none = NULL;
        check_interface(libucp->object, interface, failure);
        if (*failure) {
            unsigned index = __atomic_fetch_add(&failure_count, 1, __ATOMIC_RELAXED);
            answer = index < MAX_FAILURES ? strcpy(failures[index], failure) : "a check failed";
        }
        COMPARE_AND_SWAP(libucp->self_check_answers[interface], &none, answer);
    }
    const char *answer = libucp->self_check_answers[interface];
    if (*answer && interface == CACHE_INTERFACE) {
        warn_once(libucp, answer);
    }
    errno = saved_errno;
    return answer;
}

bool passes_self_check(elf_object libucp, enum ucx_interface interface)
{
    const char *failure = ucxdiag_self_check(libucp->l_ld, interface);

    if (watch_self_check) {
        watch_self_check(find_ucx_library(libucp, LIBUCP), interface, failure);
    }
    return !*failure;
}
