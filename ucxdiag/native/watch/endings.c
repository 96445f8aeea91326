/* How a process ends: its exit status, a fatal signal, or where it is when time runs out. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "watch.h"

enum { SECONDS_TO_REPORT = 5 };
/* Where a program resets its handlers, this one is ignored and kills nobody. */
#define DEADLINE_SIGNAL SIGURG

static const int fatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
static struct sigaction previous[NSIG];
static __typeof__(sigaction) *install;
static pid_t watched;

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    bool is_fault = info->si_code > 0;
    int record = record_begin("signal");
    (void)context;

    /* Unwinding and the driver take locks that the crashed code may hold. */
    alarm(SECONDS_TO_REPORT);
    say(record, "number %d", number);
    record_end(record);
    record = record_begin("crash");
    say(record, "number %d", number);
    if (is_fault && (number == SIGSEGV || number == SIGBUS)) {
        say(record, "fault %lu", (word)info->si_addr);
        say_fault_address(record, (word)info->si_addr);
    }
    say_stack(record, true);
    record_end(record);
    alarm(0);
    /* A fault comes again on return, so the process says and does what it would have. */
    install(number, &previous[number], NULL);
    if (!is_fault) {
        raise(number);
    }
}

/* Java, Julia and Go use these signals in their ordinary work, and must get them untouched. */
static bool means_death(const struct sigaction *action)
{
    static const char *const reporters[] = {"libucs", "libopen-pal", "libmpi", "libgfortran"};
    object owner = object_at(action->sa_handler);
    void *python = dlsym(RTLD_DEFAULT, "Py_IsInitialized");

    for (unsigned i = 0; owner && i < LENGTH(reporters); i++) {
        if (is_named(owner, reporters[i])) {
            return true;
        }
    }
    return action->sa_handler == SIG_DFL ||
           /* Python's faulthandler. */
           (python && owner == object_at(python) && action->sa_flags & SA_NODEFER);
}

static void on_exit_with(int status, void *unused)
{
    (void)unused;
    if (getpid() == watched) {
        int record = record_begin("exit");
        say(record, "number %d", status & 0xff);
        record_end(record);
    }
}

/* Not sooner than UCX starts: Open MPI gives no backtrace of its own if it finds a handler. */
void watch_endings(void)
{
    struct sigaction ours = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};

    if (__atomic_exchange_n(&watched, getpid(), __ATOMIC_RELAXED)) {
        return;
    }
    /* libucs_signal replaces sigaction with one that protects UCX's handlers. */
    install = symbol_in(object_at(getpid), "sigaction");
    for (unsigned i = 0; install && i < LENGTH(fatal); i++) {
        if (!install(fatal[i], NULL, &previous[fatal[i]]) && means_death(&previous[fatal[i]])) {
            install(fatal[i], &ours, NULL);
        }
    }
    on_exit(on_exit_with, NULL);
}

static void on_deadline(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    (void)number, (void)context;

    if (info->si_code == SI_TIMER) {
        int record = record_begin("stuck");
        say_stack(record, true);
        record_end(record);
    }
    errno = saved;
}

/* Each rank keeps its own time, since ucxdiag cannot signal one on another host. */
void watch_deadline(void)
{
    struct sigaction found;
    struct sigaction ours = {.sa_sigaction = on_deadline, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = DEADLINE_SIGNAL};
    struct itimerspec when = {
        .it_value = {options.deadline / 1000, options.deadline % 1000 * 1000000}};
    int timer;

    if (!options.deadline || sigaction(DEADLINE_SIGNAL, NULL, &found) ||
        found.sa_handler != SIG_DFL) {
        return;
    }
    prepare_unwinder();
    event._sigev_un._tid = syscall(SYS_gettid);
    if (!sigaction(DEADLINE_SIGNAL, &ours, NULL) &&
        !syscall(SYS_timer_create, CLOCK_REALTIME, &event, &timer)) {
        syscall(SYS_timer_settime, timer, TIMER_ABSTIME, &when, NULL);
    }
}
