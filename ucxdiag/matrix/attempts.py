"""When a cell has been run often enough, what its runs add up to, and when it need not be run."""

from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.model.cell import EXPLORATORY_PURPOSES, Bandwidth, Cell, CellSpec

#: Pairs that run side by side on a host can cause these verdicts in each other.
CONTENTION_VERDICTS = ("hang", "out-of-memory")
_RUNS_IF_INTERMITTENT = 3
#: The timings that each side of a comparison gets before a slowdown is believed.
TIMINGS_IF_SLOW = 5


class Attempt(NamedTuple):
    """The result of running a cell once."""

    cell: Cell
    #: Whether no other pair ran on its hosts meanwhile.
    exclusive: bool


def is_settled(attempts: list[Attempt]) -> bool:
    """Whether these attempts are enough for a verdict.

    A failure stands once it has been seen in processes that ran no other cell, and has either
    shown its cause or been repeated with the hosts to itself.
    """
    failures = [attempt for attempt in attempts if attempt.cell.failed]
    last = attempts[-1]
    if not failures or last.cell.verdict == "skipped":
        return True
    if len(failures) < len(attempts):
        return len(attempts) >= _RUNS_IF_INTERMITTENT and last.exclusive
    if last.cell.isolated and (last.cell.shows_its_cause or last.cell.failures > 1):
        return True
    return len(attempts) > 1 and last.cell.isolated and last.exclusive


def combine_attempts(attempts: list[Attempt]) -> Cell:
    """Return one cell for several attempts, with all their runs and failures counted.

    Any failure decides the verdict, except one that contention with other pairs explains.
    """
    cells = [attempt.cell for attempt in attempts]
    failures = [cell for cell in cells if cell.failed]
    passes = [cell for cell in cells if cell.verdict == "pass"]
    unexplained = [
        cell
        for cell, exclusive in attempts
        if cell.failed and (exclusive or cell.verdict not in CONTENTION_VERDICTS)
    ]
    result = replace(
        (unexplained or passes or failures or cells)[-1],
        runs=sum(cell.runs for cell in cells),
        failures=sum(cell.failures for cell in cells),
    )
    if failures and not result.failed:
        result.reason = f"passes by itself; beside other tests, {failures[0].reason}"
    return result


def choose_bandwidth(timings: list[Bandwidth]) -> Bandwidth:
    """Return the fastest of a cell's timings, since other load can only slow one down.

    With many timings the first is left out. The rest were made in turn with another cell's, so
    load that began after the first affects both cells alike.
    """
    counted = timings[1:] if len(timings) >= TIMINGS_IF_SLOW else timings
    return max(counted, key=lambda timing: timing.median)


class FailedStartUps:
    """The start-ups that are known not to work, so that the cells which need them are skipped."""

    def __init__(self) -> None:
        #: Why each start-up failed, keyed by transport, order and column.
        self._reasons: dict[tuple[str, str, str], str] = {}
        #: The same for the site's column, keyed by transport alone.
        self._site_reasons: dict[str, str] = {}

    def add(self, spec: CellSpec, reason: str) -> None:
        """Note that this cell's transport does not start in its order and with its settings."""
        self._reasons[spec.transport, spec.order, spec.column] = reason
        if spec.site:
            self._site_reasons[spec.transport] = reason

    def reason_to_skip(self, spec: CellSpec) -> str | None:
        """Return why a cell is not worth starting, or None if it is."""
        reason = self._reasons.get((spec.transport, spec.order, spec.column))
        if reason or spec.purpose not in EXPLORATORY_PURPOSES:
            return reason
        # If the site's MPI does not start, the run has no answer and should say so soon.
        return self._site_reasons.get(spec.transport) or self._site_reasons.get("mpi")
