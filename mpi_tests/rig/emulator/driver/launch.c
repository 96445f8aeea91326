/* Kernel launches. */
#include <string.h>

#include "module.h"
#include "work.h"

#define MOST_THREADS_PER_BLOCK 1024

/* The keys of a launch's `extra` list. */
enum { EXTRA_END, EXTRA_BUFFER_POINTER };

/* How CUlaunchConfig begins. Its attributes change nothing here. */
struct configuration {
    unsigned grid[3], block[3], shared_bytes;
    struct stream *stream;
};

struct launch {
    struct work work;
    const struct function *function;
    size_t threads;
    _Alignas(16) char block[];
};

static void *reach(uintptr_t address)
{
    driver_lock();
    void *bytes = region_reach(address);
    driver_unlock();
    return bytes;
}

static bool run(struct work *work)
{
    struct launch *launch = (struct launch *)work;
    const struct function *function = launch->function;
    void *parameters[MOST_PARAMETERS] = {0};
    for (size_t i = 0; i < function->parameter_count; i++)
        parameters[i] = launch->block + function->offsets[i];
    function->kernel.run(parameters, launch->threads, reach);
    return true;
}

static const char *packed_parameters(void **extra)
{
    for (; extra && (uintptr_t)extra[0] != EXTRA_END; extra += 2)
        if ((uintptr_t)extra[0] == EXTRA_BUFFER_POINTER)
            return extra[1];
    return NULL;
}

static size_t volume(const unsigned sides[3])
{
    return (size_t)sides[0] * sides[1] * sides[2];
}

static CUresult submit(const struct configuration *shape, struct stream *stream,
                       const struct function *function, void **parameters, void **extra)
{
    ENTER();
    TRY(stream_resolve(&stream));
    TRY(handle_check(function, FUNCTION));
    if (function->handle.context != stream->handle.context)
        return CUDA_ERROR_INVALID_HANDLE;
    const char *packed = packed_parameters(extra);
    size_t threads = volume(shape->grid) * volume(shape->block);
    if (!threads || volume(shape->block) > MOST_THREADS_PER_BLOCK || (parameters && packed) ||
        (function->parameter_count && !parameters && !packed))
        return CUDA_ERROR_INVALID_VALUE;
    struct launch *launch = work_create(sizeof *launch + function->block_size, run);
    launch->work.is_program_code = true;
    launch->function = function;
    launch->threads = threads;
    for (size_t i = 0; i < function->parameter_count; i++)
        memcpy(launch->block + function->offsets[i],
               packed ? packed + function->offsets[i] : parameters[i],
               function->kernel.parameter_sizes[i]);
    return queue_submit(stream, &launch->work, LATER);
}

static CUresult launch(const struct function *function, unsigned grid_x, unsigned grid_y,
                       unsigned grid_z, unsigned x, unsigned y, unsigned z, unsigned shared_bytes,
                       struct stream *stream, void **parameters, void **extra)
{
    struct configuration shape = {{grid_x, grid_y, grid_z}, {x, y, z}};
    return submit(&shape, stream, function, parameters, extra);
}
EXPORT_PTSZ(cuLaunchKernel, launch,
            (const struct function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
             unsigned x, unsigned y, unsigned z, unsigned shared_bytes, struct stream *stream,
             void **parameters, void **extra),
            (function, grid_x, grid_y, grid_z, x, y, z, shared_bytes, stream, parameters, extra));

static CUresult launch_configured(const struct configuration *shape,
                                  const struct function *function, void **parameters, void **extra)
{
    return shape ? submit(shape, shape->stream, function, parameters, extra)
                 : CUDA_ERROR_INVALID_VALUE;
}
EXPORT(cuLaunchKernelEx, launch_configured);

static CUresult launch_configured_per_thread(const struct configuration *shape,
                                             const struct function *function, void **parameters,
                                             void **extra)
{
    return shape ? submit(shape, shape->stream ?: STREAM_PER_THREAD, function, parameters, extra)
                 : CUDA_ERROR_INVALID_VALUE;
}
EXPORT(cuLaunchKernelEx_ptsz, launch_configured_per_thread);
