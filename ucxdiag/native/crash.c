/* Tells the supervisor of a worker's fatal signal, its address and its frames, then dies of it.
 * UCX's own handler cannot serve: recent releases have it off by default, and a site can make it
 * freeze. The lines are the messages Signal and Frame of ucxdiag/model/worker_protocol.py. */
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* The first two frames are the handler's and the kernel's trampoline's. */
enum { MAX_FRAMES = 24, OWN_FRAMES = 2, SECONDS_TO_REPORT = 5 };

static int channel = -1;

static void send_line(const char *line)
{
    if (write(channel, line, strlen(line)) < 0) {
        channel = -1;
    }
}

static void send_frame(void *pc)
{
    char text[256] = "?", line[320];
    Dl_info info;

    if (dladdr(pc, &info) && info.dli_fname) {
        const char *slash = strrchr(info.dli_fname, '/');
        char *base = info.dli_sname ? info.dli_saddr : info.dli_fbase;
        snprintf(text, sizeof text, "%s(%s+0x%lx)", slash ? slash + 1 : info.dli_fname,
                 info.dli_sname ? info.dli_sname : "", (unsigned long)((char *)pc - base));
    }
    /* Replacing these characters saves escaping them for JSON. */
    for (char *c = text; *c; c++) {
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\') {
            *c = '?';
        }
    }
    snprintf(line, sizeof line, "{\"type\":\"Frame\",\"text\":\"%s\"}\n", text);
    send_line(line);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    char address[24] = "null", line[96];
    void *frames[MAX_FRAMES];
    (void)context;

    /* A core_pattern that pipes to a program ignores RLIMIT_CORE, but not this. */
    prctl(PR_SET_DUMPABLE, 0);
    /* Unwinding takes locks that the crashed code may hold. */
    alarm(SECONDS_TO_REPORT);
    if (info->si_code > 0 && (number == SIGSEGV || number == SIGBUS)) {
        snprintf(address, sizeof address, "%lu", (unsigned long)info->si_addr);
    }
    snprintf(line, sizeof line, "\n{\"type\":\"Signal\",\"number\":%d,\"address\":%s}\n", number,
             address);
    send_line(line);
    for (int i = OWN_FRAMES, count = backtrace(frames, MAX_FRAMES); i < count; i++) {
        send_frame(frames[i]);
    }
    raise(number);
}

/* Installs the handlers, which will write to this descriptor. Call it again whenever a library may
 * have installed handlers of its own. */
void ucxdiag_report_crashes(int descriptor)
{
    static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
    struct sigaction action = {.sa_sigaction = on_fatal_signal,
                               .sa_flags = SA_SIGINFO | SA_RESETHAND};
    void *frame;
    static __typeof__(sigaction) *libc_sigaction;

    /* libucs_signal replaces sigaction with one that protects UCX's handlers. libc's is looked up
     * only once, since each dlopen makes UCX's `reloc` hooks, and so the guard, redo their work. */
    if (!libc_sigaction) {
        void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
        libc_sigaction = libc ? dlsym(libc, "sigaction") : sigaction;
    }
    /* The first call loads the unwinder, which is not safe in a handler. */
    backtrace(&frame, 1);
    channel = descriptor;
    for (size_t i = 0; i < sizeof fatal_signals / sizeof *fatal_signals; i++) {
        libc_sigaction(fatal_signals[i], &action, NULL);
    }
}

/* Has the kernel kill this process when its parent ends. */
void ucxdiag_die_with_parent(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}
