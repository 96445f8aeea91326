/* Memsets, and which of them block. */
#include <string.h>

#include "work.h"

struct pattern {
    CUdeviceptr target;
    uint32_t value;
    size_t width, count;
};

struct fill {
    struct work work;
    struct pattern pattern;
};

/* Go through a fill piece by piece, to check it or also to make it. */
static CUresult walk(const struct pattern *pattern, bool write)
{
    size_t width = pattern->width, size = pattern->count * width;
    for (size_t done = 0, piece; done < size; done += piece) {
        char *to;
        piece = size - done;
        TRY(locate(pattern->target + done, MEMORY_DEVICE, ACCESS_READ_WRITE, &to, &piece));
        if (write && width == 1)
            memset(to, pattern->value, piece);
        else if (write)
            for (size_t at = 0; at < piece; at += width)
                memcpy(to + at, &pattern->value, width);
    }
    return CUDA_SUCCESS;
}

static bool run(struct work *work)
{
    walk(&((struct fill *)work)->pattern, true);
    return true;
}

static CUresult submit(CUdeviceptr target, uint32_t value, size_t width, size_t count,
                       struct stream *stream, bool async)
{
    ENTER();
    TRY(stream_resolve(&stream));
    struct pattern pattern = {target, value, width, count};
    if (target % width)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(walk(&pattern, false));
    if (!count)
        return CUDA_SUCCESS;
    if (!async)
        TRY(capture_check_stream(stream));
    const struct region *region = region_at(target);
    bool blocks = !async && (region_is_host(region) ||
                             region_syncs_memops(region, stream->handle.context));
    struct fill *fill = work_create(sizeof *fill, run);
    fill->pattern = pattern;
    return queue_submit(stream, &fill->work, blocks ? BEFORE_RETURN : LATER);
}

#define FILL(bits)                                                                  \
    static CUresult fill_async_##bits(CUdeviceptr target, uint##bits##_t value,     \
                                      size_t count, struct stream *stream)          \
    {                                                                               \
        return submit(target, value, sizeof value, count, stream, true);            \
    }                                                                               \
    EXPORT_PTSZ(cuMemsetD##bits##Async, fill_async_##bits,                          \
                (CUdeviceptr target, uint##bits##_t value, size_t count,            \
                 struct stream *stream),                                            \
                (target, value, count, stream));                                    \
    EXPORT_PTDS(cuMemsetD##bits##_v2, submit,                                       \
                (CUdeviceptr target, uint##bits##_t value, size_t count),           \
                (target, value, sizeof value, count, stream, false))

FILL(8);
FILL(16);
FILL(32);
