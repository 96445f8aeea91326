/* The driver's functions that the race check follows, and what each one's arguments mean. */
#include <stdlib.h>
#include <string.h>

#include "races.h"

/* A function has this variant if its name ends in _ptsz or _ptds. It then takes stream 0 for the
 * calling thread's own stream. */
enum { PER_THREAD_DEFAULT = 1 };
enum { NO_STREAM = -1 };

struct gpu_function {
    const char *name;
    /* It is called with the lock held, and releases it. */
    int (*handle)(const struct intercepted_call *call);
    /* Which argument is the stream. A function that has none uses the default stream. */
    int stream_argument;
    /* For a fill, the size of its elements. */
    size_t element_size;
};

/* Whether the program has itself asked for copies and fills that block. */
static bool has_set_sync_memops;

static const struct gpu_function *get_function(const struct intercepted_call *call)
{
    return call->interceptor.description;
}

static CUstream resolve_default(const struct intercepted_call *call, CUstream handle)
{
    if (handle) {
        return handle;
    }
    return call->interceptor.variant == PER_THREAD_DEFAULT ? CU_STREAM_PER_THREAD
                                                           : CU_STREAM_LEGACY;
}

static CUstream get_stream(const struct intercepted_call *call)
{
    int index = get_function(call)->stream_argument;

    return resolve_default(call, index == NO_STREAM ? NULL : (CUstream)call->arguments[index]);
}

static struct work name_work(const struct intercepted_call *call, enum work_kind kind)
{
    const struct gpu_function *function = get_function(call);

    return (struct work){.kind = kind, .name = function->name, .key = (uintptr_t)function};
}

static int pass_on(const struct intercepted_call *call)
{
    unlock_races();
    return call_real(call);
}

/* Kernels and other work whose effect is not known. */

static enum blocking find_launch_blocking(void)
{
    static int is_blocking = -1;

    if (is_blocking < 0) {
        const char *value = getenv("CUDA_LAUNCH_BLOCKING");
        is_blocking = value && atoi(value);
    }
    return is_blocking ? BLOCKS : DOES_NOT_BLOCK;
}

static int launch(const struct intercepted_call *call, const CUlaunchConfig *config,
                  uintptr_t function, uintptr_t parameters, uintptr_t extra)
{
    size_t blocks = (size_t)config->gridDimX * config->gridDimY * config->gridDimZ;
    size_t block_size = (size_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    struct work work = {.threads = blocks ? (blocks - 1) * block_size + 1 : 0};

    prepare_context();
    describe_kernel(&work, (CUfunction)function, (void **)parameters, (void **)extra);
    return submit(call, &work, resolve_default(call, config->hStream), find_launch_blocking());
}

static CUlaunchConfig read_launch_config(const uintptr_t *a)
{
    return (CUlaunchConfig){a[1], a[2], a[3], a[4], a[5], a[6], a[7], (CUstream)a[8]};
}

static int on_launch(const struct intercepted_call *call)
{
    CUlaunchConfig config = read_launch_config(call->arguments);

    return launch(call, &config, call->arguments[0], call->arguments[9], call->arguments[10]);
}

static int on_cooperative_launch(const struct intercepted_call *call)
{
    CUlaunchConfig config = read_launch_config(call->arguments);

    return launch(call, &config, call->arguments[0], call->arguments[9], 0);
}

static int on_configured_launch(const struct intercepted_call *call)
{
    const uintptr_t *a = call->arguments;

    return a[0] ? launch(call, (const CUlaunchConfig *)a[0], a[1], a[2], a[3]) : pass_on(call);
}

static int on_opaque_work(const struct intercepted_call *call)
{
    struct work work = name_work(call, WORK_OPAQUE);

    work.key = hash_pair(work.key, call->arguments[0]);
    prepare_context();
    return submit(call, &work, get_stream(call), find_launch_blocking());
}

static int on_signal(const struct intercepted_call *call)
{
    struct work work = name_work(call, WORK_SIGNAL);

    return submit(call, &work, get_stream(call), DOES_NOT_BLOCK);
}

/* Copies and fills. */

enum memory { PAGEABLE, PINNED, MANAGED, DEVICE };
struct copy_end {
    enum memory memory;
    bool has_sync_memops;
};

/* A CUDA array has no address, and so an empty span. */
static struct copy_end inspect(struct span span)
{
    static CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                               CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                               CU_POINTER_ATTRIBUTE_SYNC_MEMOPS};
    unsigned type = 0, is_managed = 0, has_sync_memops = 0;
    void *answers[] = {&type, &is_managed, &has_sync_memops};

    if (!span.width) {
        return (struct copy_end){DEVICE, false};
    }
    (void)DRIVER(cuPointerGetAttributes, LENGTH(answers), attributes, answers, span.start);
    enum memory memory = is_managed ? MANAGED : type == CU_MEMORYTYPE_HOST ? PINNED : DEVICE;
    return (struct copy_end){type ? memory : PAGEABLE, has_sync_memops};
}

/* These are the rules of "API synchronization behavior" in CUDA's manual. */
static enum blocking find_copy_blocking(const struct intercepted_call *call, struct copy_end source,
                                        struct copy_end target)
{
    unsigned flags = 0;

    if (get_function(call)->stream_argument != NO_STREAM) {
        bool blocks = target.memory == PAGEABLE ||
                      (target.memory == PINNED && source.memory <= PINNED);
        return blocks ? BLOCKS : DOES_NOT_BLOCK;
    }
    if (source.memory != DEVICE || target.memory != DEVICE) {
        return BLOCKS;
    }
    (void)DRIVER(cuCtxGetFlags, &flags);
    if (source.has_sync_memops || target.has_sync_memops || flags & CU_CTX_SYNC_MEMOPS) {
        return has_set_sync_memops ? BLOCKS : BLOCKS_BY_LUCK;
    }
    return DOES_NOT_BLOCK;
}

static int copy(const struct intercepted_call *call, enum work_kind kind, struct span source,
                struct span target)
{
    struct work work = name_work(call, kind);
    enum blocking blocking = find_copy_blocking(call, inspect(source), inspect(target));

    work.source = source;
    work.target = target;
    return submit(call, &work, get_stream(call), blocking);
}

static int on_copy(const struct intercepted_call *call)
{
    const uintptr_t *a = call->arguments;

    return a[2] ? copy(call, WORK_COPY, make_span(a[1], a[2]), make_span(a[0], a[2]))
                : pass_on(call);
}

static int on_peer_copy(const struct intercepted_call *call)
{
    const uintptr_t *a = call->arguments;

    return copy(call, WORK_COPY, make_span(a[2], a[4]), make_span(a[0], a[4]));
}

static struct span find_rows(struct copy_side_3d side, const CUDA_MEMCPY3D *copy)
{
    uintptr_t base = side.MemoryType == CU_MEMORYTYPE_HOST ? side.Host : side.Device;
    /* If there are gaps between the slices, only the first is followed. */
    size_t slices = copy->Height == side.Height ? copy->Depth : copy->Depth > 0;

    if (side.MemoryType == CU_MEMORYTYPE_ARRAY || !copy->Height || !slices) {
        return (struct span){0};
    }
    return (struct span){base + (side.Z * side.Height + side.Y) * side.Pitch + side.XInBytes,
                         copy->WidthInBytes, side.Pitch, copy->Height * slices};
}

static int copy_3d(const struct intercepted_call *call, const CUDA_MEMCPY3D *described)
{
    return copy(call, WORK_COPY, find_rows(described->src, described),
                find_rows(described->dst, described));
}

static int on_copy_3d(const struct intercepted_call *call)
{
    return call->arguments[0] ? copy_3d(call, (const void *)call->arguments[0]) : pass_on(call);
}

static struct copy_side_3d add_dimension(struct copy_side_2d side)
{
    return (struct copy_side_3d){.XInBytes = side.XInBytes,
                                 .Y = side.Y,
                                 .MemoryType = side.MemoryType,
                                 .Host = side.Host,
                                 .Device = side.Device,
                                 .Pitch = side.Pitch};
}

static int on_copy_2d(const struct intercepted_call *call)
{
    const CUDA_MEMCPY2D *flat = (const void *)call->arguments[0];

    if (!flat) {
        return pass_on(call);
    }
    return copy_3d(call, &(CUDA_MEMCPY3D){add_dimension(flat->src), add_dimension(flat->dst),
                                          flat->WidthInBytes, flat->Height, 1});
}

static int on_fill(const struct intercepted_call *call)
{
    size_t size = call->arguments[2] * get_function(call)->element_size;

    return copy(call, WORK_FILL, (struct span){0}, make_span(call->arguments[0], size));
}

static int on_fill_2d(const struct intercepted_call *call)
{
    const uintptr_t *a = call->arguments;
    struct span rows = {a[0], a[4] ? a[3] * get_function(call)->element_size : 0, a[1], a[4]};

    return copy(call, WORK_FILL, (struct span){0}, rows);
}

static int on_set_pointer_attribute(const struct intercepted_call *call)
{
    has_set_sync_memops |= (int)call->arguments[1] == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
    return pass_on(call);
}

static int on_set_context_flags(const struct intercepted_call *call)
{
    has_set_sync_memops |= (call->arguments[0] & CU_CTX_SYNC_MEMOPS) != 0;
    return pass_on(call);
}

/* Waits. A query that succeeds is as good as a wait. */

static int on_stream_wait(const struct intercepted_call *call)
{
    struct stream *stream = has_unfinished_work() ? find_running_stream(get_stream(call)) : NULL;

    if (!stream) {
        return pass_on(call);
    }
    /* A wait for a blocking stream does not cover later work in the legacy stream. */
    bool is_legacy = stream->handle == CU_STREAM_LEGACY;
    return wait_for_clock(call, is_legacy ? *catch_up(stream) : stream->clock);
}

static int on_event_wait(const struct intercepted_call *call)
{
    return wait_for_clock(call, get_event((CUevent)call->arguments[0]));
}

static int wait_for_context(const struct intercepted_call *call, CUcontext context)
{
    if (!context) {
        (void)DRIVER(cuCtxGetCurrent, &context);
    }
    return wait_for_clock(call, get_all_work(context));
}

static int on_current_context_wait(const struct intercepted_call *call)
{
    return wait_for_context(call, NULL);
}

static int on_context_wait(const struct intercepted_call *call)
{
    return wait_for_context(call, (CUcontext)call->arguments[0]);
}

static int on_record_event(const struct intercepted_call *call)
{
    struct stream *stream = find_running_stream(get_stream(call));

    record_event((CUevent)call->arguments[0], stream ? catch_up(stream) : NULL);
    return pass_on(call);
}

static int on_record_context_event(const struct intercepted_call *call)
{
    struct clock all = get_all_work(NULL);

    record_event((CUevent)call->arguments[1], &all);
    return pass_on(call);
}

static int on_stream_wait_event(const struct intercepted_call *call)
{
    struct stream *stream = find_running_stream(get_stream(call));
    struct clock event = get_event((CUevent)call->arguments[1]);

    if (stream) {
        join_clock(&stream->clock, &event);
    }
    return pass_on(call);
}

/* The ends of things. */

static void check_release(const struct intercepted_call *call, struct span memory)
{
    struct work work = name_work(call, WORK_FREE);

    work.target = memory;
    check_freed_memory(&work);
}

static void check_release_of_allocation(const struct intercepted_call *call)
{
    struct allocation allocation =
        has_open_requests() ? query_allocation(call->arguments[0]) : (struct allocation){0};

    if (allocation.size && allocation.base == call->arguments[0]) {
        check_release(call, make_span(allocation.base, allocation.size));
    }
}

/* The driver waits for all work before it frees or unpins memory. */
static int wait_before_freeing(const struct intercepted_call *call)
{
    return call->arguments[0] ? wait_for_clock(call, get_all_work(NULL)) : pass_on(call);
}

static int on_free(const struct intercepted_call *call)
{
    check_release_of_allocation(call);
    return wait_before_freeing(call);
}

static int on_free_in_stream(const struct intercepted_call *call)
{
    struct work work = name_work(call, WORK_FREE);

    check_release_of_allocation(call);
    work.freed_allocation_id = query_allocation(call->arguments[0]).id;
    return submit(call, &work, get_stream(call), DOES_NOT_BLOCK);
}

static int on_unmap(const struct intercepted_call *call)
{
    check_release(call, make_span(call->arguments[0], call->arguments[1]));
    return wait_before_freeing(call);
}

static int on_destroy_stream(const struct intercepted_call *call)
{
    forget_stream((CUstream)call->arguments[0]);
    return pass_on(call);
}

static int on_destroy_event(const struct intercepted_call *call)
{
    record_event((CUevent)call->arguments[0], NULL);
    return pass_on(call);
}

static void forget_contexts(void)
{
    release_all();
    forget_all_work();
    forget_tools(false);
}

static int on_destroy_context(const struct intercepted_call *call)
{
    forget_contexts();
    return pass_on(call);
}

/* Only the last release destroys a primary context. */
static int on_release_context(const struct intercepted_call *call)
{
    unsigned flags;
    int is_active = false;

    release_all();
    int result = pass_on(call);
    lock_races();
    if (DRIVER(cuDevicePrimaryCtxGetState, call->arguments[0], &flags, &is_active) || !is_active) {
        forget_contexts();
    }
    unlock_races();
    return result;
}

/* Graph capture. */

static int on_begin_capture(const struct intercepted_call *call)
{
    release_all();
    capture_count++;
    int result = pass_on(call);
    lock_races();
    capture_count -= result != 0;
    unlock_races();
    return result;
}

static bool is_capturing(CUstream handle)
{
    int status = 0;

    return !DRIVER(cuStreamIsCapturing, handle, &status) && status;
}

static int on_end_capture(const struct intercepted_call *call)
{
    bool was_capturing = is_capturing(get_stream(call));
    int result = pass_on(call);

    lock_races();
    capture_count -= capture_count && was_capturing && !is_capturing(get_stream(call));
    unlock_races();
    return result;
}

/* The runtime gets all of the driver's other functions from this one. What it is given for a name
 * depends on its version and flags, so the function's exported name says which one that is. */
static int on_get_function(const struct intercepted_call *call)
{
    void **function = (void **)call->arguments[1];
    int result = pass_on(call);
    elf_object owner = !result && *function ? find_object_at(*function) : NULL;
    const char *name = owner ? name_export_at(owner, *function) : NULL;

    if (name) {
        *function = intercept(name, *function);
    }
    return result;
}

#define COPY(name, async_name, handler, stream_argument) \
    {#name, handler, NO_STREAM, 0}, {#async_name, handler, stream_argument, 0}
#define FILL(bits) \
    {"cuMemsetD" #bits "_v2", on_fill, NO_STREAM, bits / 8}, \
        {"cuMemsetD" #bits "Async", on_fill, 3, bits / 8}, \
        {"cuMemsetD2D" #bits "_v2", on_fill_2d, NO_STREAM, bits / 8}, \
        {"cuMemsetD2D" #bits "Async", on_fill_2d, 5, bits / 8}
#define FUNCTION(name, handler, stream_argument) {#name, handler, stream_argument, 0}

static const struct gpu_function functions[] = {
    FUNCTION(cuInit, pass_on, NO_STREAM),
    FUNCTION(cuGetProcAddress, on_get_function, NO_STREAM),
    FUNCTION(cuGetProcAddress_v2, on_get_function, NO_STREAM),

    FUNCTION(cuLaunchKernel, on_launch, NO_STREAM),
    FUNCTION(cuLaunchCooperativeKernel, on_cooperative_launch, NO_STREAM),
    FUNCTION(cuLaunchKernelEx, on_configured_launch, NO_STREAM),
    FUNCTION(cuGraphLaunch, on_opaque_work, 1),
    FUNCTION(cuMemcpyBatchAsync, on_opaque_work, 8),
    FUNCTION(cuMemcpyBatchAsync_v2, on_opaque_work, 7),
    FUNCTION(cuLaunchHostFunc, on_signal, 0),
    FUNCTION(cuLaunchHostFunc_v2, on_signal, 0),
    FUNCTION(cuStreamAddCallback, on_signal, 0),
    FUNCTION(cuStreamWriteValue32_v2, on_signal, 0),
    FUNCTION(cuStreamWriteValue64_v2, on_signal, 0),
    FUNCTION(cuStreamWaitValue32_v2, on_signal, 0),
    FUNCTION(cuStreamWaitValue64_v2, on_signal, 0),
    FUNCTION(cuStreamBatchMemOp_v2, on_signal, 0),

    COPY(cuMemcpy, cuMemcpyAsync, on_copy, 3),
    COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, on_copy, 3),
    COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, on_copy, 3),
    COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, on_copy, 3),
    COPY(cuMemcpyPeer, cuMemcpyPeerAsync, on_peer_copy, 5),
    COPY(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, on_copy_2d, 1),
    FUNCTION(cuMemcpy2DUnaligned_v2, on_copy_2d, NO_STREAM),
    COPY(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, on_copy_3d, 1),
    COPY(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, on_copy_3d, 1),
    FILL(8),
    FILL(16),
    FILL(32),
    FUNCTION(cuPointerSetAttribute, on_set_pointer_attribute, NO_STREAM),
    FUNCTION(cuCtxSetFlags, on_set_context_flags, NO_STREAM),

    FUNCTION(cuStreamSynchronize, on_stream_wait, 0),
    FUNCTION(cuStreamQuery, on_stream_wait, 0),
    FUNCTION(cuMemcpyAtoH_v2, on_stream_wait, NO_STREAM),
    FUNCTION(cuMemcpyHtoA_v2, on_stream_wait, NO_STREAM),
    FUNCTION(cuEventSynchronize, on_event_wait, NO_STREAM),
    FUNCTION(cuEventQuery, on_event_wait, NO_STREAM),
    FUNCTION(cuCtxSynchronize, on_current_context_wait, NO_STREAM),
    FUNCTION(cuCtxSynchronize_v2, on_context_wait, NO_STREAM),
    FUNCTION(cuEventRecord, on_record_event, 1),
    FUNCTION(cuEventRecordWithFlags, on_record_event, 1),
    FUNCTION(cuCtxRecordEvent, on_record_context_event, NO_STREAM),
    FUNCTION(cuGreenCtxRecordEvent, on_record_context_event, NO_STREAM),
    FUNCTION(cuStreamWaitEvent, on_stream_wait_event, 0),

    FUNCTION(cuMemFree_v2, on_free, NO_STREAM),
    FUNCTION(cuMemFreeHost, on_free, NO_STREAM),
    FUNCTION(cuMemFreeAsync, on_free_in_stream, 1),
    FUNCTION(cuMemUnmap, on_unmap, NO_STREAM),
    FUNCTION(cuMemHostUnregister, wait_before_freeing, NO_STREAM),
    FUNCTION(cuStreamDestroy_v2, on_destroy_stream, NO_STREAM),
    FUNCTION(cuEventDestroy_v2, on_destroy_event, NO_STREAM),
    FUNCTION(cuCtxDestroy_v2, on_destroy_context, NO_STREAM),
    FUNCTION(cuDevicePrimaryCtxRelease, on_release_context, NO_STREAM),
    FUNCTION(cuDevicePrimaryCtxRelease_v2, on_release_context, NO_STREAM),
    FUNCTION(cuDevicePrimaryCtxReset, on_destroy_context, NO_STREAM),
    FUNCTION(cuDevicePrimaryCtxReset_v2, on_destroy_context, NO_STREAM),

    FUNCTION(cuStreamBeginCapture_v2, on_begin_capture, 0),
    FUNCTION(cuStreamBeginCaptureToGraph, on_begin_capture, 0),
    FUNCTION(cuStreamEndCapture, on_end_capture, 0),
};

static int handle_gpu_call(const struct intercepted_call *call)
{
    if (!options.check_races) {
        return call_real(call);
    }
    search_for_driver();
    lock_races();
    has_seen_gpu_call = true;
    return get_function(call)->handle(call);
}

bool find_gpu_interceptor(const char *name, struct interceptor *found)
{
    for (size_t i = 0; starts_with(name, "cu") && i < LENGTH(functions); i++) {
        const char *suffix = name + strlen(functions[i].name);
        if (starts_with(name, functions[i].name) &&
            (!*suffix || !strcmp(suffix, "_ptsz") || !strcmp(suffix, "_ptds"))) {
            *found = (struct interceptor){.handle = handle_gpu_call,
                                          .description = &functions[i],
                                          .variant = *suffix ? PER_THREAD_DEFAULT : 0};
            return true;
        }
    }
    return false;
}
