/* Judges what a kernel's pointer into a buffer is for.
 *
 * A read changes no byte, so only a kernel's parameters can show that it reads a buffer. But a halo
 * is often the first row of an array, and then a kernel for any other row is given the same pointer.
 * So a pointer counts only if the program has not been seen to use the memory beside the buffer. */
#include "races.h"

enum { USES = 4096 };

/* This is a hash table by address, in which a newer entry pushes an older one out. */
static struct use {
    uintptr_t address;
    size_t size, threads;
} uses[USES];

void note_use(uintptr_t address, size_t size, size_t threads)
{
    struct use *use = &uses[hash_pair(address, 0) % USES];

    if (use->address != address) {
        *use = (struct use){.address = address};
    }
    use->size = size > use->size ? size : use->size;
    use->threads = threads > use->threads ? threads : use->threads;
}

static void note_span(struct span span)
{
    if (span.width) {
        note_use(span.start, get_span_end(span) - span.start, 0);
    }
}

void note_uses_of_work(const struct work *work)
{
    note_span(work->source);
    note_span(work->target);
    for (unsigned i = 0; i < work->pointer_count; i++) {
        note_use(work->pointers[i], 1, work->threads);
    }
}

bool is_pointed_to(const struct work *work, const struct layout *layout)
{
    for (unsigned i = 0; i < work->pointer_count; i++) {
        if (work->used_pointers >> i & 1 && overlaps(layout, make_span(work->pointers[i], 1))) {
            return true;
        }
    }
    return false;
}

static bool reaches_beyond(struct use use, const struct transfer *transfer)
{
    uintptr_t start = transfer->layout.start, end = transfer->layout.end;

    return use.address < start || use.address + use.size > end ||
           use.threads > (end - use.address) / transfer->element_size;
}

bool is_only_target(const struct work *work, const struct transfer *transfer)
{
    const struct layout *layout = &transfer->layout;
    struct allocation allocation = query_allocation(layout->start);

    if (work->starts_at_pointers || (allocation.size && layout->size >= allocation.size)) {
        return true;
    }
    if (!allocation.size || layout->size < layout->end - layout->start) {
        return false;
    }
    for (const struct use *use = uses; use < uses + USES; use++) {
        if (use->address - allocation.base < allocation.size && reaches_beyond(*use, transfer)) {
            return false;
        }
    }
    return true;
}
