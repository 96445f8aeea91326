"""Where each rank was when a run's time ran out."""

from ucxdiag.model.watch import RankStack
from ucxdiag.watch.evidence import describe_by_rank, describe_locations
from ucxdiag.watch.frames import find_api_call, find_user_locations, format_stack
from ucxdiag.watch.recording import Event, Recording


def find_stuck_ranks(recording: Recording) -> list[Event]:
    """Return one "stuck" record for each rank that was still running at the deadline.

    A rank's wrapper scripts write one too. The process that uses UCX stands for the rank or, if
    there is none, the process that started last.
    """
    events = sorted(
        recording.find("stuck"), key=lambda event: (event.process.uses_ucx, event.process.started)
    )
    last_by_rank = {event.process.rank: event for event in events}
    return [last_by_rank[rank] for rank in sorted(last_by_rank)]


def find_rank_stacks(recording: Recording) -> list[RankStack]:
    """Return the stack of each rank that was still running at the deadline."""
    return [
        RankStack(
            rank=process.rank,
            host=process.host,
            call=find_api_call(record.frames),
            at=find_user_locations(record.frames),
            stack=format_stack(record.frames),
        )
        for process, record in find_stuck_ranks(recording)
    ]


def describe_rank_stacks(stacks: list[RankStack]) -> list[str]:
    """Return lines of evidence that say in which call, and on which line, the ranks were."""
    return describe_by_rank((stack.rank, _describe_stack(stack)) for stack in stacks)


def _describe_stack(stack: RankStack) -> str:
    call = f"in {stack.call}" if stack.call else "outside MPI"
    return f"stopped {call} {describe_locations(stack.at)}"
