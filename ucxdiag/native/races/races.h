/* The race check. docs/architecture.md explains its method.
 *
 * One lock guards all of its state. gpu_calls.c and transfers.c take it, since they are called from
 * outside. It is never held while CUDA or MPI carries out a call of the program's. */
#pragma once

#include "../watch/interception.h"
#include "transfers.h"

#pragma GCC visibility push(hidden)

enum { MILLISECOND = 1000000 };

/* setup.c: the lock, and the driver's functions that the check calls for itself. */

#define FOR_EACH_DRIVER_FUNCTION(X) \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxGetFlags) X(cuCtxPushCurrent_v2) \
    X(cuCtxPopCurrent_v2) X(cuPointerGetAttributes) X(cuStreamCreate) X(cuStreamGetCtx) \
    X(cuStreamGetFlags) X(cuStreamIsCapturing) X(cuStreamQuery) X(cuStreamWaitValue32_v2) \
    X(cuStreamWriteValue32_v2) X(cuMemcpyAsync) X(cuMemHostRegister_v2) \
    X(cuMemHostGetDevicePointer_v2) X(cuFuncGetName) X(cuFuncGetParamInfo) X(cuFuncGetModule) \
    X(cuFuncLoad) X(cuKernelGetName) X(cuKernelGetParamInfo) X(cuKernelGetFunction) \
    X(cuModuleGetFunctionCount) X(cuModuleEnumerateFunctions) X(cuDevicePrimaryCtxGetState)
#define DECLARE_DRIVER_FUNCTION(name) __typeof__(name) *name;
extern struct driver_functions {
    FOR_EACH_DRIVER_FUNCTION(DECLARE_DRIVER_FUNCTION)
} driver_functions;
/* Calls the driver past our own interception. The call fails if the driver is too old for it. */
#define DRIVER(name, ...) (driver_functions.name ? driver_functions.name(__VA_ARGS__) : -1)

/* How many streams are being captured into graphs. Our own calls would spoil a capture. */
extern unsigned capture_count;
/* Whether the program has been seen to call the driver. If not, it has a way that we miss. */
extern bool has_seen_gpu_call;
void lock_races(void);
void unlock_races(void);
/* Returns whether the memory is the host's and pinned, so that the GPU can reach it. */
bool is_pinned(uintptr_t address);

/* sampling.c: when to do what is costly. */

/* Counts one occurrence of the key, and returns whether to look closely at it: always at first,
 * and then ever more rarely, as long as the time budget lasts. */
bool is_due(uint64_t key);
/* Makes the key's next occurrences due, whatever the budget. */
void make_due(uint64_t key);
/* Returns how many nanoseconds are left to spend, which may be less than none. */
long get_budget(void);
void spend(long nanoseconds);

/* ordering.c: which of the GPU's work the program has not waited for. */

enum { MAX_STREAMS = 64, MAX_POINTERS = 24 };

/* Work is numbered from 1 as it is submitted. A clock has a number for each stream, and stands for
 * all of that stream's work up to the number. */
struct clock {
    uint64_t numbers[MAX_STREAMS];
};

struct stream {
    /* This is NULL once the stream has been destroyed. */
    CUstream handle;
    CUcontext context;
    CUdevice device;
    /* The thread whose default stream it is, or NULL. */
    const void *thread;
    /* Whether it is ordered with the legacy default stream. */
    bool is_blocking;
    /* Whether MPI or UCX uses it for their own copies. That is found out at its first work. */
    bool has_had_work, belongs_to_library;
    /* What the user is told that it is: streams are counted from 1 as they are first used. */
    unsigned label;
    uint64_t last_use;
    /* The work that will have finished when all that is now in this stream has. */
    struct clock clock;
    /* The latest work for which the GPU will tell us that it has finished. */
    uint64_t marked;
};

enum work_kind {
    WORK_KERNEL,
    WORK_COPY,
    WORK_FILL,
    /* A graph or a batch of copies, which may touch anything. */
    WORK_OPAQUE,
    /* A host function, or a write of a value or a wait for one. */
    WORK_SIGNAL,
    WORK_FREE,
};
/* Work stays unfinished until the program waits for it, whichever of these it has come to. Only
 * witness.c moves it on from WORK_QUEUED. */
enum work_state {
    WORK_SUBMITTING,
    WORK_QUEUED,
    /* Memory was compared before and after it ran. */
    WORK_COMPARED,
    /* It had run before anything could be compared. */
    WORK_RAN_UNSEEN,
    /* It was still running when we gave up waiting for it. */
    WORK_ENDLESS,
};

struct work {
    enum work_kind kind;
    enum work_state state;
    uint64_t number;
    /* It is the same for each launch of a kernel, or each kind of copy, on one stream. */
    uint64_t key;
    /* A kernel's name, or that of the driver's function. It is never freed. */
    const char *name;
    /* Where it was submitted, or NULL if it was not sampled. */
    const struct stack *stack;
    struct stream *stream;
    /* The stream's label, which outlasts the stream. */
    unsigned stream_label;
    /* What a copy or a fill reads and writes. */
    struct span source, target;
    /* What a free in stream order gives back. */
    unsigned long long freed_allocation_id;
    /* What looks like a pointer among a kernel's parameters. */
    unsigned pointer_count;
    uintptr_t pointers[MAX_POINTERS];
    /* A bit for each of those that the kernel is taken to use. A structure may hold many more. */
    uint32_t used_pointers;
    /* Whether the kernel is known to use the very element that each of those points to. */
    bool starts_at_pointers;
    /* The fewest threads that its launch can have been meant to have, before rounding to blocks. */
    size_t threads;
    bool was_held;
    /* What was seen to change while it ran by itself, or NULL. */
    struct changes *changes;
    /* Whether it ran in the observation that is now being judged, and if so, whether together with
     * other work. */
    bool is_newly_compared, shares_changes;
};

/* Returns the stream that a handle means to the calling thread, or NULL if it is invalid. */
struct stream *find_stream(CUstream handle);
/* Returns a stream's place in a clock. */
unsigned get_index(const struct stream *stream);
/* Returns whether the calling thread can add work to the stream. */
bool is_reachable(const struct stream *stream);
void forget_stream(CUstream handle);
/* Orders the stream after its counterparts, as adding anything to it does. Returns its clock. */
struct clock *catch_up(struct stream *stream);
/* Returns the number of the stream's own latest work, or 0. */
uint64_t get_last_number(const struct stream *stream);
/* Returns whether anything added to the stream would also wait for later work in another. */
bool has_later_counterpart(const struct stream *stream);
/* Returns the clock of all the work on a context's GPU, or on any GPU if that is NULL. */
struct clock get_all_work(CUcontext context);
/* Notes that an event now stands for the work of a clock, or for unknown work if that is NULL. */
void record_event(CUevent event, const struct clock *clock);
/* Returns the work that an event stands for. */
struct clock get_event(CUevent event);
void join_clock(struct clock *clock, const struct clock *other);
/* Numbers the work, and adds it to its stream and to the unfinished work. Returns the copy. */
struct work *add_work(const struct work *work);
/* Returns the number of the latest work. This and the next need no lock. */
uint64_t get_latest_number(void);
bool has_unfinished_work(void);
/* Returns the unfinished work with this number, or NULL. */
struct work *find_work(uint64_t number);
/* Returns the unfinished work that comes next, or the first if `work` is NULL. */
struct work *get_next_work(const struct work *work);
#define FOR_EACH_UNFINISHED(name) \
    for (struct work *name = get_next_work(NULL); name; name = get_next_work(name))
void drop_work(struct work *work);
/* Notes that the program has waited for the work of a clock. */
void finish_work(const struct clock *clock);
/* Forgets all streams and work, as when a context is destroyed. */
void forget_all_work(void);

/* kernels.c: what a launch shows of a kernel. */

/* Fills in a kernel's name and pointers. It has either `parameters` or `extra`. */
void describe_kernel(struct work *work, CUfunction function, void **parameters, void **extra);

/* submission.c: the program's calls that add work or wait for it. */

/* Whether a call returns only once its work has run. UCX makes some calls do so by setting
 * SYNC_MEMOPS, which a program cannot rely on. */
enum blocking { DOES_NOT_BLOCK, BLOCKS, BLOCKS_BY_LUCK };
/* These two are called with the lock held. They release it, and return the real call's result. */
int submit(const struct intercepted_call *call, struct work *work, CUstream handle,
           enum blocking blocking);
int wait_for_clock(const struct intercepted_call *call, struct clock clock);
/* Returns the stream, or NULL if it is invalid or is being captured, so that nothing runs on it. */
struct stream *find_running_stream(CUstream handle);

/* holds.c: keeping work from starting until memory has been read. */

enum { SNAPSHOT_SIZE = 8 << 20 };
/* What the check needs in one of the program's contexts. */
struct tools {
    CUcontext context;
    bool was_prepared, is_ready;
    CUstream stream;
    struct signals *signals;
    CUdeviceptr signals_on_gpu;
    /* Room for two snapshots. */
    unsigned char *snapshots;
};
/* Returns the tools for the current context, which must be this one, or NULL if it can have none. */
struct tools *get_tools(CUcontext context);
/* Makes the current context's tools now. That may wait for the GPU, so it has to be done before
 * any kernel can be running. */
void prepare_context(void);
/* Makes a stream wait before the work that is about to be submitted. Returns whether it will. */
bool hold(const struct work *work, uint64_t previous_number);
bool is_held(const struct work *work);
bool is_anything_held(void);
/* Has the GPU tell us when it has finished all the work that is now in a stream. */
bool mark_end(struct stream *stream, uint64_t number);
/* Returns whether the GPU has told us so for this work. */
bool has_run(const struct work *work);
/* Lets the work run, with all that comes before it in its stream. */
void release_work(const struct work *work);
bool holds_any_of(const struct clock *clock);
void release_clock(const struct clock *clock);
void release_all(void);
/* Keeps the holds from expiring for a short while more. */
void extend_holds(void);
/* Forgets what belongs to the program's contexts, and in a forked child our thread as well. */
void forget_tools(bool is_forked_child);

/* witness.c: seeing which bytes the unfinished work changes. */

/* What changed while several pieces of work ran together in the latest observation, or NULL. */
extern struct changes *shared_changes;
/* Reads the buffers and other memory that the work may touch, lets the work run, and compares. */
void observe(const struct layout *const *buffers, unsigned count);
/* Frees `shared_changes`, which say nothing once the program has gone on. */
void end_observation(void);

/* windows.c: which memory to compare. */

enum { MAX_WINDOWS = 256 };
/* The ranges that a snapshot has, one after another. Each starts at a multiple of 8 in it. */
struct windows {
    unsigned count;
    size_t total_size;
    struct window {
        uintptr_t start;
        size_t size, offset;
    } list[MAX_WINDOWS];
};
/* Has later observations cover a buffer, since programs use the same ones again. */
void remember_buffer(const struct layout *layout, unsigned long long allocation_id);
void choose_windows(struct windows *windows, const struct layout *const *buffers, unsigned count);

/* changes.c: the bytes that differ between two snapshots. */

/* Returns what differs, which the caller frees, or NULL if nothing does. */
struct changes *compare_snapshots(const struct windows *windows, const unsigned char *before,
                                  const unsigned char *after);
bool has_changed(const struct changes *changes, const struct layout *layout);
void ignore_changes(struct changes *changes, const struct layout *layout);

/* arrays.c: whether a kernel's pointer is for a buffer, or for a larger array that contains it. */

/* Notes memory that the program uses, and how many threads a kernel had for it. */
void note_use(uintptr_t address, size_t size, size_t threads);
void note_uses_of_work(const struct work *work);
/* Returns whether a kernel is given a pointer that it may use to reach the buffer directly. */
bool is_pointed_to(const struct work *work, const struct layout *layout);
/* Returns whether there is nothing else that such a pointer can be for. */
bool is_only_target(const struct work *work, const struct transfer *transfer);

/* conflicts.c: whether a piece of work races with a transfer. */

/* A transfer, with what the check knows of it. */
struct watched {
    struct transfer transfer;
    /* It is the same for each pass through one place in the program. */
    uint64_t key;
    /* This is all zeros for memory that the GPU cannot reach. */
    struct allocation allocation;
    /* The latest work from before the call. */
    uint64_t latest_work;
    /* Whether the call has returned, so that this thread's stack is no longer the call's. */
    bool is_in_flight;
    /* Whether its request has just completed, so that no more data will arrive. */
    bool is_complete;
    const struct stack *stack;
    request_id request;
    request_status_function *get_status;
    /* A kernel that was given a receive's buffer in flight, to be judged at completion, or NULL. */
    struct work *suspect;
};
/* Returns whether the work copies any of the buffer, or has a pointer into its allocation. */
bool is_near(const struct work *work, const struct watched *watched);
/* Reports the races of a transfer that is about to start. What is slow to find out is left out
 * unless it is sampled. */
void judge_at_start(const struct watched *watched, bool is_sampled);
/* Reports work that has just been submitted, if it plainly touches a buffer in flight. `has_ended`
 * says that its call waited for it. */
void judge_submitted_work(struct watched *watched, const struct work *work, bool has_ended);
/* Reports the work that has just been seen to change a buffer in flight. */
void judge_changes_in_flight(struct watched *watched);
/* Reports the suspect, as its request completes. */
void judge_suspect(const struct watched *watched);

/* transfers.c: what the hooks on the GPU need to know of the buffers in flight. */

/* Returns whether the work may touch one of them. */
bool is_near_buffer_in_flight(const struct work *work);
/* Checks work that has just been submitted. */
void check_submitted_work(const struct work *work, bool has_ended);
/* Compares the buffers that are being sent, before the program's own wait lets held work run. */
void check_sends_before_release(void);
/* Reports each buffer in flight that is in the memory which the work is about to free. */
void check_freed_memory(struct work *work);
/* Takes what receives may have written out of the changes. */
void ignore_arriving_data(struct changes *changes);

/* reports.c: the records of races, and of what could not be checked. */

/* What the work does with the buffer. Of a kernel, only a write can be seen. */
enum access { WRITES, READS, IS_GIVEN, FREES };
enum evidence { BY_ORDERING, BY_CHANGED_BYTES, BY_FINISHED_CALL };
/* Counts a race, and returns false for most repeats of one that has been reported often. If a line
 * of a new one is not known, this has it sampled the next time. */
bool is_worth_reporting(const struct watched *watched, const struct work *work);
void report_race(const struct watched *watched, const struct work *work, enum access access,
                 enum evidence evidence);
/* Notes whether a kernel that was unfinished at a place could be compared. One success there is enough. */
void report_coverage(const struct watched *watched, const struct work *work,
                     enum gap_reason reason);

#pragma GCC visibility pop
