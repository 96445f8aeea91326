/* Runs the checks of one interface, and prints the first failure. The wheel can hold only shared
 * libraries, so this is one, which the dynamic loader starts at run_self_check. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"

/* A check takes milliseconds. The second limit is generous because a host may be very busy. */
enum { MAX_CPU_SECONDS = 2, MAX_SECONDS = 15 };
/* A check's process exits with one of these, so that an exit from inside UCX is no pass. */
enum { EXIT_PASSED = 64, EXIT_FAILURE_PRINTED };

/* These win over the site's ucx.conf. No module is loaded that would touch a GPU or an adapter. */
static const char *const common_settings[] = {
    "UCX_MODULES=cma", "UCX_TLS=self", "UCX_MEM_EVENTS=y", "UCX_MEMTYPE_CACHE=y",
    "UCX_HANDLE_ERRORS=none", "UCX_LOG_FILE=stderr", "UCX_VFS_ENABLE=n", "UCX_ZCOPY_THRESH=auto",
    /* Putting its hooks on mmap would take UCX up to half a second. */
    "UCX_MEM_MMAP_HOOK_MODE=none",
};

elf_object libucp;
static void *libucp_handle;
static const struct check *current_check = &(struct check){.activity = "loading UCX"};
/* This is our standard output, which is kept away from whatever UCX prints. */
static int answer_file;

void fail(const char *format, ...)
{
    char outcome[MAX_ANSWER];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(outcome, sizeof outcome, format, arguments);
    va_end(arguments);
    dprintf(answer_file, "%s %s\n", current_check->activity, outcome);
    _exit(EXIT_FAILURE_PRINTED);
}

void *require_symbol(const char *name)
{
    void *symbol = dlsym(libucp_handle, name);

    if (!symbol) {
        fail("needs %s, which this UCX does not have", name);
    }
    return symbol;
}

struct import_search {
    const char *name;
    void **slot;
};

static void note_if_named(elf_object importer, const char *name, void **slot, void *argument)
{
    struct import_search *search = argument;
    (void)importer;

    if (!search->slot && !strcmp(name, search->name)) {
        search->slot = slot;
    }
}

void **find_libucp_import(const char *name)
{
    struct import_search search = {name, NULL};

    for_each_import(libucp, note_if_named, &search);
    return search.slot;
}

ucp_context_h start_ucx(void)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    unsigned major, minor, patch;
    ucp_context_h context;

    UCX(ucp_get_version)(&major, &minor, &patch);
    return UCX(ucp_init_version)(major, minor, &params, NULL, &context) == UCS_OK ? context : NULL;
}

static void apply_settings(const char *const *settings, size_t count)
{
    for (size_t i = 0; i < count && settings[i]; i++) {
        putenv((char *)settings[i]);
    }
}

static void load_ucx(char *paths)
{
    char *rest, *path = strtok_r(paths, "\n", &rest);

    if (!path || !(libucp_handle = dlopen(path, RTLD_LAZY | RTLD_GLOBAL))) {
        fail("failed (%s)", path ? dlerror() : "it is a part of the program");
    }
    while ((path = strtok_r(NULL, "\n", &rest))) {
        if (!dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) {
            fail("did not load %s, which the program is using", path);
        }
    }
    libucp = find_object_at(require_symbol("ucp_get_version"));
}

static __attribute__((noreturn)) void run_current_check(void)
{
    sigset_t limits;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CPU, &(struct rlimit){MAX_CPU_SECONDS, MAX_CPU_SECONDS + 1});
    alarm(MAX_SECONDS);
    /* Other signals stay blocked, since those that reach the process group are the program's. */
    signal(SIGXCPU, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
    sigemptyset(&limits);
    sigaddset(&limits, SIGXCPU);
    sigaddset(&limits, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &limits, NULL);

    apply_settings(current_check->settings, MAX_SETTINGS);
    current_check->run();
    _exit(EXIT_PASSED);
}

static void require_current_check_to_pass(void)
{
    pid_t child = fork();
    int status;

    if (!child) {
        run_current_check();
    }
    if (child < 0 || waitpid(child, &status, 0) != child) {
        fail("could not be tried (%s)", strerror(errno));
    }
    if (WIFSIGNALED(status) && (WTERMSIG(status) == SIGXCPU || WTERMSIG(status) == SIGALRM)) {
        fail("did not finish");
    }
    if (WIFSIGNALED(status)) {
        fail("crashed (%s)", strsignal(WTERMSIG(status)));
    }
    if (WEXITSTATUS(status) == EXIT_FAILURE_PRINTED) {
        _exit(EXIT_FAILURE_PRINTED);
    }
    if (WEXITSTATUS(status) != EXIT_PASSED) {
        fail("ended the process with status %d", WEXITSTATUS(status));
    }
}

/* An entry point is jumped to and not called, which leaves the stack misaligned on x86-64. */
#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
__attribute__((noreturn)) void run_self_check(void)
{
    static const struct check *const checks[INTERFACE_COUNT] = {
        [CACHE_INTERFACE] = cache_checks,
        [TRANSPORT_INTERFACE] = transport_checks,
        [DETECTION_INTERFACE] = detection_checks,
    };
    const char *interface = getenv(INTERFACE_VARIABLE);
    char *paths = getenv(LIBRARIES_VARIABLE);

    if (!interface || !paths || (unsigned)atoi(interface) >= INTERFACE_COUNT) {
        dprintf(STDERR_FILENO, "Only ucxdiag's own libraries start this program.\n");
        _exit(EXIT_FAILURE);
    }
    answer_file = dup(STDOUT_FILENO);
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    /* A check that crashes must leave no core file. The program may have been ignoring SIGCHLD. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGCHLD, SIG_DFL);
    apply_settings(common_settings, LENGTH(common_settings));
    load_ucx(paths);
    for (current_check = checks[atoi(interface)]; current_check->run; current_check++) {
        require_current_check_to_pass();
    }
    dprintf(answer_file, PASSED_LINE "\n");
    _exit(EXIT_SUCCESS);
}
