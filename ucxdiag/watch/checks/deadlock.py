"""The check for ranks that all wait in a send, with no receive posted."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.text import format_size
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.frames import find_api_call
from ucxdiag.watch.timeouts import describe_rank_stacks, find_rank_stacks, find_stuck_ranks


def check_deadlock(run: CheckedRun) -> Iterator[Fault]:
    """Report a run in which each rank waits after a send that no receive so far could take."""
    recording = run.recording
    waiting = [record for _, record in find_stuck_ranks(recording)]
    if not recording.is_complete or len(waiting) != len(recording.watched_ranks):
        return
    if not waiting or not all(find_api_call(record.frames) for record in waiting):
        return
    smallest_send = min(record.sending for record in waiting)
    if smallest_send > max(record.largest_receive for record in waiting):
        size = format_size(smallest_send)
        evidence = [
            *describe_rank_stacks(find_rank_stacks(recording)),
            f"Each is sending {size} or more, and no rank has posted a receive that large.",
        ]
        yield Fault(finding("send-deadlock", evidence=evidence, confidence="high"))
