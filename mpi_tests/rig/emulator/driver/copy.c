/* Copies, and which of them block. */
#include <string.h>

#include "work.h"

struct side {
    CUdeviceptr address;
    enum memory_type type;
    size_t pitch;
};

struct rows {
    struct side target, source;
    size_t width, height;
};

struct copy {
    struct work work;
    struct rows rows;
    char staged[]; /* the contents of a pageable source */
};

/* Go through a copy piece by piece, to check it or also to make it. */
static CUresult walk(const struct rows *rows, bool move)
{
    const struct side *target = &rows->target, *source = &rows->source;
    for (size_t row = 0; row < rows->height; row++) {
        for (size_t done = 0, piece; done < rows->width; done += piece) {
            char *to, *from;
            piece = rows->width - done;
            TRY(locate(target->address + row * target->pitch + done, target->type,
                       ACCESS_READ_WRITE, &to, &piece));
            TRY(locate(source->address + row * source->pitch + done, source->type, ACCESS_READ,
                       &from, &piece));
            if (move)
                memmove(to, from, piece);
        }
    }
    return CUDA_SUCCESS;
}

static bool run(struct work *work)
{
    walk(&((struct copy *)work)->rows, true);
    return true;
}

/* A staged copy points into itself, which is safe because it is never captured. */
static struct work *create(struct rows rows, bool stage)
{
    struct copy *copy = work_create(sizeof *copy + stage * rows.width * rows.height, run);
    copy->rows = rows;
    if (stage) {
        copy->rows.source = rows.target =
            (struct side){(CUdeviceptr)copy->staged, MEMORY_HOST, rows.width};
        walk(&rows, true);
    }
    return &copy->work;
}

static CUresult submit(struct rows rows, struct stream *stream, bool async)
{
    ENTER();
    TRY(stream_resolve(&stream));
    TRY(walk(&rows, false));
    if (!rows.width || !rows.height)
        return CUDA_SUCCESS;
    if (!async)
        TRY(capture_check_stream(stream));
    const struct context *context = stream->handle.context;
    const struct region *to = region_at(rows.target.address);
    const struct region *from = region_at(rows.source.address);
    bool blocks = async ? !to || (region_is_host(to) && region_is_host(from))
                        : region_is_host(to) || region_is_host(from) ||
                              region_syncs_memops(to, context) ||
                              region_syncs_memops(from, context);
    /* Device memory that is gone when the copy runs must not pass for pageable memory. */
    if (!region_is_host(to))
        rows.target.type = MEMORY_DEVICE;
    if (!region_is_host(from))
        rows.source.type = MEMORY_DEVICE;
    bool stage = !blocks && !from && !capture_is_active(stream->capture);
    return queue_submit(stream, create(rows, stage), blocks ? BEFORE_RETURN : LATER);
}

#define COPY(name, async_name, target_type, source_type)                               \
    static struct rows row_##name(CUdeviceptr target, CUdeviceptr source, size_t size) \
    {                                                                                  \
        return (struct rows){{target, target_type}, {source, source_type}, size, 1};   \
    }                                                                                  \
    static CUresult do_##async_name(CUdeviceptr target, CUdeviceptr source,            \
                                    size_t size, struct stream *stream)                \
    {                                                                                  \
        return submit(row_##name(target, source, size), stream, true);                 \
    }                                                                                  \
    EXPORT_PTSZ(async_name, do_##async_name,                                           \
                (CUdeviceptr target, CUdeviceptr source, size_t size,                  \
                 struct stream *stream),                                               \
                (target, source, size, stream));                                       \
    EXPORT_PTDS(name, submit, (CUdeviceptr target, CUdeviceptr source, size_t size),   \
                (row_##name(target, source, size), stream, false))

COPY(cuMemcpy, cuMemcpyAsync, MEMORY_UNIFIED, MEMORY_UNIFIED);
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, MEMORY_DEVICE, MEMORY_HOST);
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, MEMORY_HOST, MEMORY_DEVICE);
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, MEMORY_DEVICE, MEMORY_DEVICE);

static struct side side_of(const struct copy_side *side)
{
    CUdeviceptr base = side->type == MEMORY_HOST ? side->host : side->device;
    return (struct side){base + side->y * side->pitch + side->x, side->type, side->pitch};
}

static CUresult copy_2d(const struct copy_2d *job, struct stream *stream, bool async)
{
    TRY(check_device(0));
    struct rows rows = {side_of(&job->target), side_of(&job->source), job->width, job->height};
    if (rows.height > 1 && (rows.width > rows.target.pitch || rows.width > rows.source.pitch))
        return CUDA_ERROR_INVALID_VALUE;
    return submit(rows, stream, async);
}
EXPORT_PTDS(cuMemcpy2D_v2, copy_2d, (const struct copy_2d *job), (job, stream, false));
EXPORT_PTDS(cuMemcpy2DUnaligned_v2, copy_2d, (const struct copy_2d *job), (job, stream, false));

static CUresult copy_2d_async(const struct copy_2d *job, struct stream *stream)
{
    return copy_2d(job, stream, true);
}
EXPORT_PTSZ(cuMemcpy2DAsync_v2, copy_2d_async, (const struct copy_2d *job, struct stream *stream),
            (job, stream));
