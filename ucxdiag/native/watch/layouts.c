/* layouts.h describes each function. */
#include "layouts.h"

#include <stdlib.h>

enum { MAX_SPANS = 4096, SPANS_PER_GROWTH = 64 };

/* Returns whether the row could be made a part of the span. */
static bool extend(struct span *span, struct span row)
{
    if (row.rows != 1 || row.start < get_span_end(*span)) {
        return false;
    }
    if (span->rows == 1 && row.start == get_span_end(*span)) {
        *span = make_span(span->start, span->width + row.width);
        return true;
    }
    size_t pitch = span->rows == 1 ? row.start - span->start : span->pitch;
    if (row.width != span->width || row.start != span->start + span->rows * pitch) {
        return false;
    }
    span->pitch = pitch;
    span->rows++;
    return true;
}

static void append(struct layout *layout, struct span span)
{
    unsigned index = layout->span_count - 1;

    if (layout->span_count == MAX_SPANS) {
        return;
    }
    if (index % SPANS_PER_GROWTH == 0) {
        struct span *grown = realloc(layout->others, (index + SPANS_PER_GROWTH) * sizeof span);
        if (!grown) {
            return;
        }
        layout->others = grown;
    }
    layout->others[index] = span;
    layout->span_count++;
}

void add_span(struct layout *layout, struct span span)
{
    unsigned count = layout->span_count;

    if (!span.width || !span.rows) {
        return;
    }
    if (!count) {
        *layout = (struct layout){.start = span.start, .span_count = 1, .first = span};
    } else if (!extend(count == 1 ? &layout->first : &layout->others[count - 2], span)) {
        append(layout, span);
    }
    layout->start = span.start < layout->start ? span.start : layout->start;
    layout->end = get_span_end(span) > layout->end ? get_span_end(span) : layout->end;
    layout->size += span.width * span.rows;
}

void add_repeats(struct layout *layout, const struct layout *other, uintptr_t offset, long count,
                 long stride)
{
    struct span only = other->first;

    if (count <= 0 || !other->size) {
        return;
    }
    if (stride < 0) {
        offset += (count - 1) * stride;
        stride = -stride;
    }
    only.start += offset;
    if (other->span_count == 1 && only.rows == 1) {
        bool has_gaps = count > 1 && (size_t)stride > only.width;
        add_span(layout, has_gaps ? (struct span){only.start, only.width, stride, count}
                                  : make_span(only.start, (count - 1) * stride + only.width));
        return;
    }
    if (other->span_count == 1 && (size_t)stride == only.rows * only.pitch) {
        add_span(layout, (struct span){only.start, only.width, only.pitch, only.rows * count});
        return;
    }
    for (long i = 0; i < count && i * other->span_count < 2 * MAX_SPANS; i++) {
        for (unsigned j = 0; j < other->span_count; j++) {
            struct span span = get_span(other, j);
            span.start += offset + i * stride;
            add_span(layout, span);
        }
    }
}

void free_layout(struct layout *layout)
{
    free(layout->others);
    *layout = (struct layout){0};
}

struct span select_rows(struct span span, uintptr_t start, uintptr_t end)
{
    if (!span.width || !span.rows || end <= span.start || get_span_end(span) <= start) {
        return (struct span){0};
    }
    if (span.rows == 1 || !span.pitch) {
        return span;
    }
    uintptr_t first_end = span.start + span.width;
    size_t first = start < first_end ? 0 : (start - first_end) / span.pitch + 1;
    size_t last = (end - 1 - span.start) / span.pitch;

    last = last < span.rows ? last : span.rows - 1;
    return (struct span){span.start + first * span.pitch, span.width, span.pitch, last + 1 - first};
}

static bool spans_overlap(struct span one, struct span other)
{
    one = select_rows(one, other.start, get_span_end(other));
    if (one.rows > other.rows) {
        return spans_overlap(other, one);
    }
    for (size_t row = 0; row < one.rows; row++) {
        uintptr_t start = one.start + row * one.pitch;
        if (select_rows(other, start, start + one.width).rows) {
            return true;
        }
    }
    return false;
}

bool overlaps(const struct layout *layout, struct span span)
{
    if (!select_rows(span, layout->start, layout->end).rows) {
        return false;
    }
    for (unsigned i = 0; i < layout->span_count; i++) {
        if (spans_overlap(get_span(layout, i), span)) {
            return true;
        }
    }
    return false;
}
