"""The one run in which `try` looks for races.

The race check makes GPU work finish before a transfer starts, so a racy program may pass under it.
It is therefore off in the runs whose passes and failures `try` compares.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import names_a_cause
from ucxdiag.model.watch import Race
from ucxdiag.trial.runs import Run
from ucxdiag.trial.workload import CountedRuns
from ucxdiag.watch.checks.interface import CheckedRun
from ucxdiag.watch.checks.races import (
    check_races,
    report_freed_in_flight,
    report_unchecked_transfers,
)
from ucxdiag.watch.watcher import CHECK_RACES, CORRECT_UCX


class RaceCheck(NamedTuple):
    """What the run with the race check found. It is empty if the command sent no GPU memory."""

    races: Sequence[Race] = ()
    findings: Sequence[Finding] = ()
    #: The finding about transfers that could not be checked, if there were any.
    gap: Finding | None = None

    def may_explain(self, failed_run: Run, cause: Finding) -> bool:
        """Whether a race may be why the run failed.

        A proved race always may. One that is only a warning may if the run gave a wrong result for
        which no other cause was found.
        """
        is_wrong_result = failed_run.exited_with_error or failed_run.matched_line is not None
        is_unexplained = cause.id == "missing-stream-sync" or not names_a_cause(cause)
        return any(race.proved or (is_wrong_result and is_unexplained) for race in self.races)

    def list_caveats(self) -> list[Finding]:
        """Return the findings to show beside a recommendation, which may only hide a race."""
        return [*self.findings, *filter(None, [self.gap])]


async def look_for_races(runs: CountedRuns) -> RaceCheck:
    """Run the unchanged command once more with the race check, if it sends any GPU memory."""
    if not runs.saw_gpu_buffer:
        return RaceCheck()
    run = await runs.program.run({}, {**CORRECT_UCX, **CHECK_RACES})
    faults = [
        *filter(None, [report_freed_in_flight(run.recording)]),
        *check_races(CheckedRun(run.recording, failed=False, explained=False)),
    ]
    gap = report_unchecked_transfers(run.recording)
    return RaceCheck(
        races=[race for fault in faults for race in fault.races],
        findings=[fault.finding for fault in faults],
        gap=replace(gap, severity="info", next_step="") if gap else None,
    )
