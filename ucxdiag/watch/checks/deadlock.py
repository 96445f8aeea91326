"""The check for ranks that all wait in a send, with no receive posted."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.text import format_count
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.frames import find_api_call
from ucxdiag.watch.records import Record
from ucxdiag.watch.timeouts import describe_rank_stacks, find_rank_stacks, find_stuck_ranks

_BLOCKING_SENDS = {"MPI_Send", "MPI_Ssend"}
#: A rank that tests its requests, or is in any other call, may yet go on to receive.
_BLOCKING_CALLS = {*_BLOCKING_SENDS, "MPI_Wait", "MPI_Waitall"}
#: A size has from 0 to 64 bits.
_SIZE_CLASSES = 65


def check_deadlock(run: CheckedRun) -> Iterator[Fault]:
    """Report a run in which each rank waits after a send, and there are too few receives."""
    recording = run.recording
    waiting = [record for _, record in find_stuck_ranks(recording)]
    calls = {find_api_call(record.frames) for record in waiting}
    if recording.has_gaps or len(waiting) != len(recording.watched_ranks):
        return
    if not waiting or not calls <= _BLOCKING_CALLS:
        return
    smallest_send = min(record.sending for record in waiting)
    if not smallest_send:
        return
    # An earlier receive with room to spare looks like a match for a large send. Counting smaller
    # messages too gets past that, but is good evidence only if the ranks can wait for nothing else.
    largest_class = smallest_send.bit_length()
    classes = range(0 if calls <= _BLOCKING_SENDS else largest_class, largest_class + 1)
    unreceived = max(_count_unreceived(waiting, smallest_class) for smallest_class in classes)
    if unreceived >= len(waiting):
        evidence = [
            *describe_rank_stacks(find_rank_stacks(recording)),
            f"No rank has posted a receive for {format_count(unreceived, 'message')}.",
        ]
        yield Fault(finding("send-deadlock", evidence=evidence, confidence="high"))


def _count_unreceived(records: list[Record], smallest_class: int) -> int:
    """Return how many more sends than receives there were, in a class of size and those above it.

    A smaller receive cannot take such a message, so at least that many have no receive.
    """
    classes = range(smallest_class, _SIZE_CLASSES)
    return sum(
        record.sends.get(size_class, 0) - record.receives.get(size_class, 0)
        for record in records
        for size_class in classes
    )
