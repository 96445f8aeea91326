/* What is wrong with a buffer: what it is, against what UCX takes it for and what the call needs.
 *
 * All tables have a fixed size, and a newer entry pushes an older one out. Threads share them with
 * no lock: a torn entry costs one check or one record too many. */
#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "watch.h"

enum { RECENT = 1024, TALLIES = 8192, CURED = 64, PAGE = 4096, LARGE = 32 << 10 };
enum { MOST_FROM_ONE_PLACE = 16, MOST_IN_ONE_ALLOCATION = 256, MOST_RECORDS = 5000 };

__thread const struct buffer *passing;
bool any_call_seen;
static struct buffer recent[RECENT];
static word cured[CURED];

static word mix(word one, word other)
{
    word mixed = (one ^ other << 29 ^ other >> 35) * 0x9e3779b97f4a7c15;

    return mixed ^ mixed >> 32;
}

/* How often it has been asked about before. */
static unsigned times_seen(word key)
{
    static struct { word key; unsigned times; } tallies[TALLIES];
    __typeof__(*tallies) *tally = &tallies[key % TALLIES];

    if (tally->key != key) {
        tally->key = key;
        tally->times = 0;
    }
    return tally->times < UINT32_MAX ? tally->times++ : tally->times;
}

static void say_buffer(int record, const struct buffer *buffer)
{
    say(record, "call %s", buffer->call);
    say(record, "use %d", buffer->use);
    say(record, "address %lu", buffer->address);
    say(record, "size %zu", buffer->size);
    say(record, "memory %d", buffer->type);
}

static void note_more(void)
{
    static bool said;

    if (!__atomic_exchange_n(&said, true, __ATOMIC_RELAXED)) {
        record_end(record_begin("more"));
    }
}

/* `problem` must be a constant, since its address is part of a key. */
static void report(const char *problem, const struct buffer *buffer, const struct lookup *lookup)
{
    static unsigned records;
    struct allocation allocation = driver_allocation(buffer->address);
    word kind = mix((word)problem, allocation.id);
    int record;

    if (times_seen(mix(kind, buffer->address))) {
        return;
    }
    if (records >= MOST_RECORDS || (allocation.id && times_seen(kind) >= MOST_IN_ONE_ALLOCATION)) {
        return note_more();
    }
    record = record_begin(problem);
    say_buffer(record, buffer);
    say(record, "start_is_cached %d",
        lookup && allocation.base && is_cached(lookup, allocation.base));
    say(record, "base %lu", allocation.base);
    say(record, "allocated %lu", allocation.size);
    say(record, "pooled %d", allocation.pool != 0);
    say(record, "has_context %d", allocation.context != 0);
    say(record, "in_drivers_range %d", ucxdiag_range_at(buffer->address) != NOT_DRIVERS);
    say_allocating_call(record, allocation);
    if (times_seen(mix((word)problem, say_stack(record, false))) >= MOST_FROM_ONE_PLACE) {
        close(record);
        return note_more();
    }
    records++;
    record_end(record);
}

/* The kernel reads the word, or adds 0 to it, and says so if it cannot. */
static bool cpu_can(enum use use, word address)
{
    static uint32_t unused;
    word aligned = address & ~(word)3;
    long result = use == WRITES
                      ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, aligned,
                                FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ab))
                      : syscall(SYS_futex, aligned, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0);

    return result >= 0 || errno != EFAULT;
}

static void check_host_memory(const struct buffer *buffer)
{
    word first = buffer->address, last = first + buffer->size - 1;

    if (!cpu_can(buffer->use, first)) {
        if (buffer->use == WRITES && cpu_can(READS, first)) {
            report("read-only", buffer, NULL);
        } else {
            report("unmapped", buffer, NULL);
        }
    } else if (last < first || (last / PAGE != first / PAGE && !cpu_can(buffer->use, last))) {
        report("overrun", buffer, NULL);
    }
}

static void check_gpu_memory(const struct buffer *buffer, bool is_new)
{
    static __thread bool told_of_context;

    if (!COUNT(on_gpu)) {
        /* A UCX that cannot see GPU memory will not live to tell of it. */
        report("first-on-gpu", buffer, NULL);
        if (options.time_detection) {
            time_detection();
        }
    }
    if (is_new) {
        struct allocation whole = driver_allocation(buffer->address);
        word end = buffer->address + buffer->size;
        /* A buffer may run on from one mapping of virtual memory into the next. */
        if (whole.size && end > whole.base + whole.size &&
            (whole.context || whole.pool || driver_type(end - 1) == HOST)) {
            report("overrun", buffer, NULL);
        }
    }
    if (buffer->use != REGISTERS && !told_of_context && !driver_has_current_context()) {
        told_of_context = true;
        report("no-context", buffer, NULL);
    }
}

/* Whether memory that was the host's can have become the driver's since. */
static bool may_be_drivers(word address)
{
    enum following state = ucxdiag_ranges_state();

    return state == FOLLOWING ? ucxdiag_range_at(address) != NOT_DRIVERS : loaded_driver() != NULL;
}

void check_buffer(struct buffer *buffer)
{
    word first = buffer->address / PAGE, last = (buffer->address + buffer->size - 1) / PAGE;
    struct buffer *slot = &recent[mix(first, last << 2 | buffer->use) % RECENT], before = *slot;
    bool same_pages = before.size && before.use == buffer->use && before.address / PAGE == first &&
                      (before.address + before.size - 1) / PAGE == last;
    bool was_host = same_pages && before.type == HOST;

    if (!COUNT(buffers)) {
        prepare_unwinder();
        record_end(record_begin("first"));
    }
    if (!same_pages) {
        ucxdiag_ranges_follow();
    }
    buffer->type =
        was_host && !may_be_drivers(buffer->address) ? HOST : driver_type(buffer->address);
    *slot = *buffer;
    if (buffer->type != HOST) {
        check_gpu_memory(buffer, before.address != buffer->address || before.size != buffer->size);
    } else if (!was_host || buffer->size >= LARGE) {
        /* Another process may be the one to copy a large buffer, so its crash would name none. */
        check_host_memory(buffer);
    }
    if (!same_pages) {
        follow_allocations();
    }
}

bool watch_lookup(const struct lookup *lookup)
{
    struct call_site site = lookup->site;
    word address = lookup->address, size = lookup->size;
    int entry = lookup->entry;
    static unsigned cures;
    struct buffer buffer = {.call = "UCX", .address = address, .size = size};
    bool taken_for_gpu = entry == CUDA || entry == CUDA_MANAGED;
    int saved = errno;

    if (!options.folder || !size) {
        return false;
    }
    if (passing && passing->address == address) {
        buffer = *passing;
    } else if (site.in_libucp && !passing && !any_call_seen) {
        check_buffer(&buffer); /* The program reaches UCX through dlsym. */
    } else if (entry == NO_ENTRY || taken_for_gpu) {
        buffer.type = may_be_drivers(address) || taken_for_gpu ? driver_type(address) : HOST;
    }
    bool missed = entry == NO_ENTRY && buffer.type != HOST;
    bool stale = taken_for_gpu && buffer.type == HOST && !driver_allocation(address).size;
    /* Transports also look up their own memory, and what they have mapped of a peer's. */
    if (site.in_libucp && missed) {
        report("missed", &buffer, lookup);
    } else if (site.in_libucp && stale && cpu_can(READS, address)) {
        report("stale", &buffer, NULL);
    }
    for (unsigned i = 0; entry != NO_ENTRY && i < CURED && i < cures; i++) {
        cured[i] = cured[i] == address ? 0 : cured[i]; /* A hook has seen a new allocation there. */
    }
    if (missed && options.cure && cured[(cures - 1) % CURED] != address) {
        cured[cures++ % CURED] = address;
    }
    errno = saved;
    return options.cure && (missed || stale);
}

/* UCX caches what the driver tells it. That would hide the next buffer that it misses at the same
 * address or in the same allocation, and would outlive the memory. */
EXPORTED void ucs_memtype_cache_update(word a, word b, word c, word d, word e, word f)
{
    struct copy *libucs = call_site(__builtin_return_address(0), LIBUCS).copy;
    void (*real)(word, word, word, word, word, word) =
        libucs ? real_function(libucs, CACHE_UPDATE, "ucs_memtype_cache_update") : NULL;
    bool old = libucs && has_private_caches(libucs);
    word address = old ? b : a, size = old ? c : b;

    for (unsigned i = 0; i < CURED; i++) {
        if (cured[i] && cured[i] - address < size) {
            return;
        }
    }
    if (real) {
        real(a, b, c, d, e, f);
    }
}

void say_fault_address(int record, word address)
{
    const struct buffer *holder =
        passing && address - passing->address < passing->size ? passing : NULL;

    for (unsigned i = 0; i < RECENT && !holder; i++) {
        holder = address - recent[i].address < recent[i].size ? &recent[i] : NULL;
    }
    if (holder) {
        say_buffer(record, holder);
    }
    say(record, "fault_memory %d", driver_type(address));
    say(record, "fault_readable %d", cpu_can(READS, address));
}
