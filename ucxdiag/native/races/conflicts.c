/* Decides whether a piece of GPU work races with a transfer, and on what evidence. */
#include <stdlib.h>

#include "races.h"

/* How closely a piece of work is tied to a buffer, from the least to the most. */
enum closeness { APART, UNKNOWN_REACH, SAME_ALLOCATION, POINTS_INTO, WRITES_INTO };

static enum closeness find_closeness(const struct work *work, const struct layout *layout,
                                     struct allocation allocation)
{
    enum closeness closeness = UNKNOWN_REACH;

    if (work->kind != WORK_KERNEL && work->kind != WORK_OPAQUE) {
        return overlaps(layout, work->target) ? WRITES_INTO : APART;
    }
    for (unsigned i = 0; i < work->pointer_count; i++) {
        if (layout->start <= work->pointers[i] && work->pointers[i] < layout->end) {
            return POINTS_INTO;
        }
        if (work->pointers[i] - allocation.base < allocation.size) {
            closeness = SAME_ALLOCATION;
        }
    }
    return closeness;
}

bool is_near(const struct work *work, const struct watched *watched)
{
    const struct layout *layout = &watched->transfer.layout;

    return find_closeness(work, layout, watched->allocation) >= SAME_ALLOCATION ||
           (watched->transfer.is_received && overlaps(layout, work->source));
}

static bool may_signal_host(const struct work *work, const struct layout *buffer)
{
    for (unsigned i = 0; i < work->pointer_count; i++) {
        uintptr_t pointer = work->pointers[i];
        if (!overlaps(buffer, make_span(pointer, 1)) &&
            (is_pinned(pointer) || query_memory_type(pointer) == UCS_MEMORY_TYPE_CUDA_MANAGED)) {
            return true;
        }
    }
    return work->kind == WORK_SIGNAL;
}

/* A program may keep the host and a stream in step with flags or host functions. The order of its
 * calls to CUDA then proves nothing. */
static bool may_be_ordered_by_signals(const struct work *work, const struct layout *buffer)
{
    FOR_EACH_UNFINISHED(other) {
        if (other->stream == work->stream && may_signal_host(other, buffer)) {
            return true;
        }
    }
    return false;
}

/* Returns the likeliest cause of `shared_changes`. */
static struct work *find_closest_shared_work(const struct watched *watched)
{
    struct work *closest = NULL;
    enum closeness best = UNKNOWN_REACH;

    FOR_EACH_UNFINISHED(work) {
        enum closeness closeness =
            find_closeness(work, &watched->transfer.layout, watched->allocation);
        if (work->shares_changes && closeness >= best) {
            best = closeness;
            closest = work;
        }
    }
    return closest;
}

/* Other threads and other ranks write to memory too. So a kernel with no pointer to the allocation
 * is blamed only for a change that came while the buffer was MPI's. */
static bool may_have_written(const struct work *work, const struct watched *watched)
{
    enum closeness closeness = find_closeness(work, &watched->transfer.layout, watched->allocation);

    if (closeness == UNKNOWN_REACH) {
        return work->is_newly_compared ||
               (work->kind == WORK_OPAQUE && watched->transfer.type == UCS_MEMORY_TYPE_CUDA);
    }
    return closeness != APART;
}

/* Returns the unfinished work after `after` that was last seen to change the buffer, or NULL. */
static struct work *find_writer(const struct watched *watched, uint64_t after)
{
    const struct layout *layout = &watched->transfer.layout;
    struct work *writer = NULL;

    FOR_EACH_UNFINISHED(work) {
        if (work->number > after && work->changes && may_have_written(work, watched) &&
            has_changed(work->changes, layout)) {
            writer = work;
        }
    }
    if (!writer && has_changed(shared_changes, layout)) {
        writer = find_closest_shared_work(watched);
    }
    return writer && writer->number > after ? writer : NULL;
}

static void report_by_ordering(const struct watched *watched, const struct work *work,
                               enum access access)
{
    if (is_worth_reporting(watched, work) &&
        !may_be_ordered_by_signals(work, &watched->transfer.layout)) {
        report_race(watched, work, access, BY_ORDERING);
    }
}

/* Returns why a kernel might have changed the buffer without our seeing it. */
static enum gap_reason find_gap(const struct watched *watched, const struct work *work)
{
    const struct layout *layout = &watched->transfer.layout;

    if (work->state == WORK_ENDLESS) {
        return GAP_STILL_RUNNING;
    }
    if (work->kind == WORK_KERNEL && !*work->name &&
        (work->state != WORK_COMPARED || watched->transfer.is_received)) {
        return GAP_OLD_DRIVER;
    }
    if (work->state == WORK_COMPARED || !is_pointed_to(work, layout) ||
        may_be_ordered_by_signals(work, layout)) {
        return GAP_NONE;
    }
    return capture_count ? GAP_CAPTURING : GAP_FINISHED_UNSEEN;
}

/* Notes whether the kernels that were unfinished here were compared, and asks for those that were
 * not to be held the next time. */
static void judge_coverage(const struct watched *watched)
{
    enum { MAX_RETRIES = 4 };

    FOR_EACH_UNFINISHED(work) {
        if (work->kind != WORK_KERNEL && work->kind != WORK_OPAQUE) {
            continue;
        }
        if (work->state == WORK_RAN_UNSEEN &&
            (work->kind == WORK_OPAQUE || is_near(work, watched)) &&
            count_occurrence(hash_pair(watched->key, work->key)) < MAX_RETRIES) {
            make_due(work->key);
        }
        enum gap_reason reason = find_gap(watched, work);
        if (reason || (work->state == WORK_COMPARED && is_near(work, watched))) {
            report_coverage(watched, work, reason);
        }
    }
}

/* Returns the latest unfinished work that the order of the calls shows to race, or NULL. */
static const struct work *find_conflict(const struct watched *watched, bool is_sampled,
                                        enum access *access)
{
    const struct transfer *transfer = &watched->transfer;
    const struct work *found = NULL;

    FOR_EACH_UNFINISHED(work) {
        if (overlaps(&transfer->layout, work->target)) {
            found = work;
            *access = WRITES;
        } else if (transfer->is_received && overlaps(&transfer->layout, work->source)) {
            found = work;
            *access = READS;
        } else if (is_sampled && transfer->is_received && is_pointed_to(work, &transfer->layout) &&
                   is_only_target(work, transfer)) {
            found = work;
            *access = IS_GIVEN;
        }
    }
    return found;
}

void judge_at_start(const struct watched *watched, bool is_sampled)
{
    const struct work *work = find_writer(watched, 0);
    enum access access;

    if (work && !work->is_newly_compared &&
        may_be_ordered_by_signals(work, &watched->transfer.layout)) {
        /* It ran during an earlier call, and may have told the host so since. */
        report_coverage(watched, work, GAP_MAYBE_SIGNALLED);
    } else if (work) {
        if (is_worth_reporting(watched, work)) {
            report_race(watched, work, WRITES, BY_CHANGED_BYTES);
        }
    } else if ((work = find_conflict(watched, is_sampled, &access))) {
        report_by_ordering(watched, work, access);
    } else if (is_sampled) {
        judge_coverage(watched);
    }
}

void judge_submitted_work(struct watched *watched, const struct work *work, bool has_ended)
{
    const struct transfer *transfer = &watched->transfer;
    bool is_write = overlaps(&transfer->layout, work->target);

    if (is_write && has_ended) {
        if (is_worth_reporting(watched, work)) {
            report_race(watched, work, WRITES, BY_FINISHED_CALL);
        }
    } else if (is_write) {
        report_by_ordering(watched, work, WRITES);
    } else if (transfer->is_received && overlaps(&transfer->layout, work->source)) {
        report_by_ordering(watched, work, READS);
    } else if (transfer->is_received && work->kind == WORK_KERNEL && !*work->name) {
        report_coverage(watched, work, GAP_OLD_DRIVER);
    } else if (transfer->is_received && work->stack && !watched->suspect &&
               is_pointed_to(work, &transfer->layout) &&
               !may_be_ordered_by_signals(work, &transfer->layout) &&
               (watched->suspect = malloc(sizeof *work))) {
        /* By completion, more is known of what else the pointer may be for. */
        *watched->suspect = *work;
    }
}

void judge_changes_in_flight(struct watched *watched)
{
    const struct work *writer = find_writer(watched, watched->latest_work);

    if (writer && writer->is_newly_compared &&
        !may_be_ordered_by_signals(writer, &watched->transfer.layout)) {
        if (is_worth_reporting(watched, writer)) {
            report_race(watched, writer, WRITES, BY_CHANGED_BYTES);
        }
        free(watched->suspect);
        watched->suspect = NULL;
    }
}

void judge_suspect(const struct watched *watched)
{
    const struct work *suspect = watched->suspect;

    if (suspect && is_only_target(suspect, &watched->transfer) &&
        is_worth_reporting(watched, suspect)) {
        report_race(watched, suspect, IS_GIVEN, BY_ORDERING);
    }
}
