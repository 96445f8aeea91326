/* Finds what is wrong with a buffer, by comparing what it is with what UCX takes it for and with
 * what the call needs.
 *
 * All tables have a fixed size, and a newer entry pushes an older one out. Threads share them with
 * no lock: a torn entry costs one check or one record too many. */
#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../routes/routes.h"

enum { RECENT_BUFFERS = 1024, PAGE = 4096, LARGE_BUFFER = 32 << 10 };
enum { MAX_RECORDS = 5000, MAX_RECORDS_PER_STACK = 16, MAX_RECORDS_PER_ALLOCATION = 256 };

__thread const struct buffer *current_buffer;
bool any_call_seen;
/* The first table has buffers by their pages. The second has GPU buffers by their exact address, so
 * an entry there is always the latest that was given at that address. */
static struct buffer recent_buffers[RECENT_BUFFERS], gpu_buffers[RECENT_BUFFERS];

static void add_buffer(int record, const struct buffer *buffer)
{
    record_add(record, "call %s", buffer->call);
    record_add(record, "use %d", buffer->use);
    record_add(record, "address %lu", buffer->address);
    record_add(record, "size %zu", buffer->size);
    record_add(record, "memory %d", buffer->type);
}

static void report_that_records_were_left_out(void)
{
    static bool is_reported;

    if (!__atomic_exchange_n(&is_reported, true, __ATOMIC_RELAXED)) {
        record_end(record_begin("more"));
    }
}

/* Writes a record of the problem, once for each address in each allocation. `problem` must be a
 * string literal, since its address is part of a key. `miss` is the look-up that missed, if any. */
static void report(const char *problem, const struct buffer *buffer, const struct lookup *miss)
{
    static unsigned record_count;
    struct allocation allocation = query_allocation(buffer->address);
    uint64_t allocation_key = hash_pair((uintptr_t)problem, allocation.id);

    if (count_occurrence(hash_pair(allocation_key, buffer->address))) {
        return;
    }
    if (record_count >= MAX_RECORDS ||
        (allocation.id && count_occurrence(allocation_key) >= MAX_RECORDS_PER_ALLOCATION)) {
        report_that_records_were_left_out();
        return;
    }

    int record = record_begin(problem);
    add_buffer(record, buffer);
    record_add(record, "start_is_cached %d",
               miss && allocation.base && is_cached(miss, allocation.base));
    record_add(record, "base %lu", allocation.base);
    record_add(record, "allocated %zu", allocation.size);
    record_add(record, "pooled %d", allocation.pool != NULL);
    record_add(record, "has_context %d", allocation.context != NULL);
    record_add(record, "in_drivers_range %d", ucxdiag_range_at(buffer->address) != RANGE_OTHER);
    /* A freed buffer's address may belong to another allocation by now. */
    if (!buffer->allocation_id || buffer->allocation_id == allocation.id) {
        record_add_allocator(record, allocation);
    }
    uint64_t stack_key = hash_pair((uintptr_t)problem, record_add_stack(record, false));
    if (count_occurrence(stack_key) >= MAX_RECORDS_PER_STACK) {
        record_discard(record);
        report_that_records_were_left_out();
        return;
    }
    record_count++;
    record_end(record);
}

/* These two never fault or change memory. A futex call that wakes nobody has the kernel read the
 * integer at the address, or add 0 to it, and fails with EFAULT if the kernel cannot. */
static uint32_t unused_futex;

static bool cpu_can_read(uintptr_t address)
{
    return syscall(SYS_futex, address & ~3UL, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused_futex,
                   0) >= 0 ||
           errno != EFAULT;
}

static bool cpu_can_write(uintptr_t address)
{
    /* The kernel wakes a thread that waits on the integer if it equals this unlikely value. */
    enum { UNLIKELY_VALUE = 0x7ab };

    return syscall(SYS_futex, &unused_futex, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address & ~3UL,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, UNLIKELY_VALUE)) >= 0 ||
           errno != EFAULT;
}

static void check_host_memory(const struct buffer *buffer)
{
    bool (*cpu_can_use)(uintptr_t) = buffer->use == USE_WRITE ? cpu_can_write : cpu_can_read;
    uintptr_t first = buffer->address, last = first + buffer->size - 1;

    if (!cpu_can_use(first)) {
        bool is_read_only = buffer->use == USE_WRITE && cpu_can_read(first);
        report(is_read_only ? "read-only" : "unmapped", buffer, NULL);
    } else if (last < first || (last / PAGE != first / PAGE && !cpu_can_use(last))) {
        report("overrun", buffer, NULL);
    }
}

static bool overruns_allocation(const struct buffer *buffer, struct allocation allocation)
{
    uintptr_t end = buffer->address + buffer->size;

    if (!allocation.size || end <= allocation.base + allocation.size) {
        return false;
    }
    /* Memory from cuMemMap has no context or pool, and may run on into the next mapping. */
    return allocation.context || allocation.pool ||
           query_memory_type(end - 1) == UCS_MEMORY_TYPE_HOST;
}

static void check_gpu_memory(const struct buffer *buffer, struct allocation allocation, bool is_new)
{
    static __thread bool has_reported_no_context, has_checked_primary_context;

    if (INCREMENT(on_gpu) == 0) {
        /* This comes first, because a UCX without CUDA support is about to crash on the buffer. */
        report("first-on-gpu", buffer, NULL);
        if (options.time_detection) {
            time_detection();
        }
    }
    note_gpu_buffer(buffer);
    if (is_new && overruns_allocation(buffer, allocation)) {
        report("overrun", buffer, NULL);
    }
    if (buffer->use != USE_REGISTER && !has_reported_no_context && !has_current_context()) {
        has_reported_no_context = true;
        report("no-context", buffer, NULL);
    }
    if (buffer->use != USE_REGISTER && !has_checked_primary_context) {
        has_checked_primary_context = true;
        if (has_only_own_context()) {
            report("own-context", buffer, NULL);
        }
    }
}

/* Returns false only if the driver need not be asked, which saves that call for host buffers. */
static bool may_be_gpu_memory(uintptr_t address)
{
    if (ucxdiag_ranges_state() == RANGES_COMPLETE) {
        return ucxdiag_range_at(address) != RANGE_OTHER;
    }
    return get_driver() != NULL;
}

ucs_memory_type_t find_memory_type(uintptr_t address)
{
    /* The map can lack managed memory from before it was made, so the driver is asked once about
     * each chunk of the size in which it reserves addresses. */
    enum { CHUNK_SIZE = 2 << 20, HOST_CHUNKS = 1024 };
    static uintptr_t host_chunks[HOST_CHUNKS];
    uintptr_t chunk = address / CHUNK_SIZE, *entry = &host_chunks[chunk % HOST_CHUNKS];

    if (*entry == chunk && !may_be_gpu_memory(address)) {
        return UCS_MEMORY_TYPE_HOST;
    }
    ucs_memory_type_t type = query_memory_type(address);
    *entry = type == UCS_MEMORY_TYPE_HOST && get_driver() ? chunk : 0;
    return type;
}

void check_mpi_buffer(const struct buffer *buffer, bool is_contiguous)
{
    uintptr_t last = buffer->address + buffer->size - 1;

    INCREMENT(mpi_on_gpu);
    /* A derived datatype may join pieces of several allocations. */
    if (overruns_allocation(buffer, query_allocation(buffer->address)) &&
        (is_contiguous || (!query_allocation(last).size && !cpu_can_read(last)))) {
        report("overrun", buffer, NULL);
    }
}

static uintptr_t get_first_page(const struct buffer *buffer)
{
    return buffer->address / PAGE;
}

static uintptr_t get_last_page(const struct buffer *buffer)
{
    return (buffer->address + buffer->size - 1) / PAGE;
}

static struct buffer *find_gpu_buffer_entry(uintptr_t address)
{
    return &gpu_buffers[hash_pair(address, 0) % RECENT_BUFFERS];
}

void check_buffer(struct buffer *buffer)
{
    uintptr_t first_page = get_first_page(buffer), last_page = get_last_page(buffer);
    struct buffer *entry =
        &recent_buffers[hash_pair(first_page, last_page << 2 | buffer->use) % RECENT_BUFFERS];
    struct buffer previous = *entry;
    bool is_recent = previous.size && previous.use == buffer->use &&
                     get_first_page(&previous) == first_page &&
                     get_last_page(&previous) == last_page;
    bool was_host = is_recent && previous.type == UCS_MEMORY_TYPE_HOST;

    buffer->number = INCREMENT(buffers);
    if (buffer->number == 0) {
        prepare_unless_done();
        record_end(record_begin("first"));
    }
    /* A UCX without CUDA loads no driver, so the program may have loaded one since UCX started. */
    if (!is_recent && (get_driver() || (!cpu_can_read(buffer->address) && search_for_driver()))) {
        ucxdiag_ranges_follow();
    }
    buffer->type = find_memory_type(buffer->address);
    bool is_host = buffer->type == UCS_MEMORY_TYPE_HOST;
    struct allocation allocation =
        is_host ? (struct allocation){0} : query_allocation(buffer->address);
    buffer->allocation_id = allocation.id;
    buffer->origin = find_origin(allocation);
    *entry = *buffer;
    if (!is_host) {
        *find_gpu_buffer_entry(buffer->address) = *buffer;
        check_gpu_memory(buffer, allocation,
                         previous.address != buffer->address || previous.size != buffer->size);
    } else if (!was_host || buffer->size >= LARGE_BUFFER) {
        /* A large buffer is checked every time. The peer may be the one to copy it, and a crash
         * there would not name the buffer. */
        check_host_memory(buffer);
    }
    /* The CPU can reach managed memory, so it may pass for the host's. */
    if (is_host ? buffer->is_declared_gpu
                : buffer->is_declared_host && buffer->type == UCS_MEMORY_TYPE_CUDA) {
        report("wrong-type", buffer, NULL);
    }
}

void check_piece_matches(const struct buffer *piece, const struct buffer *first)
{
    if ((piece->type == UCS_MEMORY_TYPE_CUDA) != (first->type == UCS_MEMORY_TYPE_CUDA)) {
        report("mixed-types", piece, NULL);
    }
}

static bool contains(const struct buffer *buffer, uintptr_t address)
{
    return address - buffer->address < buffer->size;
}

/* Returns the buffer at an address that was most recently given to UCX, or NULL. */
static const struct buffer *find_buffer_containing(uintptr_t address)
{
    const struct buffer *latest = NULL;

    if (current_buffer && contains(current_buffer, address)) {
        return current_buffer;
    }
    for (unsigned i = 0; i < 2 * RECENT_BUFFERS; i++) {
        const struct buffer *buffer = &(i % 2 ? gpu_buffers : recent_buffers)[i / 2];
        if (contains(buffer, address) && (!latest || buffer->number > latest->number)) {
            latest = buffer;
        }
    }
    return latest;
}

/* UCX may look a buffer up long after the call that posted it. Returns that buffer if it was GPU
 * memory and has been freed since. Host memory that has taken its place may be UCX's own. */
static const struct buffer *find_freed_buffer(const struct lookup *lookup)
{
    const struct buffer *buffer = find_gpu_buffer_entry(lookup->address);
    bool was_posted = buffer->address == lookup->address && buffer->size >= lookup->size &&
                      buffer->use != USE_REGISTER;

    if (!was_posted || cpu_can_read(buffer->address)) {
        return NULL;
    }
    return buffer->allocation_id == query_allocation(buffer->address).id ? NULL : buffer;
}

bool watch_lookup(const struct lookup *lookup)
{
    if (!options.folder || !lookup->size) {
        return false;
    }

    uintptr_t address = lookup->address;
    struct buffer buffer = {.call = "UCX", .address = address, .size = lookup->size};
    bool is_taken_for_gpu = lookup->cached_type == UCS_MEMORY_TYPE_CUDA ||
                            lookup->cached_type == UCS_MEMORY_TYPE_CUDA_MANAGED;
    const struct buffer *freed = NULL;
    int saved_errno = errno;

    if (current_buffer && current_buffer->address == address) {
        buffer = *current_buffer;
    } else if (lookup->site.is_in_libucp && !current_buffer && !any_call_seen) {
        /* The program reaches UCX through dlsym, past the hooks in calls.c. */
        check_buffer(&buffer);
    } else if (is_taken_for_gpu || (!lookup->is_hit && may_be_gpu_memory(address))) {
        buffer.type = query_memory_type(address);
        freed = lookup->site.is_in_libucp && !lookup->is_hit ? find_freed_buffer(lookup) : NULL;
    }
    if (freed) {
        /* The cache is right not to have it, whatever the driver has put there since. */
        buffer = *freed;
        report("freed", &buffer, NULL);
        errno = saved_errno;
        return false;
    }

    bool is_host = buffer.type == UCS_MEMORY_TYPE_HOST;
    bool is_missed = !lookup->is_hit && !is_host && !buffer.is_type_settled;
    bool is_stale = is_taken_for_gpu && is_host && !query_allocation(address).size;
    /* Only libucp's look-ups are reported, because transports also look up their own memory and
     * what they have mapped of a peer's. */
    if (lookup->site.is_in_libucp && is_missed) {
        report("missed", &buffer, lookup);
    } else if (lookup->site.is_in_libucp && is_stale && cpu_can_read(address)) {
        report("stale", &buffer, NULL);
    }
    if (lookup->is_hit) {
        /* If the address was cured before, UCX's hooks have seen a new allocation there. */
        forget_cured_address(address);
    } else if (is_missed && options.cure) {
        remember_cured_address(address);
    }
    errno = saved_errno;
    return options.cure && (is_missed || is_stale);
}

void record_add_fault_address(int record, uintptr_t address)
{
    const struct buffer *buffer = find_buffer_containing(address);

    if (buffer) {
        add_buffer(record, buffer);
    }
    record_add(record, "fault_memory %d", query_memory_type(address));
    record_add(record, "fault_readable %d", cpu_can_read(address));
}
