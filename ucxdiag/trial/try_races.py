"""The one run in which `try` looks for races.

The race check makes GPU work finish before a transfer starts, which hides the very failure that it
explains. So it is off in every run that is counted.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ucxdiag.model.finding import Finding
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
    """What that run found. It is empty where there was no need for one."""

    races: Sequence[Race] = ()
    findings: Sequence[Finding] = ()
    #: The transfers that could not be checked.
    gap: Finding | None = None

    def may_explain(self, failed_run: Run) -> bool:
        """Whether a race is proved, or else a likely one fits a failure that is a wrong result."""
        is_wrong_result = failed_run.exited_with_error or failed_run.matched_line is not None
        return any(race.proved or is_wrong_result for race in self.races)

    def list_caveats(self) -> list[Finding]:
        """Return what the reader of a recommendation should know: it may only shift the timing."""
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
    return RaceCheck(
        races=[race for fault in faults for race in fault.races],
        findings=[fault.finding for fault in faults],
        gap=report_unchecked_transfers(run.recording),
    )
