/* Records how a process ends: its exit status, a fatal signal, or its stack at the deadline. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "watch.h"

enum { SECONDS_TO_REPORT = 5, STACK_BYTES_TO_REPORT = 16384 };
/* This signal is ignored by default, so it does no harm to a program that resets its handlers. */
#define DEADLINE_SIGNAL SIGURG

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
static struct sigaction previous_actions[NSIG];
static __typeof__(sigaction) *libc_sigaction;
static pid_t watched_pid;

/* Returns false if the handler is on an alternate stack that writing a record would overrun. */
static bool has_room_to_report(const ucontext_t *context)
{
    uintptr_t room = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)context->uc_stack.ss_sp;

    return room >= context->uc_stack.ss_size || room >= STACK_BYTES_TO_REPORT;
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    bool is_fault = info->si_code > 0;

    /* A forked child inherits this handler, but its death is for its parent to judge. */
    if (has_room_to_report(context) && getpid() == watched_pid) {
        int record = record_begin("signal");

        /* Unwinding and the driver take locks that the crashed code may hold. So there is a time
         * limit, and a short record goes out first. */
        alarm(SECONDS_TO_REPORT);
        save_ledger();
        record_add(record, "number %d", number);
        record_end(record);
        record = record_begin("crash");
        record_add(record, "number %d", number);
        if (is_fault && (number == SIGSEGV || number == SIGBUS)) {
            record_add(record, "fault %lu", (uintptr_t)info->si_addr);
            record_add_fault_address(record, (uintptr_t)info->si_addr);
        }
        record_add_stack(record, true);
        record_end(record);
        alarm(0);
    }
    /* A fault happens again on return, so the process prints and does what it would have. */
    libc_sigaction(number, &previous_actions[number], NULL);
    if (!is_fault) {
        raise(number);
    }
}

/* Returns whether the action at most reports a crash and then dies. Java, Julia and Go use these
 * signals in their ordinary work, and must get them untouched. */
static bool ends_process(const struct sigaction *action)
{
    static const char *const reporters[] = {"libucs", "libopen-pal", "libmpi", "libgfortran"};
    elf_object owner = find_object_at(action->sa_handler);
    void *python = dlsym(RTLD_DEFAULT, "Py_IsInitialized");

    for (unsigned i = 0; owner && i < LENGTH(reporters); i++) {
        if (has_name_prefix(owner, reporters[i])) {
            return true;
        }
    }
    bool is_faulthandler =
        python && owner == find_object_at(python) && action->sa_flags & SA_NODEFER;
    return action->sa_handler == SIG_DFL || is_faulthandler;
}

static void on_process_exit(int status, void *unused)
{
    (void)unused;
    save_ledger();
    if (getpid() == watched_pid) {
        int record = record_begin("exit");
        record_add(record, "number %d", status & 0xff);
        record_end(record);
    }
}

static void (*next_exit)(int status);

static __attribute__((constructor)) void find_next_exit(void)
{
    next_exit = dlsym(RTLD_NEXT, "_exit");
}

/* Python's multiprocessing and many servers end their workers this way, which runs no handlers. */
EXPORTED void _exit(int status)
{
    if (getpid() == watched_pid) {
        save_ledger();
    }
    if (next_exit) {
        next_exit(status);
    }
    for (;;) {
        syscall(SYS_exit_group, status);
    }
}

/* This must wait until UCX starts, since Open MPI prints no backtrace if it finds a handler. */
void watch_exit_and_signals(void)
{
    struct sigaction ours = {.sa_sigaction = on_fatal_signal};

    if (__atomic_exchange_n(&watched_pid, getpid(), __ATOMIC_RELAXED)) {
        return;
    }
    /* libucs_signal replaces sigaction with one that protects UCX's handlers. */
    libc_sigaction = FIND_FUNCTION(find_object_at(getpid), sigaction);
    for (unsigned i = 0; libc_sigaction && i < LENGTH(fatal_signals); i++) {
        int number = fatal_signals[i];
        struct sigaction *previous = &previous_actions[number];
        if (!libc_sigaction(number, NULL, previous) && ends_process(previous)) {
            /* An alternate stack may be small, so it is used only where the program's own handler
             * needs it to report that the usual stack has overflowed. */
            ours.sa_flags = SA_SIGINFO | (number == SIGSEGV ? previous->sa_flags & SA_ONSTACK : 0);
            libc_sigaction(number, &ours, NULL);
        }
    }
    on_exit(on_process_exit, NULL);
}

static void on_deadline(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    (void)number, (void)context;

    if (info->si_code == SI_TIMER) {
        int record = record_begin("stuck");
        for (int bits = 0; bits < SIZE_CLASSES; bits++) {
            if (counts.sends[bits] || counts.receives[bits]) {
                record_add(record, "sends %d=%lu", bits, counts.sends[bits]);
                record_add(record, "receives %d=%lu", bits, counts.receives[bits]);
            }
        }
        record_add_stack(record, true);
        record_end(record);
    }
    errno = saved_errno;
}

/* Each rank keeps its own time, since ucxdiag cannot signal one on another host. */
void watch_deadline(void)
{
    struct sigaction current;
    struct sigaction ours = {.sa_sigaction = on_deadline, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = DEADLINE_SIGNAL};
    struct itimerspec when = {
        .it_value = {options.deadline / 1000, options.deadline % 1000 * 1000000}};
    int timer;

    if (!options.deadline || sigaction(DEADLINE_SIGNAL, NULL, &current) ||
        current.sa_handler != SIG_DFL) {
        return;
    }
    prepare_unwinder();
    event._sigev_un._tid = syscall(SYS_gettid);
    /* These are raw system calls because an older glibc has timer_create only in librt. */
    if (!sigaction(DEADLINE_SIGNAL, &ours, NULL) &&
        !syscall(SYS_timer_create, CLOCK_REALTIME, &event, &timer)) {
        syscall(SYS_timer_settime, timer, TIMER_ABSTIME, &when, NULL);
    }
}
