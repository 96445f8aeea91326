/* Chooses the memory that an observation compares. It has more than the buffers at hand, since the
 * program may go on to send others that the same work writes, and by then that has run. */
#include "races.h"

/* A range that is too large for its share of a snapshot gets windows that are spread over it. */
enum { MAX_RANGE_SIZE = 2 << 20, MAX_WINDOWS_PER_RANGE = 16 };
enum { MAX_REMEMBERED_BUFFERS = 64, MAX_RANGES = MAX_WINDOWS - 2 * MAX_WINDOWS_PER_RANGE };

static struct remembered_buffer {
    uintptr_t start, end;
    unsigned long long allocation_id;
} remembered[MAX_REMEMBERED_BUFFERS];

struct ranges {
    unsigned count;
    struct range {
        uintptr_t start, end;
    } list[MAX_RANGES];
};

void remember_buffer(const struct layout *layout, unsigned long long allocation_id)
{
    static unsigned count;
    struct remembered_buffer *entry = remembered;

    while (entry < remembered + MAX_REMEMBERED_BUFFERS && entry->start != layout->start) {
        entry++;
    }
    if (entry == remembered + MAX_REMEMBERED_BUFFERS) {
        entry = &remembered[count++ % MAX_REMEMBERED_BUFFERS];
    }
    *entry = (struct remembered_buffer){layout->start, layout->end, allocation_id};
}

static bool is_being_freed(struct allocation allocation)
{
    FOR_EACH_UNFINISHED(work) {
        if (work->kind == WORK_FREE && work->freed_allocation_id == allocation.id) {
            return true;
        }
    }
    return false;
}

/* Only memory that the driver has, and will keep, is read. */
static void add_range(struct ranges *ranges, uintptr_t start, uintptr_t end)
{
    struct allocation allocation = query_allocation(start);
    uintptr_t limit = allocation.base + allocation.size;
    struct range range = {start, end < limit ? end : limit};

    for (unsigned i = 0; i < ranges->count; i++) {
        if (ranges->list[i].start == range.start && ranges->list[i].end == range.end) {
            return;
        }
    }
    if (allocation.size && !is_being_freed(allocation) && ranges->count < MAX_RANGES) {
        ranges->list[ranges->count++] = range;
    }
}

static void add_window(struct windows *windows, uintptr_t start, size_t size)
{
    for (unsigned i = 0; i < windows->count; i++) {
        struct window other = windows->list[i];
        if (other.start <= start && start + size <= other.start + other.size) {
            return;
        }
    }
    windows->list[windows->count++] = (struct window){start, size, windows->total_size};
    windows->total_size += (size + 7) / 8 * 8;
}

/* Adds windows for a range, within its share of the room that is left. */
static void add_windows(struct windows *windows, struct range range, unsigned sharer_count)
{
    size_t size = range.end - range.start;
    size_t room = (SNAPSHOT_SIZE - windows->total_size) / sharer_count / 8 * 8;
    size_t count = (MAX_WINDOWS - windows->count) / sharer_count;

    room = room < MAX_RANGE_SIZE ? room : MAX_RANGE_SIZE;
    count = size <= room ? 1 : count < MAX_WINDOWS_PER_RANGE ? count : MAX_WINDOWS_PER_RANGE;
    size_t window_size = size <= room ? size : room / count / 8 * 8;
    for (size_t i = 0; i < count; i++) {
        size_t offset = i ? (size - window_size) * i / (count - 1) : 0;
        add_window(windows, range.start + offset, window_size);
    }
}

void choose_windows(struct windows *windows, const struct layout *const *buffers, unsigned count)
{
    struct ranges ranges = {0};

    for (unsigned i = 0; i < count; i++) {
        add_range(&ranges, buffers[i]->start, buffers[i]->end);
    }
    /* The one or two buffers of a single call come before the sharing. */
    unsigned favoured_count = ranges.count <= 2 ? ranges.count : 0;
    for (unsigned i = 0; i < MAX_REMEMBERED_BUFFERS; i++) {
        struct remembered_buffer buffer = remembered[i];
        if (buffer.start && buffer.allocation_id == query_allocation(buffer.start).id) {
            add_range(&ranges, buffer.start, buffer.end);
        }
    }
    FOR_EACH_UNFINISHED(work) {
        for (unsigned i = 0; is_held(work) && i < work->pointer_count; i++) {
            add_range(&ranges, work->pointers[i], UINTPTR_MAX);
        }
        if (is_held(work) && work->target.width) {
            add_range(&ranges, work->target.start, get_span_end(work->target));
        }
    }
    for (unsigned i = 0; i < ranges.count; i++) {
        add_windows(windows, ranges.list[i], i < favoured_count ? 1 : ranges.count - i);
    }
}
