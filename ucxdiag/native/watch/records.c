/* A record is lines of "key value", the first being its type, and then an empty line. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "watch.h"

struct options options;
struct counts counts;
static struct timespec started;
/* The process that has introduced itself; a forked child has not. */
static pid_t introduced;

__attribute__((constructor)) static void read_options(void)
{
    const char *folder = getenv("UCXDIAG_WATCH_DIR"), *deadline = getenv("UCXDIAG_WATCH_DEADLINE");

    options.folder = folder && *folder ? strdup(folder) : NULL;
    options.cure = getenv("UCXDIAG_WATCH_CURE") != NULL;
    options.time_detection = getenv("UCXDIAG_WATCH_TIME") != NULL;
    options.deadline = deadline ? atol(deadline) : 0;
    clock_gettime(CLOCK_REALTIME, &started);
    if (options.folder && has_rank()) {
        watch_deadline();
    }
}

/* The reader drops a record that is not whole. */
static bool put(int file, const void *text, size_t length)
{
    return write(file, text, length) == (ssize_t)length;
}

void say(int record, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    size_t length;

    va_start(arguments, format);
    vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    for (char *newline; (newline = strchr(line, '\n'));) {
        *newline = ' ';
    }
    length = strlen(line);
    line[length] = '\n';
    put(record, line, length + 1);
}

static bool ends_with(const char *name, size_t length, const char *end)
{
    return length >= strlen(end) && !strncmp(name + length - strlen(end), end, strlen(end));
}

static bool names_a_rank(const char *name, size_t length)
{
    return ends_with(name, length, "RANK") || ends_with(name, length, "PROCID");
}

/* Which launcher's variables to believe is for ucxdiag/cluster/ranks.py to say. */
static bool places_a_rank(const char *name, size_t length)
{
    return names_a_rank(name, length) || ends_with(name, length, "_SIZE") ||
           ends_with(name, length, "_TASKS");
}

bool has_rank(void)
{
    for (char **variable = environ; variable && *variable; variable++) {
        if (names_a_rank(*variable, strcspn(*variable, "="))) {
            return true;
        }
    }
    return false;
}

void say_variables(int record, bool (*wanted)(const char *name, size_t length))
{
    for (char **variable = environ; variable && *variable; variable++) {
        if (wanted(*variable, strcspn(*variable, "="))) {
            say(record, "variable %s", *variable);
        }
    }
}

int record_begin(const char *type)
{
    int record = syscall(SYS_memfd_create, "ucxdiag", MFD_CLOEXEC);

    say(record, "type %s", type);
    say(record, "buffers %lu", counts.buffers);
    say(record, "on_gpu %lu", counts.on_gpu);
    say(record, "opaque %lu", counts.opaque);
    say(record, "largest_receive %zu", counts.largest_receive);
    say(record, "sending %zu", counts.sending);
    if (__atomic_exchange_n(&introduced, getpid(), __ATOMIC_RELAXED) != getpid()) {
        struct utsname host;
        uname(&host);
        say(record, "host %s", host.nodename);
        say(record, "started %lld", started.tv_sec * 1000000000LL + started.tv_nsec);
        say_variables(record, places_a_rank);
    }
    return record;
}

void record_end(int record)
{
    char path[PATH_MAX];
    off_t length;
    void *text;
    int file;

    say(record, "%s", "");
    length = lseek(record, 0, SEEK_END);
    text = length > 0 ? (void *)syscall(SYS_mmap, 0, length, PROT_READ, MAP_PRIVATE, record, 0L)
                      : MAP_FAILED;
    /* Process ids repeat across hosts and containers. The file is opened anew each time, since
     * programs close descriptors, and a network file system sends it on at the close. */
    snprintf(path, sizeof path, "%s/%d.%ld", options.folder, getpid(), started.tv_nsec);
    if (text != MAP_FAILED) {
        if ((file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) >= 0) {
            put(file, text, length);
            close(file);
        }
        syscall(SYS_munmap, text, length);
    }
    close(record);
}
