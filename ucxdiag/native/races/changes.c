/* The bytes that differ between two snapshots of the same windows of memory. */
#include <stdlib.h>
#include <string.h>

#include "races.h"

struct changes {
    struct windows windows;
    /* One bit for each byte of a snapshot. */
    unsigned char bits[];
};

/* Returns a bit for each of the word's bytes that is not 0. */
static unsigned char find_nonzero_bytes(uint64_t word)
{
    const uint64_t low_bits = 0x7f7f7f7f7f7f7f7f, gathering_factor = 0x0002040810204081;
    uint64_t top_bits = (((word & low_bits) + low_bits) | word) & ~low_bits;

    return top_bits * gathering_factor >> 56;
}

static void compare_window(struct changes *changes, struct window window,
                           const unsigned char *before, const unsigned char *after)
{
    size_t first = SIZE_MAX, last = 0;

    for (size_t at = 0; at < window.size; at += sizeof(uint64_t)) {
        uint64_t old, new;
        memcpy(&old, before + window.offset + at, sizeof old);
        memcpy(&new, after + window.offset + at, sizeof new);
        unsigned bits = find_nonzero_bytes(old ^ new);
        /* The last word may reach past the window. */
        bits &= window.size - at < 8 ? (1u << (window.size - at)) - 1 : 0xff;
        changes->bits[(window.offset + at) / 8] = bits;
        if (bits) {
            first = first == SIZE_MAX ? at + __builtin_ctz(bits) : first;
            last = at + 31 - __builtin_clz(bits);
        }
    }
    note_use(window.start + first, last + 1 - first, 0);
}

struct changes *compare_snapshots(const struct windows *windows, const unsigned char *before,
                                  const unsigned char *after)
{
    struct changes *changes = NULL;

    for (unsigned i = 0; i < windows->count; i++) {
        struct window window = windows->list[i];
        if (memcmp(before + window.offset, after + window.offset, window.size)) {
            if (!changes && !(changes = calloc(1, sizeof *changes + windows->total_size / 8))) {
                return NULL;
            }
            changes->windows = *windows;
            compare_window(changes, window, before, after);
        }
    }
    return changes;
}

/* Returns whether any of the bits from `first` up to `end` is set, and clears them if asked to. */
static bool visit_bits(unsigned char *bits, size_t first, size_t end, bool should_clear)
{
    bool is_any_set = false;

    for (size_t at = first; at < end; at = (at / 8 + 1) * 8) {
        unsigned char mask = 0xff << at % 8;
        if (end < (at / 8 + 1) * 8) {
            mask &= (1u << end % 8) - 1;
        }
        is_any_set |= bits[at / 8] & mask;
        if (should_clear) {
            bits[at / 8] &= ~mask;
        }
    }
    return is_any_set;
}

static bool visit_layout(struct changes *changes, const struct layout *layout, bool should_clear)
{
    bool is_any_set = false;

    for (unsigned i = 0; changes && i < changes->windows.count; i++) {
        struct window window = changes->windows.list[i];
        uintptr_t window_end = window.start + window.size;
        for (unsigned j = 0; j < layout->span_count; j++) {
            struct span span = select_rows(get_span(layout, j), window.start, window_end);
            for (size_t row = 0; row < span.rows; row++) {
                uintptr_t start = span.start + row * span.pitch, end = start + span.width;
                size_t first = start > window.start ? start - window.start : 0;
                size_t size = (end < window_end ? end : window_end) - window.start;
                is_any_set |= visit_bits(changes->bits, window.offset + first,
                                         window.offset + size, should_clear);
            }
        }
    }
    return is_any_set;
}

bool has_changed(const struct changes *changes, const struct layout *layout)
{
    return visit_layout((struct changes *)changes, layout, false);
}

void ignore_changes(struct changes *changes, const struct layout *layout)
{
    visit_layout(changes, layout, true);
}
