/* Finds which bytes a derived datatype covers, by asking MPI how it was built. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_calls.h"

enum { KNOWN_DATATYPES = 256, MAX_DEPTH = 16 };

/* This is a hash table by handle, in which a newer entry pushes an older one out. */
static struct known_datatype {
    struct datatype type;
    /* The bytes of one element, counted from its first. It is empty if they are not known. */
    struct layout layout;
} known[KNOWN_DATATYPES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The call that built a datatype. */
struct recipe {
    enum combiner combiner;
    /* Its numbers, in the order of its parameters whatever their types. */
    long *numbers;
    /* An array of handles. */
    void *parts;
    long part_count;
};

struct datatype describe_datatype(const struct mpi *mpi, mpi_handle handle)
{
    struct datatype type = {.handle = handle};
    intptr_t lower_bound;

    /* The program's own call is left to complain of a null handle. */
    if (!handle || handle == mpi->datatype_null || mpi->get_type_size(handle, &type.size) ||
        mpi->get_extent(handle, &lower_bound, &type.extent) ||
        mpi->get_true_extent(handle, &type.true_start, &type.true_extent)) {
        type.size = 0;
    }
    return type;
}

/* How many arguments of each type the call had. MPI before 4.0 has no large counts. */
struct envelope {
    long ints, addresses, counts, parts;
    enum combiner combiner;
};

static struct envelope read_envelope(const struct mpi *mpi, mpi_handle handle)
{
    struct envelope found = {0};
    int combiner = -1, ints = 0, addresses = 0, parts = 0;

    if (mpi->get_large_envelope) {
        mpi->get_large_envelope(handle, &found.ints, &found.addresses, &found.counts, &found.parts,
                                &combiner);
    } else {
        mpi->get_envelope(handle, &ints, &addresses, &parts, &combiner);
        found = (struct envelope){.ints = ints, .addresses = addresses, .parts = parts};
    }
    while (found.combiner < OTHER_COMBINER && mpi->combiners[found.combiner] != combiner) {
        found.combiner++;
    }
    return found;
}

static bool read_recipe(const struct mpi *mpi, mpi_handle handle, struct recipe *recipe)
{
    struct envelope sizes = read_envelope(mpi, handle);
    int *ints = calloc(sizes.ints + 1, sizeof *ints);

    *recipe = (struct recipe){
        .combiner = sizes.combiner,
        .numbers = calloc(sizes.ints + sizes.addresses + sizes.counts + 1, sizeof(long)),
        .parts = calloc(sizes.parts + 1, mpi->handle_size)};
    bool is_read = ints && recipe->numbers && recipe->parts && sizes.combiner != NAMED &&
                   sizes.combiner != OTHER_COMBINER;
    if (is_read) {
        /* A subarray with large counts keeps its first and last arguments as ints. */
        long first_ints = sizes.counts && sizes.ints ? 1 : sizes.ints;
        long *wide = recipe->numbers + first_ints;
        is_read = !(mpi->get_large_contents
                        ? mpi->get_large_contents(handle, sizes.ints, sizes.addresses, sizes.counts,
                                                  sizes.parts, ints, wide, wide, recipe->parts)
                        : mpi->get_contents(handle, sizes.ints, sizes.addresses, sizes.parts, ints,
                                            wide, recipe->parts));
        for (long i = 0; i < sizes.ints; i++) {
            recipe->numbers[i < first_ints ? i : i + sizes.counts] = ints[i];
        }
    }
    recipe->part_count = is_read ? sizes.parts : 0;
    free(ints);
    return is_read;
}

static void free_recipe(const struct mpi *mpi, struct recipe *recipe)
{
    for (long i = 0; i < recipe->part_count; i++) {
        mpi_handle part = read_handle(mpi, (uintptr_t)recipe->parts, i);
        enum combiner combiner = read_envelope(mpi, part).combiner;
        if (combiner != NAMED && combiner != OTHER_COMBINER) {
            mpi->free_type((char *)recipe->parts + i * mpi->handle_size);
        }
    }
    free(recipe->numbers);
    free(recipe->parts);
}

static void repeat_in_place(struct layout *layout, uintptr_t offset, long count, long stride)
{
    struct layout repeated = {0};

    add_repeats(&repeated, layout, offset, count, stride);
    free_layout(layout);
    *layout = repeated;
}

/* The numbers are the dimensions, then the sizes, subsizes and starts, and then the order. */
static void repeat_as_subarray(const struct mpi *mpi, struct layout *layout, const long *numbers,
                               long stride)
{
    long dimensions = numbers[0];
    const long *sizes = numbers + 1, *subsizes = sizes + dimensions;
    const long *starts = subsizes + dimensions;

    for (long i = 0; i < dimensions; i++) {
        long at = starts[dimensions] == mpi->order_c ? dimensions - 1 - i : i;
        repeat_in_place(layout, starts[at] * stride, subsizes[at], stride);
        stride *= sizes[at];
    }
}

static bool add_element(const struct mpi *mpi, struct layout *layout, uintptr_t origin,
                        const struct datatype *type, int depth);

/* The numbers are a count, then one length or a length for each block, and then their places. */
static bool add_blocks(const struct mpi *mpi, struct layout *layout, uintptr_t origin,
                       const struct recipe *recipe, int depth)
{
    enum combiner combiner = recipe->combiner;
    bool has_one_length = combiner == INDEXED_BLOCK || combiner == HINDEXED_BLOCK;
    long count = recipe->numbers[0];
    const long *lengths = recipe->numbers + 1, *places = lengths + (has_one_length ? 1 : count);
    struct datatype part = {0};
    struct layout element = {0};
    bool is_known = true;

    for (long i = 0; i < count && is_known; i++) {
        mpi_handle handle = read_handle(mpi, (uintptr_t)recipe->parts, combiner == STRUCT ? i : 0);
        if (handle != part.handle) {
            free_layout(&element);
            part = describe_datatype(mpi, handle);
            is_known = add_element(mpi, &element, origin, &part, depth);
        }
        long unit = combiner == INDEXED || combiner == INDEXED_BLOCK ? part.extent : 1;
        add_repeats(layout, &element, places[i] * unit, lengths[has_one_length ? 0 : i],
                    part.extent);
    }
    free_layout(&element);
    return is_known;
}

/* These combiners repeat one part at regular steps, or only rename or resize it. */
static bool add_regular(const struct mpi *mpi, struct layout *layout, uintptr_t origin,
                        const struct recipe *recipe, int depth)
{
    struct datatype part = describe_datatype(mpi, read_handle(mpi, (uintptr_t)recipe->parts, 0));
    const long *numbers = recipe->numbers;
    struct layout bytes = {0};
    bool is_known = add_element(mpi, &bytes, origin, &part, depth);

    if (recipe->combiner == CONTIGUOUS) {
        repeat_in_place(&bytes, 0, numbers[0], part.extent);
    } else if (recipe->combiner == VECTOR || recipe->combiner == HVECTOR) {
        long unit = recipe->combiner == VECTOR ? part.extent : 1;
        repeat_in_place(&bytes, 0, numbers[1], part.extent);
        repeat_in_place(&bytes, 0, numbers[0], numbers[2] * unit);
    } else if (recipe->combiner == SUBARRAY) {
        repeat_as_subarray(mpi, &bytes, numbers, part.extent);
    }
    add_repeats(layout, &bytes, 0, 1, 0);
    free_layout(&bytes);
    return is_known;
}

static bool add_element(const struct mpi *mpi, struct layout *layout, uintptr_t origin,
                        const struct datatype *type, int depth)
{
    struct recipe recipe;

    if (type->size == type->true_extent || !type->size) {
        add_span(layout, make_span(origin + type->true_start, type->size));
        return true;
    }
    bool is_known = read_recipe(mpi, type->handle, &recipe) && depth < MAX_DEPTH;
    if (is_known) {
        bool has_blocks = INDEXED <= recipe.combiner && recipe.combiner <= STRUCT;
        is_known = (has_blocks ? add_blocks : add_regular)(mpi, layout, origin, &recipe, depth + 1);
    } else if (recipe.combiner == NAMED) {
        /* A pair such as MPI_SHORT_INT has padding, which holds no other data. */
        add_span(layout, make_span(origin + type->true_start, type->true_extent));
        is_known = true;
    }
    free_recipe(mpi, &recipe);
    return is_known;
}

static struct known_datatype *find_entry(mpi_handle handle)
{
    return &known[hash_pair(handle, 0) % KNOWN_DATATYPES];
}

bool add_scattered_elements(const struct intercepted_call *call, struct layout *layout,
                            uintptr_t address, size_t count, const struct datatype *type)
{
    /* Parts may lie before the origin, and a layout's addresses must not wrap around. */
    const uintptr_t origin = 1UL << 62;
    struct known_datatype *entry = find_entry(type->handle);

    pthread_mutex_lock(&lock);
    if (memcmp(&entry->type, type, sizeof *type)) {
        struct layout found = {0};
        pthread_mutex_unlock(&lock);
        /* A program may make a new datatype for every call. */
        uint64_t shape = hash_pair(type->size, type->true_start);
        if (!is_often_then_rarely(hash_pair((uintptr_t)call->return_address, shape))) {
            return false;
        }
        if (!add_element(get_mpi(call), &found, origin, type, 0)) {
            free_layout(&found);
        }
        pthread_mutex_lock(&lock);
        free_layout(&entry->layout);
        *entry = (struct known_datatype){*type, found};
    }
    bool is_known = entry->layout.size;
    add_repeats(layout, &entry->layout, address - origin, count, type->extent);
    pthread_mutex_unlock(&lock);
    if (!is_known) {
        report_unchecked_call(GAP_DATATYPE, call->name);
    }
    return is_known;
}

int on_datatype_change(const struct intercepted_call *call)
{
    if (call->arguments[0]) {
        mpi_handle handle = read_handle(get_mpi(call), call->arguments[0], 0);
        struct known_datatype *entry = find_entry(handle);
        pthread_mutex_lock(&lock);
        if (entry->type.handle == handle) {
            entry->type = (struct datatype){0};
        }
        pthread_mutex_unlock(&lock);
    }
    return call_real(call);
}
