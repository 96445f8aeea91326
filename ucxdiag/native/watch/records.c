/* Reads libwatch's options, and writes its records. A record is lines of "key value", of which the
 * first gives its type, and then an empty line. */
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

#include "interception.h"

struct options options;
struct counts counts;
static struct timespec start_time;
static char intact_marker[PATH_MAX];
/* The process whose host and rank have been recorded. A forked child records its own. */
static pid_t identified_pid;

static bool ends_with(const char *name, size_t length, const char *end)
{
    return length >= strlen(end) && !strncmp(name + length - strlen(end), end, strlen(end));
}

static bool is_rank_variable(const char *name, size_t length)
{
    return ends_with(name, length, "RANK") || ends_with(name, length, "PROCID");
}

/* All of these are recorded, and ucxdiag/cluster/ranks.py decides which launcher's to believe. */
static bool is_rank_or_size_variable(const char *name, size_t length)
{
    return is_rank_variable(name, length) || ends_with(name, length, "_SIZE") ||
           ends_with(name, length, "_TASKS");
}

static bool has_rank_variable(void)
{
    for (char **variable = environ; variable && *variable; variable++) {
        if (is_rank_variable(*variable, strcspn(*variable, "="))) {
            return true;
        }
    }
    return false;
}

/* A library that asks to start first, as Valgrind's does, starts before there is an environment to
 * read. Then this function's turn as a constructor comes later. */
__attribute__((constructor)) void start_watching(void)
{
    static bool has_read_options;

    if (has_read_options || !environ) {
        return;
    }
    has_read_options = true;
    const char *folder = getenv("UCXDIAG_WATCH_DIR"), *deadline = getenv("UCXDIAG_WATCH_DEADLINE");

    options.folder = folder && *folder ? strdup(folder) : NULL;
    if (options.folder) {
        snprintf(intact_marker, sizeof intact_marker, "%s/intact", options.folder);
    }
    options.cure = getenv("UCXDIAG_WATCH_CURE") != NULL;
    options.time_detection = getenv("UCXDIAG_WATCH_TIME") != NULL;
    options.check_races = options.folder && getenv("UCXDIAG_WATCH_RACES");
    options.deadline = deadline ? atol(deadline) : 0;
    clock_gettime(CLOCK_REALTIME, &start_time);
    /* A rank may hang before it starts UCX. */
    if (options.folder && has_rank_variable()) {
        watch_deadline();
    }
    if (options.folder) {
        prepare_race_checks();
        /* No other thread can be loading a library this early. */
        for (elf_object object = _r_debug.r_map; object; object = object->l_next) {
            intercept_imports(object);
        }
    }
}

/* This deletes a file that the reader has put there. Unlike a write, that needs no space on the
 * disk and no descriptor. */
void note_lost_record(void)
{
    if (*intact_marker) {
        unlink(intact_marker);
    }
}

void record_add_text(int record, const void *text, size_t length)
{
    if (write(record, text, length) != (ssize_t)length) {
        note_lost_record();
    }
}

void record_add(int record, const char *format, ...)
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
    record_add_text(record, line, length + 1);
}

void record_add_variables(int record, bool (*is_wanted)(const char *name, size_t length))
{
    for (char **variable = environ; variable && *variable; variable++) {
        if (is_wanted(*variable, strcspn(*variable, "="))) {
            record_add(record, "variable %s", *variable);
        }
    }
}

int record_begin(const char *type)
{
    int record = syscall(SYS_memfd_create, "ucxdiag", MFD_CLOEXEC);

    record_add(record, "type %s", type);
    record_add(record, "buffers %lu", counts.buffers);
    record_add(record, "on_gpu %lu", counts.on_gpu);
    record_add(record, "opaque %lu", counts.opaque);
    record_add(record, "mpi_buffers %lu", counts.mpi_buffers);
    record_add(record, "mpi_on_gpu %lu", counts.mpi_on_gpu);
    record_add(record, "race_checks %lu", counts.race_checks);
    record_add(record, "sending %zu", counts.sending);
    if (__atomic_exchange_n(&identified_pid, getpid(), __ATOMIC_RELAXED) != getpid()) {
        struct utsname host;
        uname(&host);
        record_add(record, "host %s", host.nodename);
        record_add(record, "started %lld", start_time.tv_sec * 1000000000LL + start_time.tv_nsec);
        record_add_variables(record, is_rank_or_size_variable);
    }
    return record;
}

void name_process_file(char *path, size_t room, const char *subfolder, const char *ending)
{
    /* The name has the start time too, because process ids repeat across hosts and containers. */
    snprintf(path, room, "%s/%s%d.%ld%s", options.folder, subfolder, getpid(), start_time.tv_nsec,
             ending);
}

/* The file is opened anew each time, since programs close descriptors, and since a network file
 * system sends the data on at the close. */
static void append_to_process_file(const void *text, size_t length)
{
    char path[PATH_MAX];
    int file;

    name_process_file(path, sizeof path, "", "");
    file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    record_add_text(file, text, length);
    if (file >= 0 && close(file)) {
        note_lost_record();
    }
}

void record_end(int record)
{
    record_add_text(record, "\n", 1);
    off_t length = lseek(record, 0, SEEK_END);
    if (length > 0) {
        /* Raw system calls keep this mapping from UCX's and MPI's hooks on mmap and munmap. */
        void *text = (void *)syscall(SYS_mmap, 0L, length, PROT_READ, MAP_PRIVATE, record, 0L);
        if (text == MAP_FAILED) {
            note_lost_record();
        } else {
            append_to_process_file(text, length);
            syscall(SYS_munmap, text, length);
        }
    }
    close(record);
}

void record_discard(int record)
{
    close(record);
}
