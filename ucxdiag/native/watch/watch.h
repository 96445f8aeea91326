/* libwatch is preloaded into a user's program. It checks the buffers that reach UCX, and writes
 * what it finds to a file for each process. ucxdiag/watch/records.py reads those files. */
#pragma once

#include <string.h>
#include <time.h>

#include "../guard/guard.h"

#pragma GCC visibility push(hidden)

static inline bool starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

static inline long read_clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* tables.c */

static inline uint64_t hash_pair(uint64_t first, uint64_t second)
{
    uint64_t mixed = (first ^ second << 29 ^ second >> 35) * 0x9e3779b97f4a7c15;

    /* A second round brings every bit down to the lowest, which index the tables. */
    mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
    return mixed ^ mixed >> 32;
}

/* Counts one occurrence of the key, and returns how many there were before. The table has a fixed
 * size, so a newer key may push an older one out. */
unsigned count_occurrence(uint64_t key);
/* Counts one too, and returns true at first, and then only at each power of two. */
bool is_often_then_rarely(uint64_t key);
/* These keep a search tree, which starts as NULL, of structures whose first field is the key. The
 * second returns a new one that is otherwise all zeros, and the third one for the caller to free. */
void *find_by_key(void **tree, uintptr_t key);
void *add_by_key(void **tree, uintptr_t key, size_t size);
void *remove_by_key(void **tree, uintptr_t key);

/* threads.c */

bool start_own_thread(void *(*run)(void *unused));

/* records.c: the options, the counts, and the writing of records. */

/* ucxdiag/watch/ sets these through the variables UCXDIAG_WATCH_*. */
extern struct options {
    /* The records go into this folder. It is NULL if nothing is to be watched. */
    const char *folder;
    /* Whether to correct UCX as the program runs, so that one run lists every missed buffer. */
    bool cure;
    /* Whether to time UCX's detection of a host buffer. */
    bool time_detection;
    /* Whether to look for races between the GPU's work and transfers. */
    bool check_races;
    /* When to record where the program is stuck, in milliseconds since the epoch. 0 is never. */
    long deadline;
} options;

enum { SIZE_CLASSES = 65 };
/* Every record carries these, up to `sending`. */
extern struct counts {
    /* An opaque buffer has a datatype whose contents only the caller's callbacks can find. */
    unsigned long buffers, on_gpu, opaque;
    /* The buffers that were checked as MPI was given them, and how many of those were on a GPU. */
    unsigned long mpi_buffers, mpi_on_gpu;
    /* The transfers of GPU memory that were checked for races. */
    unsigned long race_checks;
    /* If the latest call was a tagged send, this is its size but at least 1. Otherwise it is 0. */
    size_t sending;
    /* The tagged sends and receives so far, by the number of bits in their size. With the other
     * ranks' numbers, they show the sends for which nobody has posted a receive. */
    unsigned long sends[SIZE_CLASSES], receives[SIZE_CLASSES];
} counts;
/* Adds one to a count, and returns its value from before. */
#define INCREMENT(name) __atomic_fetch_add(&counts.name, 1, __ATOMIC_RELAXED)

/* Starts a record in a file in memory, and returns its descriptor. That is -1 after a failure,
 * which the other functions accept. */
int record_begin(const char *type);
/* Adds one line of the form "key value" to a record. */
__attribute__((format(printf, 2, 3))) void record_add(int record, const char *format, ...);
/* Adds whole lines that are already in that form. */
void record_add_text(int record, const void *text, size_t length);
/* Adds a line for each environment variable whose name is wanted. */
void record_add_variables(int record, bool (*is_wanted)(const char *name, size_t length));
/* Appends the record to the process's file in one write, and closes it. */
void record_end(int record);
/* Gives the path of this process's file, with an ending added. */
void name_process_file(char *path, size_t room, const char *subfolder, const char *ending);
/* Tells the reader that the records are incomplete. */
void note_lost_record(void);
/* Closes a record without writing it. */
void record_discard(int record);

/* stacks.c: where the program is. */

/* Loads the unwinder and finds Python, which would not be safe later, in a send or a handler. */
void prepare_unwinder(void);
/* Adds a line with the offset, function and file of the call that returns to this address. */
void record_add_frame(int record, const char *key, const void *return_address);
/* Adds this thread's native and Python frames, and returns a hash of them. If it is used in a
 * signal handler, the handler must call it directly. */
uint64_t record_add_stack(int record, bool in_signal_handler);
/* Returns a hash of the innermost of the frames that Python prints for this thread. It is slow. */
uint64_t hash_python_text(void);
/* Returns this thread's frames for a later record, or NULL if too many have been saved. The same
 * frames give the same pointer. Only one thread at a time may call this. */
const struct stack *save_stack(void);
void record_add_saved_stack(int record, const struct stack *stack);

/* python_frames.c */

/* Finds the interpreter's functions, if the process has one. This takes the loader's lock. */
void find_python(void);
bool is_python_thread(void);
/* Returns a hash of where this thread is in its innermost Python frames. */
uint64_t hash_python_place(void);
/* Adds this thread's Python frames, in the form that faulthandler prints. */
void record_add_python_frames(int record);

/* buffers.c: what is wrong with a buffer. */

/* What UCX does with a buffer. Records have these values. */
enum buffer_use { USE_READ, USE_WRITE, USE_REGISTER };
/* How GPU memory was allocated. The ledger has these values. */
enum memory_origin { PLAIN_MEMORY, POOL_MEMORY, MAPPED_MEMORY };
static inline enum memory_origin find_origin(struct allocation allocation)
{
    return allocation.pool ? POOL_MEMORY
           : allocation.size && !allocation.context ? MAPPED_MEMORY : PLAIN_MEMORY;
}

struct buffer {
    /* The name of the function that it was given to. */
    const char *call;
    uintptr_t address;
    size_t size;
    enum buffer_use use;
    ucs_memory_type_t type;
    enum memory_origin origin;
    /* How many buffers were checked before it. */
    unsigned long number;
    /* The driver's id for the allocation when the buffer was given to UCX, or 0 on the host. */
    unsigned long long allocation_id;
    /* Whether the caller told UCX that it is host memory, or that it is GPU memory. */
    bool is_declared_host, is_declared_gpu;
    /* Whether UCX takes its type from the caller, whatever the cache says. */
    bool is_type_settled;
};
/* The buffer of the UCP call that this thread is in, or NULL. */
extern __thread const struct buffer *current_buffer;
/* Whether any call has come through the hooks in calls.c. */
extern bool any_call_seen;
/* Sets the buffer's memory type, and writes a record if the call cannot use the buffer. */
void check_buffer(struct buffer *buffer);
/* Counts a GPU buffer that MPI was given, and writes a record if it overruns. */
void check_mpi_buffer(const struct buffer *buffer, bool is_contiguous);
/* Returns an address's memory type, and is quick for most host memory. */
ucs_memory_type_t find_memory_type(uintptr_t address);
/* Writes a record if a piece of a list is on the GPU and the first is not, or the reverse. */
void check_piece_matches(const struct buffer *piece, const struct buffer *first);
/* Adds what kind of memory a crash's address is, and the recent buffer that contains it. */
void record_add_fault_address(int record, uintptr_t address);

/* updates.c: the calls to ucs_memtype_cache_update that are dropped. */

/* Notes that UCX is being made to ask the driver about an address that it missed. */
void remember_cured_address(uintptr_t address);
/* Lets UCX cache that address again. */
void forget_cured_address(uintptr_t address);
/* Returns whether an update of this range is to be dropped. */
bool contains_cured_address(uintptr_t start, size_t size);

/* allocations.c: which call allocated a buffer. */

/* Hooks the CUDA allocators that the loaded objects import. This takes the loader's lock. */
void hook_allocators(void);
/* Adds the function that made an allocation and its callers, if a hook saw that call. */
void record_add_allocator(int record, struct allocation allocation);

/* endings.c: how the process ends. */

/* Arranges for a record of the process's exit status or fatal signal. */
void watch_exit_and_signals(void);
/* Arranges for a record of this thread's stack at the deadline, if there is one. */
void watch_deadline(void);

/* startup.c: the UCX that the program starts. */

/* These are indices in a libucp's `real_functions`. calls.c has those before them. */
enum {
    UCP_INIT = MAX_HOOKED_FUNCTIONS - 8,
    UCP_CLEANUP,
    UCP_REQUEST_CHECK_STATUS,
    UCP_REQUEST_FREE,
    UCP_REQUEST_RELEASE,
    UCP_WORKER_DESTROY,
    UCP_RKEY_UNPACK,
    UCP_CREATE_DATATYPE,
};
/* Makes up for the hook on ucp_init in a program that calls it through dlsym. Its first
 * buffer is seen in a look-up, in which UCX has just used the loader itself to set its hooks. */
void prepare_unless_done(void);
bool is_ucx_started(void);
/* Records how many nanoseconds UCX takes to find that a buffer is host memory. */
void time_detection(void);

/* ../routes/ledger.c */

/* Brings the ledger's file up to date, where it is only a copy. A signal handler may call this. */
void save_ledger(void);

/* ../races/setup.c */

/* These are called as the library is loaded, and if the check cannot go on. */
void prepare_race_checks(void);
void stop_race_checks(void);

#pragma GCC visibility pop
