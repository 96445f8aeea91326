/* Writes the records of races, and of what could not be checked. */
#include "races.h"

enum { MAX_RECORDS = 5000, MAX_PLACES = 4096 };

static const char *const access_names[] = {
    [WRITES] = "writes", [READS] = "reads", [IS_GIVEN] = "is-given", [FREES] = "frees"};
static const char *const evidence_names[] = {[BY_ORDERING] = "ordering",
                                             [BY_CHANGED_BYTES] = "changed-bytes",
                                             [BY_FINISHED_CALL] = "finished-call"};
static const char *const work_names[] = {
    [WORK_KERNEL] = "kernel", [WORK_COPY] = "copy",     [WORK_FILL] = "fill",
    [WORK_OPAQUE] = "graph",  [WORK_SIGNAL] = "signal", [WORK_FREE] = "free"};
static const char *const gap_names[] = {
    [GAP_CALLS_UNSEEN] = "calls-unseen",
    [GAP_MPI_UNSEEN] = "mpi-unseen",
    [GAP_OLD_DRIVER] = "old-driver",
    [GAP_STILL_RUNNING] = "still-running",
    [GAP_FINISHED_UNSEEN] = "finished-unseen",
    [GAP_MAYBE_SIGNALLED] = "maybe-signalled",
    [GAP_CAPTURING] = "capturing",
    [GAP_DATATYPE] = "datatype",
    [GAP_TOO_MANY_REQUESTS] = "too-many-requests",
};

/* A free is checked before it has a number. */
static bool is_queued_first(const struct watched *watched, const struct work *work)
{
    return work->number && work->number <= watched->latest_work;
}

static bool has_room(void)
{
    static unsigned record_count;

    return record_count < MAX_RECORDS && ++record_count;
}

static void add_transfer(int record, const struct watched *watched, const struct stack *stack)
{
    const struct transfer *transfer = &watched->transfer;

    record_add(record, "call %s", transfer->call);
    record_add(record, "use %d", transfer->is_sent ? USE_READ : USE_WRITE);
    record_add(record, "address %lu", transfer->layout.start);
    record_add(record, "size %zu", transfer->layout.size);
    record_add(record, "memory %d", transfer->type);
    if (stack) {
        record_add_saved_stack(record, stack);
    } else {
        record_add_frame(record, "frame", transfer->return_address);
    }
}

static void add_work_of(int record, const struct watched *watched, const struct work *work)
{
    record_add(record, "work_type %s", work_names[work->kind]);
    record_add(record, "work %s", work->name);
    record_add(record, "queued_first %d", is_queued_first(watched, work));
    record_add(record, "stream %u", work->stream_label);
    if (work->stack) {
        record_add(record, "section work");
        record_add_saved_stack(record, work->stack);
    }
}

bool is_worth_reporting(const struct watched *watched, const struct work *work)
{
    uint64_t pair = hash_pair(hash_pair(watched->key, work->key), (uintptr_t)work->stack);

    /* Only what is sampled has its line, so a race is reported better the next time. */
    if (count_occurrence(pair + 1) < 2) {
        if (!work->stack) {
            make_due(work->key);
        }
        if (watched->is_in_flight && !watched->stack) {
            make_due(watched->key);
        }
    }
    return is_often_then_rarely(pair);
}

void report_race(const struct watched *watched, const struct work *work, enum access access,
                 enum evidence evidence)
{
    const struct stack *stack = watched->is_in_flight ? watched->stack : save_stack();
    uint64_t key = hash_pair(hash_pair(watched->key, (uintptr_t)stack),
                             hash_pair(work->key, (uintptr_t)work->stack));

    if (evidence == BY_CHANGED_BYTES) {
        report_coverage(watched, work, GAP_NONE);
    }
    key = hash_pair(key, access << 8 | evidence << 1 | is_queued_first(watched, work));
    if (!has_room()) {
        return;
    }
    bool is_new = !count_occurrence(key);
    int record = record_begin(is_new ? "race" : "race-again");
    record_add(record, "key %lu", key >> 1);
    if (is_new) {
        record_add(record, "access %s", access_names[access]);
        record_add(record, "evidence %s", evidence_names[evidence]);
        add_transfer(record, watched, stack);
        add_work_of(record, watched, work);
    }
    record_end(record);
}

void report_coverage(const struct watched *watched, const struct work *work, enum gap_reason reason)
{
    static void *place_tree;
    static unsigned place_count;
    uint64_t key = hash_pair(watched->key, work->key);
    struct place {
        uint64_t key;
        bool is_checked;
    } *place = find_by_key(&place_tree, key);
    bool is_new = !place;

    if (is_new && place_count < MAX_PLACES) {
        place = add_by_key(&place_tree, key, sizeof *place);
        place_count++;
    }
    if (!place || place->is_checked || (reason && !is_new)) {
        return;
    }
    place->is_checked = !reason;
    if (reason || !is_new) {
        int record = record_begin(reason ? "unchecked" : "checked-later");
        record_add(record, "key %lu", key >> 1);
        if (reason) {
            record_add(record, "gap_reason %s", gap_names[reason]);
            add_transfer(record, watched, watched->is_in_flight ? watched->stack : save_stack());
            add_work_of(record, watched, work);
        }
        record_end(record);
    }
}

void report_unchecked_call(enum gap_reason reason, const char *call)
{
    static unsigned reported_reasons;

    if (!(__atomic_fetch_or(&reported_reasons, 1u << reason, __ATOMIC_RELAXED) >> reason & 1)) {
        int record = record_begin("unchecked");
        record_add(record, "gap_reason %s", gap_names[reason]);
        record_add(record, "call %s", call);
        if (is_ucx_started()) {
            record_add_stack(record, false);
        }
        record_end(record);
    }
}
