/* Keeps the buffers that are in flight, and decides when to observe the GPU's work for them. */
#include <stdlib.h>

#include "races.h"

/* The buffers in flight are searched at each launch and each wait. Host buffers are given little
 * room, since that must not slow down a program with many small messages. */
enum { MAX_IN_FLIGHT = 4096, MAX_IN_FLIGHT_FOR_HOST = 128 };
enum { MAX_BUFFERS_PER_CALL = 2, MAX_OBSERVED_BUFFERS = 64 };

static struct watched in_flight[MAX_IN_FLIGHT];
static unsigned in_flight_count;

static void check_changes_in_flight(void);

bool may_race(ucs_memory_type_t type, bool is_blocking)
{
    return options.check_races && (type != UCS_MEMORY_TYPE_HOST || has_unfinished_work() ||
                                   (!is_blocking && get_latest_number()));
}

bool has_open_requests(void)
{
    return __atomic_load_n(&in_flight_count, __ATOMIC_RELAXED);
}

static struct watched describe_transfer(const struct transfer *transfer, bool may_be_pinned)
{
    const struct layout *layout = &transfer->layout;
    /* In Python every call returns to mpi4py, so the size helps to tell the lines apart. */
    uint64_t place = hash_pair((uintptr_t)transfer->return_address, transfer->is_sent);
    struct watched watched = {.transfer = *transfer,
                              .key = hash_pair(place, 64 - __builtin_clzl(layout->size)),
                              .latest_work = get_latest_number()};

    if (transfer->type != UCS_MEMORY_TYPE_HOST || may_be_pinned) {
        watched.allocation = query_allocation(layout->start);
    }
    return watched;
}

/* Returns a key for the place and the unfinished work that is near its buffer. So a rare pass that
 * lacks a wait is new, however often the place has been checked. */
static uint64_t identify_situation(const struct watched *watched)
{
    enum { RECENT_WORK = 32 };
    uint64_t latest = get_latest_number(), kinds = 0;

    for (uint64_t age = 0; age < RECENT_WORK && age < latest; age++) {
        const struct work *work = find_work(latest - age);
        if (work && is_near(work, watched)) {
            kinds |= 1UL << work->key % 64;
        }
    }
    return hash_pair(watched->key, kinds);
}

void check_new_transfers(const struct transfer *transfers, unsigned count)
{
    struct watched watched[MAX_BUFFERS_PER_CALL];
    const struct layout *layouts[MAX_BUFFERS_PER_CALL];
    unsigned reachable_count = 0;
    bool is_sampled = false;

    if (!count || !(may_race(transfers[0].type, true) || may_race(transfers[count - 1].type, true))) {
        return;
    }
    lock_races();
    bool has_work = has_unfinished_work();
    for (unsigned i = 0; i < count; i++) {
        const struct layout *layout = &transfers[i].layout;
        if (transfers[i].type != UCS_MEMORY_TYPE_HOST && !has_seen_gpu_call) {
            report_unchecked_call(GAP_CALLS_UNSEEN, transfers[i].call);
        }
        /* No unfinished work can reach pageable memory, since a copy of that waits. */
        watched[reachable_count] = describe_transfer(&transfers[i], has_work);
        if (watched[reachable_count].allocation.size) {
            INCREMENT(race_checks);
            note_use(layout->start, layout->end - layout->start, 0);
            remember_buffer(layout, watched[reachable_count].allocation.id);
            is_sampled |= has_work && is_due(identify_situation(&watched[reachable_count]));
            layouts[reachable_count++] = layout;
        }
    }
    if (has_work && reachable_count) {
        /* Held work must run before the transfer does, or the check itself would spoil the data. */
        is_sampled |= is_anything_held();
        if (is_sampled) {
            observe(layouts, reachable_count);
        }
        for (unsigned i = 0; i < reachable_count; i++) {
            judge_at_start(&watched[i], is_sampled);
        }
        if (is_sampled) {
            check_changes_in_flight();
        }
    }
    unlock_races();
}

static void remove_at(unsigned index)
{
    free_layout(&in_flight[index].transfer.layout);
    free(in_flight[index].suspect);
    in_flight[index] = in_flight[in_flight_count - 1];
    __atomic_fetch_sub(&in_flight_count, 1, __ATOMIC_RELAXED);
}

void start_request(const struct transfer *transfer, request_id request,
                   request_status_function *get_status)
{
    bool is_host = transfer->type == UCS_MEMORY_TYPE_HOST;

    if (!may_race(transfer->type, false) || (is_host && LOAD(in_flight_count) >= MAX_IN_FLIGHT_FOR_HOST)) {
        return;
    }
    lock_races();
    if (in_flight_count == MAX_IN_FLIGHT) {
        report_unchecked_call(GAP_TOO_MANY_REQUESTS, transfer->call);
    } else {
        struct watched watched = describe_transfer(transfer, false);
        watched.transfer.layout = (struct layout){0};
        add_repeats(&watched.transfer.layout, &transfer->layout, 0, 1, 0);
        watched.is_in_flight = true;
        watched.request = request;
        watched.get_status = get_status;
        if (is_due(watched.key)) {
            long start = read_clock_ns();
            watched.stack = save_stack();
            watched.allocation = query_allocation(transfer->layout.start);
            spend(read_clock_ns() - start);
        }
        in_flight[in_flight_count] = watched;
        __atomic_fetch_add(&in_flight_count, 1, __ATOMIC_RELAXED);
    }
    unlock_races();
}

/* UCP may complete a request in any call that makes progress, and tell only a callback. */
static void drop_completed_ucp_requests(void)
{
    for (unsigned i = in_flight_count; i--;) {
        const struct watched *watched = &in_flight[i];
        if (watched->get_status && watched->get_status((void *)watched->request) != UCS_INPROGRESS) {
            judge_suspect(watched);
            remove_at(i);
        }
    }
}

void abandon_request(request_id request)
{
    if (!has_open_requests()) {
        return;
    }
    lock_races();
    for (unsigned i = in_flight_count; i--;) {
        if (in_flight[i].request == request) {
            judge_suspect(&in_flight[i]);
            remove_at(i);
        }
    }
    unlock_races();
}

void abandon_all_requests(bool of_ucp)
{
    lock_races();
    for (unsigned i = in_flight_count; i--;) {
        if ((in_flight[i].get_status != NULL) == of_ucp) {
            remove_at(i);
        }
    }
    unlock_races();
}

void ignore_arriving_data(struct changes *changes)
{
    for (unsigned i = 0; changes && i < in_flight_count; i++) {
        if (in_flight[i].transfer.is_received && !in_flight[i].is_complete) {
            ignore_changes(changes, &in_flight[i].transfer.layout);
        }
    }
}

/* Judges the buffers in flight by the observation that has just been made, and ends it. */
static void check_changes_in_flight(void)
{
    drop_completed_ucp_requests();
    for (unsigned i = 0; i < in_flight_count; i++) {
        judge_changes_in_flight(&in_flight[i]);
    }
    end_observation();
}

/* Observes the unfinished work, if any buffer in flight can only be changed by that. */
static void observe_for_buffers_in_flight(void)
{
    const struct layout *layouts[MAX_OBSERVED_BUFFERS];
    unsigned count = 0;

    for (unsigned i = 0; i < in_flight_count && count < MAX_OBSERVED_BUFFERS; i++) {
        const struct watched *watched = &in_flight[i];
        if (watched->allocation.size && watched->latest_work < get_latest_number() &&
            (!watched->transfer.is_received || watched->is_complete)) {
            layouts[count++] = &watched->transfer.layout;
        }
    }
    if (count) {
        observe(layouts, count);
        check_changes_in_flight();
    }
}

void complete_requests(const request_id *requests, size_t count)
{
    bool has_gpu_buffer = false;

    lock_races();
    for (size_t i = 0; i < count; i++) {
        for (unsigned j = 0; j < in_flight_count; j++) {
            if (in_flight[j].request == requests[i]) {
                in_flight[j].is_complete = true;
                has_gpu_buffer |= in_flight[j].allocation.size != 0;
            }
        }
    }
    if (has_gpu_buffer && is_anything_held()) {
        observe_for_buffers_in_flight();
    }
    for (unsigned i = in_flight_count; i--;) {
        if (in_flight[i].is_complete) {
            judge_suspect(&in_flight[i]);
            remove_at(i);
        }
    }
    unlock_races();
}

bool is_near_buffer_in_flight(const struct work *work)
{
    for (unsigned i = 0; i < in_flight_count; i++) {
        if (is_near(work, &in_flight[i])) {
            return true;
        }
    }
    return false;
}

void check_submitted_work(const struct work *work, bool has_ended)
{
    bool is_near_send = false, is_near_receive = false;

    drop_completed_ucp_requests();
    for (unsigned i = 0; i < in_flight_count; i++) {
        struct watched *watched = &in_flight[i];
        if (watched->latest_work < work->number) {
            judge_submitted_work(watched, work, has_ended);
            if (work->was_held && is_near(work, watched)) {
                *(watched->transfer.is_received ? &is_near_receive : &is_near_send) = true;
            }
        }
    }
    /* A receive's buffer can be compared only once its data has arrived. For a send, there is no
     * need to wait until then, when the hold may have expired. */
    if (is_near_send && !is_near_receive) {
        observe_for_buffers_in_flight();
    }
}

void check_sends_before_release(void)
{
    drop_completed_ucp_requests();
    observe_for_buffers_in_flight();
}

void check_freed_memory(struct work *work)
{
    drop_completed_ucp_requests();
    for (unsigned i = in_flight_count; i--;) {
        if (overlaps(&in_flight[i].transfer.layout, work->target) &&
            !is_called_by_communication_library()) {
            work->stack = save_stack();
            if (is_worth_reporting(&in_flight[i], work)) {
                report_race(&in_flight[i], work, FREES, BY_FINISHED_CALL);
            }
            remove_at(i);
        }
    }
}
