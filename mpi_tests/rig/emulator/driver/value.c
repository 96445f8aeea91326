/* A stream's waits for a word of memory, and its writes to one. */
#include "work.h"

enum { WAIT_GEQ, WAIT_EQ, WAIT_AND, WAIT_NOR };
enum { WRITE_NO_MEMORY_BARRIER = 1 };

struct operation {
    struct work work;
    CUdeviceptr address;
    uint32_t value;
    unsigned flags;
};

/* A wait on memory that has gone is over. */
static bool compare(struct work *work)
{
    const struct operation *wait = (struct operation *)work;
    const uint32_t *word = region_reach(wait->address);
    if (!word)
        return true;
    uint32_t seen = __atomic_load_n(word, __ATOMIC_ACQUIRE);
    switch (wait->flags) {
    case WAIT_GEQ:
        return (int32_t)(seen - wait->value) >= 0;
    case WAIT_EQ:
        return seen == wait->value;
    case WAIT_AND:
        return seen & wait->value;
    default:
        return ~(seen | wait->value);
    }
}

static bool store(struct work *work)
{
    const struct operation *write = (struct operation *)work;
    uint32_t *word = region_reach(write->address);
    if (word)
        __atomic_store_n(word, write->value, __ATOMIC_RELEASE);
    return true;
}

static CUresult submit(bool (*run)(struct work *), unsigned last_flag, struct stream *stream,
                       CUdeviceptr address, uint32_t value, unsigned flags)
{
    ENTER();
    TRY(stream_resolve(&stream));
    if (flags > last_flag || address % sizeof value || !region_reach(address))
        return CUDA_ERROR_INVALID_VALUE;
    struct operation *operation = work_create(sizeof *operation, run);
    *operation = (struct operation){operation->work, address, value, flags};
    return queue_submit(stream, &operation->work, LATER);
}

static CUresult wait_value(struct stream *stream, CUdeviceptr address, uint32_t value,
                           unsigned flags)
{
    return submit(compare, WAIT_NOR, stream, address, value, flags);
}
EXPORT_PTSZ(cuStreamWaitValue32_v2, wait_value,
            (struct stream *stream, CUdeviceptr address, uint32_t value, unsigned flags),
            (stream, address, value, flags));

static CUresult write_value(struct stream *stream, CUdeviceptr address, uint32_t value,
                            unsigned flags)
{
    return submit(store, WRITE_NO_MEMORY_BARRIER, stream, address, value, flags);
}
EXPORT_PTSZ(cuStreamWriteValue32_v2, write_value,
            (struct stream *stream, CUdeviceptr address, uint32_t value, unsigned flags),
            (stream, address, value, flags));
