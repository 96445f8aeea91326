/* `datatype_layouts SEED NUMBER` builds random nested datatypes, and compares the bytes that
 * ucxdiag finds for each with those that MPI_Unpack writes. It is linked with ucxdiag's sources. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../ucxdiag/native/mpi/mpi_calls.h"

enum { MAX_DEPTH = 3, MAX_BLOCKS = 4, MAX_COUNT = 3 };
/* Datatypes reach no further than this on either side of their origin, and have no more bytes. */
enum { REACH = 1 << 15, MAX_SIZE = 1 << 10 };

static struct intercepted_call call;
/* This says how the current datatype was built. */
static FILE *description;
static unsigned failures;

/* These stand for the parts of ucxdiag that are not linked. */

int call_real(const struct intercepted_call *unused)
{
    return MPI_SUCCESS;
}

void report_unchecked_call(enum gap_reason reason, const char *name)
{
}

/* The derived datatypes that ucxdiag is given and frees are counted. */

static struct mpi real;
static long handles_given, handles_freed;

static bool is_derived(MPI_Datatype type)
{
    int combiner;
#if MPI_VERSION >= 4
    MPI_Count unused;
    MPI_Type_get_envelope_c(type, &unused, &unused, &unused, &unused, &combiner);
#else
    int unused;
    MPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner);
#endif
    return combiner != MPI_COMBINER_NAMED;
}

static int count_given(int error, const MPI_Datatype *parts, long count)
{
    for (long i = 0; i < count; i++) {
        handles_given += is_derived(parts[i]);
    }
    return error;
}

static int get_contents(mpi_handle type, int int_count, int address_count, int part_count,
                        int *ints, long *addresses, void *parts)
{
    int error =
        real.get_contents(type, int_count, address_count, part_count, ints, addresses, parts);

    return count_given(error, parts, part_count);
}

static int get_large_contents(mpi_handle type, long int_count, long address_count, long count_count,
                              long part_count, int *ints, long *addresses, long *counts,
                              void *parts)
{
    int error = real.get_large_contents(type, int_count, address_count, count_count, part_count,
                                        ints, addresses, counts, parts);

    return count_given(error, parts, part_count);
}

static int free_type(void *type)
{
    handles_freed++;
    return real.free_type(type);
}

static void start_counting_handles(void)
{
    struct mpi *mpi = (struct mpi *)get_mpi(&call);

    real = *mpi;
    mpi->get_contents = get_contents;
    mpi->get_large_contents = real.get_large_contents ? get_large_contents : NULL;
    mpi->free_type = free_type;
}

/* Random datatypes. */

static int pick(int least, int most)
{
    return least + random() % (most - least + 1);
}

/* A count or a length is sometimes zero. */
static int pick_length(void)
{
    return pick(0, 11) ? pick(1, 3) : 0;
}

static struct datatype describe(MPI_Datatype type)
{
    return describe_datatype(&real, read_handle(&real, (uintptr_t)&type, 0));
}

static void release(MPI_Datatype type)
{
    if (is_derived(type)) {
        MPI_Type_free(&type);
    }
}

/* The arguments of a constructor, in each of the types that one may take. */
struct numbers {
    int ints[MAX_BLOCKS];
    MPI_Aint addresses[MAX_BLOCKS];
    MPI_Count counts[MAX_BLOCKS];
};

static void set(struct numbers *numbers, int index, long number)
{
    numbers->counts[index] = numbers->addresses[index] = numbers->ints[index] = number;
    fprintf(description, " %ld", number);
}

/* Calls a constructor or, for half of the calls where MPI has it, its form for large counts. */
#define AS_INTS(numbers) numbers.ints
#define AS_ADDRESSES(numbers) numbers.addresses
#define AS_COUNTS(numbers) numbers.counts
#define CALL(function, ...) (fprintf(description, " " #function), function(__VA_ARGS__, &type))
#if MPI_VERSION >= 4
#define BUILD(function, ARGUMENTS) \
    (pick(0, 1) ? CALL(function##_c, ARGUMENTS(AS_COUNTS, AS_COUNTS)) \
                : CALL(function, ARGUMENTS(AS_INTS, AS_ADDRESSES)))
#else
#define BUILD(function, ARGUMENTS) CALL(function, ARGUMENTS(AS_INTS, AS_ADDRESSES))
#endif

static MPI_Datatype make_datatype(int depth);

static MPI_Datatype make_regular(enum combiner combiner, MPI_Datatype part)
{
    MPI_Datatype type;
    long extent = describe(part).extent, sign = pick(0, 2) ? 1 : -1;
    int count = pick_length(), length = pick_length();
    long step = sign * (length + pick(0, 2)), stride = sign * (length * extent + pick(0, 9));
    /* No extent is negative, since MPICH then unpacks by another extent than it reports. */
    long bound = pick(-8, 8), new_extent = describe(part).true_extent + pick(0, 9);

    switch (combiner) {
    case DUP:
        CALL(MPI_Type_dup, part);
        break;
    case RESIZED:
        fprintf(description, " %ld %ld", bound, new_extent);
#define RESIZED_ARGUMENTS(INTS, ADDRESSES) part, bound, new_extent
        BUILD(MPI_Type_create_resized, RESIZED_ARGUMENTS);
        break;
    case CONTIGUOUS:
        fprintf(description, " %d", count);
#define CONTIGUOUS_ARGUMENTS(INTS, ADDRESSES) count, part
        BUILD(MPI_Type_contiguous, CONTIGUOUS_ARGUMENTS);
        break;
    default:
        stride = combiner == VECTOR ? step : stride;
        fprintf(description, " %d %d %ld", count, length, stride);
#define VECTOR_ARGUMENTS(INTS, ADDRESSES) count, length, stride, part
        combiner == VECTOR ? BUILD(MPI_Type_vector, VECTOR_ARGUMENTS)
                           : BUILD(MPI_Type_create_hvector, VECTOR_ARGUMENTS);
    }
    return type;
}

static MPI_Datatype make_subarray(MPI_Datatype part)
{
    MPI_Datatype type;
    struct numbers sizes, subsizes, starts;
    int dimensions = pick(1, 3), order = pick(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;

    for (int i = 0; i < dimensions; i++) {
        set(&sizes, i, pick(1, 4));
        set(&subsizes, i, pick(1, sizes.ints[i]));
        set(&starts, i, pick(0, sizes.ints[i] - subsizes.ints[i]));
    }
    fprintf(description, order == MPI_ORDER_C ? " C" : " Fortran");
#define SUBARRAY_ARGUMENTS(INTS, ADDRESSES) \
    dimensions, INTS(sizes), INTS(subsizes), INTS(starts), order, part
    BUILD(MPI_Type_create_subarray, SUBARRAY_ARGUMENTS);
    return type;
}

/* The blocks follow each other with random gaps, and are listed in a rotated order. */
static MPI_Datatype make_blocks(enum combiner combiner, MPI_Datatype part, int depth)
{
    MPI_Datatype type, parts[MAX_BLOCKS];
    struct numbers lengths, places;
    bool has_one_length = combiner == INDEXED_BLOCK || combiner == HINDEXED_BLOCK;
    bool is_in_bytes = combiner != INDEXED && combiner != INDEXED_BLOCK;
    int count = pick(1, MAX_BLOCKS), first = pick(0, count - 1), length = pick_length();
    long place = pick(-6, 6);

    for (int i = 0; i < count; i++) {
        int at = (first + i) % count;
        parts[at] = combiner == STRUCT && pick(0, 1) ? make_datatype(depth - 1) : part;
        /* Open MPI unpacks by the wrong extent if an empty part widens a structure. */
        set(&lengths, at, !describe(parts[at]).size ? 0 : has_one_length ? length : pick_length());
        set(&places, at, place);
        place += lengths.ints[at] * (is_in_bytes ? describe(parts[at]).extent : 1);
        place += pick(0, is_in_bytes ? 9 : 2);
    }
    fprintf(description, " from %d", first);
#define INDEXED_ARGUMENTS(INTS, ADDRESSES) count, INTS(lengths), INTS(places), part
#define HINDEXED_ARGUMENTS(INTS, ADDRESSES) count, INTS(lengths), ADDRESSES(places), part
#define BLOCK_ARGUMENTS(INTS, ADDRESSES) count, length, INTS(places), part
#define HBLOCK_ARGUMENTS(INTS, ADDRESSES) count, length, ADDRESSES(places), part
#define STRUCT_ARGUMENTS(INTS, ADDRESSES) count, INTS(lengths), ADDRESSES(places), parts
    combiner == INDEXED          ? BUILD(MPI_Type_indexed, INDEXED_ARGUMENTS)
    : combiner == HINDEXED       ? BUILD(MPI_Type_create_hindexed, HINDEXED_ARGUMENTS)
    : combiner == INDEXED_BLOCK  ? BUILD(MPI_Type_create_indexed_block, BLOCK_ARGUMENTS)
    : combiner == HINDEXED_BLOCK ? BUILD(MPI_Type_create_hindexed_block, HBLOCK_ARGUMENTS)
                                 : BUILD(MPI_Type_create_struct, STRUCT_ARGUMENTS);
    for (int i = 0; i < count; i++) {
        if (parts[i] != part) {
            release(parts[i]);
        }
    }
    return type;
}

static MPI_Datatype make_datatype(int depth)
{
    if (!depth) {
        MPI_Datatype named = (MPI_Datatype[]){MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE}[pick(0, 3)];
        fprintf(description, " [%lld]", describe(named).size);
        return named;
    }
    fprintf(description, " (");
    enum combiner combiner = pick(DUP, STRUCT);
    MPI_Datatype part = make_datatype(depth - 1);
    MPI_Datatype type = combiner < SUBARRAY    ? make_regular(combiner, part)
                        : combiner == SUBARRAY ? make_subarray(part)
                                               : make_blocks(combiner, part, depth);
    fprintf(description, " )");
    release(part);
    return type;
}

/* The comparison. */

static char written[2 * REACH], found[2 * REACH];

/* Returns what is wrong with the layout, or NULL. */
static const char *find_fault(const struct layout *layout, size_t size)
{
    uintptr_t base = (uintptr_t)written;

    if (layout->start < base || layout->end > base + sizeof written) {
        return "it is out of reach";
    }
    memset(found, 0, sizeof found);
    for (unsigned i = 0; i < layout->span_count; i++) {
        struct span span = get_span(layout, i);
        for (size_t row = 0; row < span.rows; row++) {
            memset(found + (span.start - base) + row * span.pitch, 1, span.width);
        }
    }
    if (memcmp(found, written, sizeof found)) {
        return "it has other bytes";
    }
    if (written + (layout->start - base) != memchr(written, 1, sizeof written) ||
        written + (layout->end - base - 1) != memrchr(written, 1, sizeof written)) {
        return "it has other bounds";
    }
    return layout->size == size ? NULL : "it has another size";
}

/* Returns false if the elements are empty or too large, or overlap, as no receive's may. */
static bool compare(MPI_Datatype handle, int count, const char *recipe)
{
    struct datatype type = describe(handle);
    char packed[MAX_COUNT * MAX_SIZE];
    size_t size = count * type.size, written_size = 0;
    struct layout layout = {0};

    if (!size || type.size > MAX_SIZE ||
        labs(type.true_start) + type.true_extent + count * type.extent > REACH) {
        return false;
    }
    memset(written, 0, sizeof written);
    MPI_Unpack(memset(packed, 1, size), size, &(int){0}, written + REACH, count, handle,
               MPI_COMM_SELF);
    for (size_t i = 0; i < sizeof written; i++) {
        written_size += written[i];
    }
    if (written_size != size) {
        return false;
    }
    /* One place in a program has only its first datatypes worked out. */
    call.return_address = (char *)call.return_address + 1;
    bool is_known =
        add_scattered_elements(&call, &layout, (uintptr_t)written + REACH, count, &type);
    const char *fault = is_known ? find_fault(&layout, size) : "it is not known";
    if (fault) {
        printf("With a count of %d, %s:%s\n", count, fault, recipe);
        failures++;
    }
    free_layout(&layout);
    return true;
}

int main(int argc, char **argv)
{
    int compared = 0;

    MPI_Init(&argc, &argv);
    call.interceptor.variant = identify_mpi(dlsym(RTLD_NEXT, "PMPI_Send")) << MPI_NUMBER_SHIFT;
    start_counting_handles();
    srandom(atoi(argv[1]));
    for (int i = 0; i < atoi(argv[2]); i++) {
        char *recipe;
        size_t length;
        description = open_memstream(&recipe, &length);
        MPI_Datatype type = make_datatype(pick(1, MAX_DEPTH));
        fclose(description);
        call.arguments[0] = (uintptr_t)&type;
        on_datatype_change(&call);
        MPI_Type_commit(&type);
        for (int count = 1; count <= MAX_COUNT; count++) {
            compared += compare(type, count, recipe);
        }
        on_datatype_change(&call);
        MPI_Type_free(&type);
        free(recipe);
    }
    printf("{\"compared\": %d, \"given\": %ld, \"freed\": %ld}\n", compared, handles_given,
           handles_freed);
    MPI_Finalize();
    return failures != 0;
}
