/* Preloaded into a user's program, it checks the buffers that reach UCX, and writes what it finds
 * to a file for each process. ucxdiag/trial/watch_records.py reads those. */
#pragma once

#include <stdio.h>

#include "../guard/guard.h"

#pragma GCC visibility push(hidden)

/* records.c */

extern struct options {
    /* NULL where nothing is to be watched. */
    const char *folder;
    bool cure, time_detection;
    long deadline;
} options;
extern struct counts {
    unsigned long buffers, on_gpu, opaque;
    /* Between them they show a send that nobody will receive. */
    size_t largest_receive, sending;
} counts;
#define COUNT(name) __atomic_fetch_add(&counts.name, 1, __ATOMIC_RELAXED)

/* A record is put together in memory, and written whole by `record_end`. -1 if it cannot be. */
int record_begin(const char *type);
__attribute__((format(printf, 2, 3))) void say(int record, const char *format, ...);
void say_variables(int record, bool (*wanted)(const char *name, size_t length));
void record_end(int record);
bool has_rank(void);

/* stacks.c */

void prepare_unwinder(void);
void say_code(int record, const char *key, const void *return_address);
/* Returns a hash of the stack. */
word say_stack(int record, bool in_signal_handler);

/* buffers.c */

enum use { READS, WRITES, REGISTERS };
struct buffer {
    const char *call;
    word address;
    size_t size;
    enum use use;
    enum memory_type type;
};
/* The one that this thread is handing to UCX. */
extern __thread const struct buffer *passing;
extern bool any_call_seen;
/* Sets its type. */
void check_buffer(struct buffer *buffer);
/* What the address of a crash is, and the buffer that it was in. */
void say_fault_address(int record, word address);

/* allocations.c */

void follow_allocations(void);
void say_allocating_call(int record, struct allocation allocation);

/* endings.c */

void watch_endings(void);
void watch_deadline(void);

/* startup.c */

void time_detection(void);

#pragma GCC visibility pop
