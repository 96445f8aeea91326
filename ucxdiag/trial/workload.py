"""Counting the runs of the user's command under each change, and offering it to the search."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import NamedTuple

from ucxdiag.fix.confirmation import count_runs_per_side, repeat_needed
from ucxdiag.fix.guard import GuardComparison
from ucxdiag.fix.search import Score
from ucxdiag.model.settings import CACHE_OFF, Change, Confirmation, Variables
from ucxdiag.model.trial import SettingsTally
from ucxdiag.native import build_ld_preload
from ucxdiag.process.delivery import PRELOAD
from ucxdiag.trial.output import search_log
from ucxdiag.trial.program import Program
from ucxdiag.trial.runs import Run
from ucxdiag.watch.checks.memory_type import died_of_misdetection, find_misdetected_buffers
from ucxdiag.watch.checks.slow_routes import find_slow_traffic

#: With this, Open MPI prints which point-to-point layer it selects.
_SHOW_PML: Variables = {"OMPI_MCA_pml_base_verbose": "10"}
_SELECTED_PML = re.compile(rb"select: component (\w+) selected")


class CountedRuns:
    """Runs a program under changes, and keeps a tally for each change."""

    def __init__(self, program: Program, repeat: int) -> None:
        self.program = program
        #: How many runs every change gets before anything is concluded about it.
        self.repeat = repeat
        self._tallies: dict[Change, SettingsTally] = {}
        self._runs: dict[Change, list[Run]] = defaultdict(list)
        #: The tally of the unchanged command.
        self.baseline = self.get_tally(Change())

    @property
    def tallies(self) -> list[SettingsTally]:
        """The tallies in the order in which their changes were first tried, the baseline first."""
        return list(self._tallies.values())

    @property
    def saw_ucx(self) -> bool:
        """Whether a buffer was seen to reach UCX in any run."""
        return any(run.recording.buffer_count for runs in self._runs.values() for run in runs)

    @property
    def saw_gpu_buffer(self) -> bool:
        """Whether a GPU buffer was seen in any run."""
        return any(run.recording.gpu_buffer_count for runs in self._runs.values() for run in runs)

    def get_tally(self, change: Change) -> SettingsTally:
        """Return the tally of a change, which is empty if the change is new."""
        if change not in self._tallies:
            self._tallies[change] = SettingsTally(change=change, settings=_to_variables(change))
        return self._tallies[change]

    def get_runs(self, change: Change) -> list[Run]:
        """Return the runs that have been counted under a change."""
        return self._runs[change]

    async def try_change(self, change: Change) -> SettingsTally:
        """Run the program under a change until that has had `repeat` runs, and return its tally."""
        tally = self.get_tally(change)
        while tally.runs < self.repeat:
            await self.run_once(change)
        return tally

    async def run_once(self, change: Change, *, record_pml: bool = False) -> Run:
        """Make and count one more run. `record_pml` has Open MPI say whether it uses UCX."""
        tally = self.get_tally(change)
        run = await self.program.run(tally.settings, _SHOW_PML if record_pml else {})
        self._runs[change].append(run)
        tally.count(run.failure)
        tally.overridden = tally.overridden or run.recording.describe_overrides(tally.settings)
        tally.slow_runs += bool(find_slow_traffic(run.recording))
        tally.detection_ns = run.recording.detection_ns or tally.detection_ns
        if record_pml and (selected := search_log(run.log, _SELECTED_PML)):
            tally.pmls.add(selected[1].decode())
        if run.failure and not tally.findings:
            tally.findings, tally.silent = run.find_causes()
        return run


def _to_variables(change: Change) -> Variables:
    """Return the variables that make a change. The guard goes at the front of LD_PRELOAD."""
    if not change.guard:
        return dict(change.variables)
    return {**change.variables, PRELOAD: build_ld_preload("guard", change.variables.get(PRELOAD))}


class CommandWorkload:
    """The user's command as the search's `Workload`, which has a single failure to cure."""

    allows_parallel_runs = False

    def __init__(self, runs: CountedRuns, *, saw_misdetection: bool) -> None:
        self._runs = runs
        self._saw_misdetection = saw_misdetection
        self.runs_per_side = count_runs_per_side(runs.repeat)

    async def score(self, change: Change) -> Score:
        """Return whether a change seems to cure the command, running it first if need be."""
        tally = await self._runs.try_change(change)
        return Score({} if tally.failures else {"the command": None})

    async def rerun(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        """Make one confirmation run, with the change or without, and return whether it passed."""
        run = await self._runs.run_once(change if changed else Change(), record_pml=True)
        return run.failure is None

    def saw_cause_removed(self, change: Change, failures: Collection[Hashable]) -> bool:
        """Whether the command was seen to die of a missed buffer, and to miss none when changed."""
        # A miss can come and go, so the change must be one that is known to prevent it.
        asks_the_driver = bool(change.guard) or change.includes(CACHE_OFF)
        if not (asks_the_driver and self._saw_misdetection):
            return False
        first, *control = self._runs.get_runs(Change())
        # In the first run, ranks on other hosts may not have been watched.
        if first.recording.is_complete or not first.failure:
            control.append(first)
        variables = self._runs.get_tally(change).settings
        return all(run.failure and died_of_misdetection(run.recording) for run in control) and all(
            _passed_without_misdetection(run, variables) for run in self._runs.get_runs(change)
        )

    def record_confirmation(self, change: Change, confirmation: Confirmation) -> None:
        """Keep the result of a change's confirmation runs in its tally."""
        self._runs.get_tally(change).confirmation = confirmation
        if confirmation.verdict == "inconclusive":
            confirmation.repeat_needed = repeat_needed(self._runs.repeat, self._runs.baseline.rate)


def _passed_without_misdetection(run: Run, variables: Variables) -> bool:
    recording = run.recording
    if run.failure or not (recording.is_complete and recording.gpu_buffer_count):
        return False
    return not (find_misdetected_buffers(recording) or recording.describe_overrides(variables))


class CommandGuardTest(NamedTuple):
    """The `GuardTest` of `try`. The command has one failure, which the guard cures or does not."""

    workload: CommandWorkload
    location: str = ""
    needs_confirmation: bool = True

    async def compare_with_fix(self, change: Change) -> GuardComparison:
        """Return no difference, since a single failure cannot be cured in part."""
        return GuardComparison()

    async def guard_adds_cure(self, change: Change) -> bool:
        """Whether the command passes under a change that has the guard."""
        return bool((await self.workload.score(change)).cured)
