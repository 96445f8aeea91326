"""When a cell has been run often enough, what its runs add up to, and when it need not be run."""

from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.model.cell import EXPLORATORY_PURPOSES, Cell, CellSpec

#: Pairs that run side by side can cause these in each other.
CROWDING = ("hang", "out-of-memory")
_MOST_RUNS = 3


class Attempt(NamedTuple):
    cell: Cell
    #: Whether no other pair ran on its hosts meanwhile.
    quiet: bool


def settled(attempts: list[Attempt]) -> bool:
    failures = [one for one in attempts if one.cell.failed]
    last = attempts[-1]
    if not failures or last.cell.verdict == "skipped":
        return True
    if len(failures) < len(attempts):
        return len(attempts) >= _MOST_RUNS and last.quiet
    if last.cell.isolated and (last.cell.shows_its_cause or last.cell.failures > 1):
        return True
    return len(attempts) > 1 and last.cell.isolated and last.quiet


def combined(attempts: list[Attempt]) -> Cell:
    """Any failure stands, but for one that crowding explains; that is still counted."""
    failures = [one for one in attempts if one.cell.failed]
    standing = [one for one in failures if one.quiet or one.cell.verdict not in CROWDING]
    passes = [one for one in attempts if one.cell.verdict == "pass"]
    chosen = (standing or passes or failures or attempts)[-1].cell
    cell = replace(
        chosen,
        runs=sum(one.cell.runs for one in attempts),
        failures=sum(one.cell.failures for one in attempts),
    )
    if failures and not cell.failed:
        cell.reason = f"passes by itself; beside other cells, {failures[0].cell.reason}"
    return cell


class DeadEnds:
    def __init__(self) -> None:
        self._reasons: dict[tuple[str, str, str], str] = {}
        #: By transport.
        self._under_site: dict[str, str] = {}

    def add(self, spec: CellSpec, reason: str) -> None:
        self._reasons[spec.transport, spec.order, spec.column] = reason
        if spec.site:
            self._under_site[spec.transport] = reason

    def reason_for(self, spec: CellSpec) -> str | None:
        reason = self._reasons.get((spec.transport, spec.order, spec.column))
        if reason or spec.purpose not in EXPLORATORY_PURPOSES:
            return reason
        # Without MPI the run has no answer, and should say so soon.
        return self._under_site.get(spec.transport) or self._under_site.get("mpi")
