/* Finds which bytes a derived datatype covers, by having MPI unpack into memory that is all zeros.
 * That works for every way of building a datatype, and in every MPI. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mpi_calls.h"

enum { KNOWN_DATATYPES = 256, MAX_SIZE = 64 << 20, MAX_REPEATED_SPANS = 8192 };
#define MAX_TRUE_EXTENT (16L << 30)
/* A place in the program that makes a new datatype for each call is checked this often, and then
 * ever more rarely. */
enum { OFTEN = 32 };

/* This is a hash table by handle, in which a newer entry pushes an older one out. */
static struct known_datatype {
    struct datatype type;
    /* The bytes of one element, counted from its first. */
    struct layout layout;
} known[KNOWN_DATATYPES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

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

static void add_written_bytes(struct layout *layout, const unsigned char *memory, size_t start,
                              size_t end)
{
    const unsigned char *run;

    while (start < end && (run = memchr(memory + start, 0xff, end - start))) {
        const unsigned char *gap = memchr(run, 0, memory + end - run);
        start = gap ? (size_t)(gap - memory) : end;
        add_span(layout, make_span(run - memory, memory + start - run));
    }
}

/* Only the pages that MPI has touched are read, since a column of a large array has few. */
static void find_written_bytes(struct layout *layout, unsigned char *memory, size_t size)
{
    size_t page_size = sysconf(_SC_PAGESIZE), page_count = (size + page_size - 1) / page_size;
    unsigned char *is_resident = malloc(page_count);

    if (is_resident && !mincore(memory, size, is_resident)) {
        for (size_t first = 0, last; first < page_count; first = last + 1) {
            for (last = first; last < page_count && is_resident[last] & 1; last++) {
            }
            add_written_bytes(layout, memory, first * page_size, last * page_size);
        }
    }
    free(is_resident);
}

static struct layout find_layout(const struct mpi *mpi, const struct datatype *type,
                                 mpi_handle communicator)
{
    struct layout layout = {0};
    unsigned char *packed = malloc(type->size);
    /* Raw system calls keep this mapping from UCX's and MPI's hooks on mmap and munmap. */
    unsigned char *memory =
        (void *)syscall(SYS_mmap, 0L, type->true_extent, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1L, 0L);
    int position = 0;

    if (memory != MAP_FAILED) {
        syscall(SYS_madvise, memory, type->true_extent, MADV_NOHUGEPAGE);
        void *origin = (void *)((uintptr_t)memory - type->true_start);
        if (packed && !mpi->unpack(memset(packed, 0xff, type->size), type->size, &position, origin,
                                   1, type->handle, communicator)) {
            find_written_bytes(&layout, memory, type->true_extent);
        }
        syscall(SYS_munmap, memory, type->true_extent);
    }
    free(packed);
    return layout;
}

static struct known_datatype *find_entry(mpi_handle handle)
{
    return &known[hash_pair(handle, 0) % KNOWN_DATATYPES];
}

bool add_scattered_elements(const struct intercepted_call *call, struct layout *layout,
                            uintptr_t address, size_t count, const struct datatype *type,
                            mpi_handle communicator)
{
    struct known_datatype *entry = find_entry(type->handle);

    if (!communicator || type->size > MAX_SIZE || type->true_extent > MAX_TRUE_EXTENT) {
        report_unchecked_call(GAP_DATATYPE, call->name);
        return false;
    }
    pthread_mutex_lock(&lock);
    if (memcmp(&entry->type, type, sizeof *type)) {
        pthread_mutex_unlock(&lock);
        unsigned times = count_occurrence(hash_pair((uintptr_t)call->return_address,
                                                    hash_pair(type->size, type->true_start)));
        if (times >= OFTEN && times & (times - 1)) {
            return false;
        }
        struct layout found = find_layout(get_mpi(call), type, communicator);
        pthread_mutex_lock(&lock);
        free_layout(&entry->layout);
        *entry = (struct known_datatype){*type, found};
    }
    bool is_found = entry->layout.size;
    for (size_t i = 0; is_found && i < count && i * entry->layout.span_count < MAX_REPEATED_SPANS;
         i++) {
        add_layout(layout, &entry->layout, address + type->true_start + i * type->extent);
    }
    pthread_mutex_unlock(&lock);
    if (!is_found) {
        report_unchecked_call(GAP_DATATYPE, call->name);
    }
    return is_found;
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
