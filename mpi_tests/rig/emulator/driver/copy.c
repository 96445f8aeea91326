/* Copies and fills: the only way to the contents of device memory. */
#include <string.h>

#include "driver.h"

/* Find the bytes behind `address`, and cut `size` to what is contiguous there. */
static CUresult locate(CUdeviceptr address, enum memory_type type, unsigned access,
                       char **bytes, size_t *size)
{
    const struct region *region = region_at(address);
    if (!region || region->kind == REGISTERED) {
        *bytes = (char *)address;
        return address && (region || type != MEMORY_DEVICE) ? CUDA_SUCCESS
                                                            : CUDA_ERROR_INVALID_VALUE;
    }
    if ((region->access & access) != access)
        return CUDA_ERROR_INVALID_VALUE;
    *bytes = region->bytes + (address - region->base);
    size_t room = region->base + region->size - address;
    if (*size <= room)
        return CUDA_SUCCESS;
    /* Only mappings that the program has put side by side can be crossed. */
    const struct region *next = region_at(address + room);
    if (region->kind != MAPPED || !next || next->kind != MAPPED)
        return CUDA_ERROR_INVALID_VALUE;
    *size = room;
    return CUDA_SUCCESS;
}

static CUresult copy(CUdeviceptr target, enum memory_type target_type, CUdeviceptr source,
                     enum memory_type source_type, size_t size, struct stream *stream)
{
    ENTER();
    TRY(check_stream(stream));
    for (size_t done = 0, piece; done < size; done += piece) {
        char *to, *from;
        piece = size - done;
        TRY(locate(target + done, target_type, ACCESS_READ_WRITE, &to, &piece));
        TRY(locate(source + done, source_type, ACCESS_READ, &from, &piece));
        memmove(to, from, piece);
    }
    return CUDA_SUCCESS;
}

#define COPY(name, async_name, target_type, source_type)                            \
    static CUresult do_##async_name(CUdeviceptr target, CUdeviceptr source,         \
                                    size_t size, struct stream *stream)             \
    {                                                                               \
        return copy(target, target_type, source, source_type, size, stream);        \
    }                                                                               \
    static CUresult do_##name(CUdeviceptr target, CUdeviceptr source, size_t size)  \
    {                                                                               \
        return do_##async_name(target, source, size, NULL);                         \
    }                                                                               \
    EXPORT_PTSZ(async_name, do_##async_name);                                       \
    EXPORT_PTDS(name, do_##name)

COPY(cuMemcpy, cuMemcpyAsync, MEMORY_UNIFIED, MEMORY_UNIFIED);
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, MEMORY_DEVICE, MEMORY_HOST);
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, MEMORY_HOST, MEMORY_DEVICE);
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, MEMORY_DEVICE, MEMORY_DEVICE);

static CUdeviceptr row_of(const struct copy_side *side, size_t row)
{
    CUdeviceptr base = side->type == MEMORY_HOST ? side->host : side->device;
    return base + (side->y + row) * side->pitch + side->x;
}

static CUresult copy_2d_async(const struct copy_2d *job, struct stream *stream)
{
    const struct copy_side *target = &job->target, *source = &job->source;
    TRY(check_stream(stream));
    if (job->height > 1 && (job->width > target->pitch || job->width > source->pitch))
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t row = 0; row < job->height; row++)
        TRY(copy(row_of(target, row), target->type, row_of(source, row), source->type,
                 job->width, stream));
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuMemcpy2DAsync_v2, copy_2d_async);

static CUresult copy_2d(const struct copy_2d *job)
{
    return copy_2d_async(job, NULL);
}
EXPORT_PTDS(cuMemcpy2D_v2, copy_2d);
EXPORT_PTDS(cuMemcpy2DUnaligned_v2, copy_2d);

static CUresult fill(CUdeviceptr target, uint32_t value, size_t width, size_t count,
                     struct stream *stream)
{
    ENTER();
    TRY(check_stream(stream));
    if (target % width)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t done = 0, size = count * width, piece; done < size; done += piece) {
        char *to;
        piece = size - done;
        TRY(locate(target + done, MEMORY_DEVICE, ACCESS_READ_WRITE, &to, &piece));
        if (width == 1)
            memset(to, value, piece);
        else
            for (size_t at = 0; at < piece; at += width)
                memcpy(to + at, &value, width);
    }
    return CUDA_SUCCESS;
}

#define FILL(bits)                                                                  \
    static CUresult fill_async_##bits(CUdeviceptr target, uint##bits##_t value,     \
                                      size_t count, struct stream *stream)          \
    {                                                                               \
        return fill(target, value, sizeof value, count, stream);                    \
    }                                                                               \
    static CUresult fill_##bits(CUdeviceptr target, uint##bits##_t value,           \
                                size_t count)                                       \
    {                                                                               \
        return fill_async_##bits(target, value, count, NULL);                       \
    }                                                                               \
    EXPORT_PTSZ(cuMemsetD##bits##Async, fill_async_##bits);                         \
    EXPORT_PTDS(cuMemsetD##bits##_v2, fill_##bits)

FILL(8);
FILL(16);
FILL(32);
