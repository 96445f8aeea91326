/* Tells the supervisor of a fatal signal, its address and its frames, then dies of it.
 * UCX's own handler cannot serve: it is off by default from 1.20, and a site can make it freeze. */
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { MAX_FRAMES = 24, OWN_FRAMES = 2, SECONDS_TO_REPORT = 5 };

static int channel = -1;

static void say(const char *line)
{
    if (write(channel, line, strlen(line)) < 0) {
        channel = -1;
    }
}

static void say_frame(void *pc)
{
    char text[256] = "?", line[320];
    Dl_info info;

    if (dladdr(pc, &info) && info.dli_fname) {
        const char *slash = strrchr(info.dli_fname, '/');
        char *base = info.dli_sname ? info.dli_saddr : info.dli_fbase;
        snprintf(text, sizeof text, "%s(%s+0x%lx)", slash ? slash + 1 : info.dli_fname,
                 info.dli_sname ? info.dli_sname : "", (unsigned long)((char *)pc - base));
    }
    for (char *c = text; *c; c++) {
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\') {
            *c = '?';
        }
    }
    snprintf(line, sizeof line, "{\"type\":\"Frame\",\"text\":\"%s\"}\n", text);
    say(line);
}

static void report(int number, siginfo_t *info, void *context)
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
    say(line);
    for (int i = OWN_FRAMES, count = backtrace(frames, MAX_FRAMES); i < count; i++) {
        say_frame(frames[i]);
    }
    raise(number);
}

/* Call it again whenever a library may have installed handlers of its own. */
void ucxdiag_report_crashes(int descriptor)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
    struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    void *frame;
    static __typeof__(sigaction) *install;

    /* libucs_signal replaces sigaction with one that protects UCX's handlers. Only once, since
     * each dlopen makes UCX's `reloc` hooks, and so the guard, do their work again. */
    if (!install) {
        void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
        install = libc ? dlsym(libc, "sigaction") : sigaction;
    }
    /* The first call loads the unwinder, which is not safe in a handler. */
    backtrace(&frame, 1);
    channel = descriptor;
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        install(fatal[i], &action, NULL);
    }
}

void ucxdiag_die_with_parent(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}
