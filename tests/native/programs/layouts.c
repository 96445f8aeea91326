/* Layouts and changed bytes, against the same questions asked of every byte. */
#include "races/races.h"

#include "check.h"

enum { BASE = 1 << 20, SIZE = 600, TRIALS = 3000 };

static struct span make_random_span(bool *bytes)
{
    size_t width = 1 + rand() % 20, pitch = width + rand() % 20, rows = 1 + rand() % 3 * (rand() % 5);
    struct span span = {BASE + rand() % 200, width, pitch, rows};

    for (size_t i = 0; i < rows * width; i++) {
        bytes[span.start - BASE + i / width * pitch + i % width] = true;
    }
    return span;
}

static struct layout make_random_layout(bool *bytes)
{
    struct layout layout = {0};

    for (int count = 1 + rand() % 4; count--;) {
        add_span(&layout, make_random_span(bytes));
    }
    return layout;
}

static bool share_a_byte(const bool *one, const bool *other)
{
    for (int i = 0; i < SIZE; i++) {
        if (one[i] && other[i]) {
            return true;
        }
    }
    return false;
}

CASE(a_layout_overlaps_a_span_only_where_they_share_a_byte)
{
    srand(1);
    for (int trial = 0; trial < TRIALS; trial++) {
        bool in_layout[SIZE] = {0}, in_span[SIZE] = {0};
        struct layout layout = make_random_layout(in_layout);
        struct span span = make_random_span(in_span);
        CHECK(overlaps(&layout, span) == share_a_byte(in_layout, in_span));
        free_layout(&layout);
    }
}

CASE(the_rows_of_a_column_become_one_span)
{
    struct layout layout = {0};

    for (int row = 0; row < 100000; row++) {
        add_span(&layout, make_span(BASE + 4096L * row, 8));
    }
    CHECK(layout.span_count == 1 && layout.size == 800000);
    CHECK(overlaps(&layout, make_span(BASE + 4096L * 99999 + 7, 1)));
    CHECK(!overlaps(&layout, make_span(BASE + 8, 4088)));
}

CASE(a_change_counts_only_in_the_bytes_that_differ_and_are_not_ignored)
{
    static struct windows windows;

    srand(2);
    for (int trial = 0; trial < TRIALS; trial++) {
        bool is_changed[SIZE] = {0}, is_ignored[SIZE] = {0}, in_layout[SIZE] = {0};
        unsigned char before[SIZE] = {0}, after[SIZE] = {0};
        size_t first = rand() % 50, size = 1 + rand() % 300;
        windows = (struct windows){1, (size + 7) / 8 * 8, {{BASE + first, size, 0}}};
        /* What follows the window in a snapshot is left over from an earlier one. */
        memset(after + size, 1, 8);
        for (int count = 1 + rand() % 6; count--;) {
            size_t at = rand() % size;
            after[at] = 1 << rand() % 8;
            is_changed[first + at] = true;
        }
        struct layout ignored = make_random_layout(is_ignored), layout = make_random_layout(in_layout);
        struct changes *changes = compare_snapshots(&windows, before, after);
        CHECK(has_changed(changes, &layout) == share_a_byte(is_changed, in_layout));
        ignore_changes(changes, &ignored);
        for (int i = 0; i < SIZE; i++) {
            is_changed[i] &= !is_ignored[i];
        }
        CHECK(has_changed(changes, &layout) == share_a_byte(is_changed, in_layout));
        free(changes);
        free_layout(&ignored);
        free_layout(&layout);
    }
}
