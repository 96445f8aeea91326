/* Which bytes a buffer is made of: a derived datatype or a 2-D copy leaves gaps between them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Rows of `width` bytes that start `pitch` bytes apart. It is empty if it has no width. */
struct span {
    uintptr_t start;
    size_t width, pitch, rows;
};

/* It is empty when it is all zeros. */
struct layout {
    /* All of its bytes lie from `start` up to `end`, and `size` says how many there are. */
    uintptr_t start, end;
    size_t size;
    unsigned span_count;
    /* Most layouts have one span, and need no memory from the heap. */
    struct span first, *others;
};

static inline struct span make_span(uintptr_t start, size_t size)
{
    return (struct span){start, size, size, 1};
}

static inline uintptr_t get_span_end(struct span span)
{
    return span.start + (span.rows - 1) * span.pitch + span.width;
}

static inline struct span get_span(const struct layout *layout, unsigned index)
{
    return index ? layout->others[index - 1] : layout->first;
}

/* Adds the bytes to a layout. One that is very irregular keeps only its first spans. */
void add_span(struct layout *layout, struct span span);
/* Adds `count` copies of another layout that are `stride` apart, the first moved by `offset`. */
void add_repeats(struct layout *layout, const struct layout *other, uintptr_t offset, long count,
                 long stride);
void free_layout(struct layout *layout);
/* Returns the rows of a span that have bytes in the range, which may be none. */
struct span select_rows(struct span span, uintptr_t start, uintptr_t end);
/* Returns whether any byte is in both. */
bool overlaps(const struct layout *layout, struct span span);

#pragma GCC visibility pop
