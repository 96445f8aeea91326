/* Streams, and the work that is queued on them. All of this needs the driver's lock. */
#pragma once

#include "driver.h"

#define STREAM_LEGACY ((struct stream *)1)
#define STREAM_PER_THREAD ((struct stream *)2)
#define STREAM_NON_BLOCKING 1

/* Export a call and its twin, for which a null `stream` is the thread's own stream. */
#define EXPORT_PTSZ(name, function, parameters, arguments)                     \
    static CUresult per_thread_##name parameters                               \
    {                                                                          \
        stream = stream ?: STREAM_PER_THREAD;                                  \
        return function arguments;                                             \
    }                                                                          \
    EXPORT(name, function);                                                    \
    EXPORT(name##_ptsz, per_thread_##name)

/* The same for a call that takes no stream. `arguments` pass the default one as `stream`. */
#define EXPORT_PTDS(name, function, parameters, arguments)                     \
    static CUresult legacy_##name parameters                                   \
    {                                                                          \
        struct stream *stream = STREAM_LEGACY;                                 \
        return function arguments;                                             \
    }                                                                          \
    static CUresult per_thread_##name parameters                               \
    {                                                                          \
        struct stream *stream = STREAM_PER_THREAD;                             \
        return function arguments;                                             \
    }                                                                          \
    EXPORT(name, legacy_##name);                                               \
    EXPORT(name##_ptds, per_thread_##name)

struct stream {
    struct handle handle;
    unsigned flags;
    struct work *first, *last;
    bool listed; /* among the busy streams */
    struct stream *next_busy, *next_of_thread;
    struct capture *capture; /* the latest that it was part of */
};

/* A point in a stream. Work is numbered in order of submission, across all streams. */
struct mark {
    struct stream *stream;
    uint64_t number;
};

/* Each kind of work begins with this. It must not point into itself, as graphs copy it. */
struct work {
    struct work *next;
    size_t size;
    bool (*run)(struct work *work); /* returns false to be tried again later */
    bool is_program_code;           /* which runs on a thread of its own, without the lock */
    struct mark after;              /* a point in another stream that it waits for */
    struct mark place;
    double submitted_ms;
    bool started;
};

/* stream.c */

/* Check a handle, and replace a default one with the stream that it stands for. */
CUresult stream_resolve(struct stream **stream);
bool stream_is_legacy(const struct stream *stream);
bool streams_are_ordered(const struct stream *one, const struct stream *other);

/* queue.c */

void *work_create(size_t size, bool (*run)(struct work *work));
enum completion { LATER, BEFORE_RETURN };
/* This takes the work over, even if it fails. A capture records it, and never blocks. */
CUresult queue_submit(struct stream *stream, struct work *work, enum completion completion);
struct mark queue_end(struct stream *stream);
bool queue_is_clear(const struct stream *stream);
bool queue_poll(struct mark mark);
/* These two let go of the lock while they wait. */
void queue_wait(struct mark mark);
void queue_wait_for_context(const struct context *context);
bool queue_run_overdue(void);

/* threads.c */

double now_ms(void);
void thread_start(void *(*function)(void *), void *argument);
void background_wake(void);

/* capture.c: a check that fails also invalidates the captures that it failed for. */

bool capture_is_active(const struct capture *capture);
CUresult capture_add(struct capture *capture, struct work *work);
CUresult capture_join(struct capture *capture, struct stream *stream);
CUresult capture_refuse(struct capture *capture, CUresult error);
CUresult capture_check_stream(const struct stream *stream);
CUresult capture_check_context(const struct context *context);
CUresult capture_check_unsafe_call(void);

/* graph.c */

struct graph *graph_of_work(struct work *first);
