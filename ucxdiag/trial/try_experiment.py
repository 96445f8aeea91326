"""Run the command as it is, then under other settings, and look for the smallest cure."""

import os
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ucxdiag.fix.candidates import REMEDIES, combine_changes, list_repairs, order_candidates
from ucxdiag.fix.confirmation import repeat_needed, turns_for
from ucxdiag.fix.guard import GuardComparison, GuardResult, not_tried, try_guard
from ucxdiag.fix.search import Score, find_fix
from ucxdiag.inventory.host import take_inventory
from ucxdiag.model.settings import CACHE_OFF, COMBINATIONS, Change, Confirmation, Variables
from ucxdiag.model.stack import Setting
from ucxdiag.model.trial import GuardTrial, SettingsTally, Trial
from ucxdiag.native import preloading
from ucxdiag.process.delivery import PRELOAD, rank_programs
from ucxdiag.trial.output import names_a_cause
from ucxdiag.trial.own_settings import assignments, site_settings
from ucxdiag.trial.program import NotRepeatable, Program
from ucxdiag.trial.readings import Run
from ucxdiag.trial.try_findings import (
    CACHE_SETTINGS,
    LOOKALIKES,
    MISDETECT,
    Observations,
    failing_trial,
    own_fault_trial,
    passing_trial,
    unrepeatable_trial,
)
from ucxdiag.watch.findings import diagnose, died_of_misdetection, rank_stacks
from ucxdiag.watch.memory_type import misdetected
from ucxdiag.watch.recording import CURE

#: More runs as it is, where it passed but failed under other settings: was its pass the accident?
_SECOND_LOOKS = 4
#: Seen for what they are inside the program, these leave nothing to search for.
_OWN_FAULTS = ("bad-buffer", "send-deadlock")


class SettingsExperiment:
    """To the search for a fix, the command is a workload with one failure."""

    allows_parallel_runs = False

    def __init__(
        self, program: Program, varied: Sequence[Variables], repeat: int, *, guard: bool = False
    ) -> None:
        self._program, self._varied = program, list(map(Change, varied))
        #: The guard's library, if the guard is to be tried.
        self._guard_path = preloading("guard", None) if guard else None
        self._repeat, self.runs_per_side = repeat, turns_for(repeat)
        self._baseline = SettingsTally(settings={})
        self._tallies = {Change(): self._baseline}
        #: The run that shows most of how the command fails as it is, and whether it was cured.
        self._telling: tuple[Run, bool] | None = None

    async def run(self) -> Trial:
        try:
            trial = await self._conclude()
        except NotRepeatable as error:
            trial = unrepeatable_trial(self._program.command, self._baseline, str(error))
        if self._telling:
            run, cured = self._telling
            trial.buffers = diagnose(run.recording, failed=bool(run.failure), cured=cured).buffers
            trial.stacks = rank_stacks(run.recording) if run.ending.status is None else []
        if self._guard_path and not trial.guard:
            reason = "no failure was shown to come from UCX's memory type cache"
            trial.guard = self._report_guard(not_tried(reason))
        return trial

    async def _conclude(self) -> Trial:
        command = self._program.command
        if not await self._fails_as_it_is():
            return passing_trial(command, list(self._tallies.values()))
        await self._look_closer()
        if self._was_seen(*_OWN_FAULTS):
            for change in self._varied:
                await self.score(change)
            return own_fault_trial(command, list(self._tallies.values()))
        ucx = (await take_inventory(os.environ)).host.ucx
        own = assignments(command)
        site = site_settings(ucx, os.environ, own)
        found = await find_fix(self, await self._candidates(site))
        guard = await self._try_guard(found.change if found else None)
        seen = Observations(
            tallies=list(self._tallies.values()),
            tested=self._tally(found.change) if found else None,
            site=site,
            ucx=ucx,
            own=own,
            pmls=self._program.pmls,
            watched=bool(self._telling and self._telling[0].recording.is_whole),
        )
        trial = failing_trial(command, seen)
        trial.guard = guard and self._report_guard(guard)
        return trial

    async def _fails_as_it_is(self) -> bool:
        await self.score(Change())
        if self._baseline.failures:
            return True
        for change in [*COMBINATIONS, *self._varied]:
            await self.score(change)
        if any(tally.failures for tally in self._tallies.values()):
            for _ in range(_SECOND_LOOKS):
                if not await self._program.passes(self._baseline):
                    return True
        return False

    def _was_seen(self, *causes: str) -> bool:
        """Whether the watch, and not the output, gave one of these as the cause."""
        if not self._telling:
            return False
        run, cured = self._telling
        seen = diagnose(run.recording, failed=True, cured=cured).findings
        return any(one.id in causes and one.severity == "critical" for one in seen)

    async def _look_closer(self) -> None:
        """More runs of the unchanged command, which are not counted."""
        first = next(run for run in self._program.runs_with({}) if run.failure)
        self._telling = first, False
        if self._was_seen(*_OWN_FAULTS):
            return
        if not self._was_seen(MISDETECT):
            await self._ask_for_backtrace(first)
        if self._was_seen(MISDETECT):
            # It died at the first buffer that UCX missed; told the truth, it shows them all.
            run = await self._program.run({}, CURE)
            found = diagnose(run.recording, failed=False, cured=True).findings
            for whole in (one for one in found if one.id == MISDETECT):
                self._telling = run, True
                self._baseline.findings = [
                    whole if one.id == MISDETECT else one for one in self._baseline.findings
                ]

    async def _ask_for_backtrace(self, first: Run) -> None:
        """From 1.20 UCX prints none unless asked. Its handler can itself kill a program, so these
        runs are believed only where they end as the others did."""
        sure = any(
            names_a_cause(one) and one.confidence == "high" for one in self._baseline.findings
        )
        # The command as typed does not take the watch to Open MPI's ranks on other hosts.
        unseen = first.recording.unwatched_ranks or (
            not first.recording.processes and rank_programs(self._program.command)
        )
        if (sure or self._baseline.usually_times_out) and not unseen:
            return
        for _ in range(self._repeat):
            run = await self._program.run({"UCX_HANDLE_ERRORS": "bt"})
            if run.failure in self._baseline.endings:
                readings = run.readings()
                if readings[0].id != "signal-handler-clash":
                    run.explains(self._baseline, readings)
                    self._telling = run, False
                return

    async def _candidates(self, site: dict[str, Setting]) -> Iterable[Change]:
        """Undoing a harmful setting comes first, since it leaves fewer settings than adding one."""
        causes = [reading.id for reading in self._baseline.findings]
        remedies = [
            remedy
            for cause in causes
            for remedy in REMEDIES.get(cause, ())
            if all(value is not None or name in site for name, value in remedy.variables.items())
        ]
        own = list_repairs(site.values())
        singles = [*own, CACHE_OFF, *self._varied, *remedies, *COMBINATIONS]
        # Where the cause was not seen, all of these are shown, and they tell it.
        for change in self._varied if self._was_seen(MISDETECT) else singles:
            await self.score(change)
        if "UCX_TLS" not in site and set(causes) & set(LOOKALIKES):
            # Another host's login scripts may set one that cannot be seen from here.
            singles.append(Change({"UCX_TLS": None}))
        return order_candidates(singles, combine_changes(own), Change())

    async def _try_guard(self, cure: Change | None) -> GuardResult | None:
        """Try the guard in place of the cure's cache settings, if it was asked for and may help.

        It is also tried where a missed buffer has no cure, as when a script overrides the settings.
        """
        replaced = [name for name in cure.variables if name in CACHE_SETTINGS] if cure else []
        may_help = bool(replaced) if cure else self._was_seen(MISDETECT)
        if not (self._guard_path and may_help):
            return None
        return await try_guard(_CommandTest(self), cure or Change(), replaced)

    def _report_guard(self, result: GuardResult) -> GuardTrial:
        return GuardTrial(
            verified=result.outcome == "proved",
            outcome=result.outcome,
            summary=result.summary,
            library=self._guard_path or "",
            settings=result.change.variables,
        )

    def saw_cause_removed(self, change: Change) -> bool:
        """Whether the command was seen to die of a missed buffer, and to miss none when changed."""
        first, *later = self._program.runs_with({})
        # In the first run, ranks on other hosts may have been out of sight.
        control = [first, *later] if first.recording.is_whole or not first.failure else later
        # A miss can come and go, so the change must be one that is known to prevent it.
        asks_the_driver = bool(change.guard) or change.includes(CACHE_OFF)
        variables = self._variables(change)
        return (
            asks_the_driver
            and self._was_seen(MISDETECT)
            and all(run.failure and died_of_misdetection(run.recording) for run in control)
            and all(
                _passed_with_no_miss(run, variables) for run in self._program.runs_with(variables)
            )
        )

    async def score(self, change: Change) -> Score:
        tally = self._tally(change)
        while tally.runs < self._repeat:
            await self._program.passes(tally)
        return Score({} if tally.failures else {"the command": None})

    async def rerun(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        return await self._program.passes(
            self._tally(change if changed else Change()), note_pml=True
        )

    def record_confirmation(self, change: Change, confirmation: Confirmation) -> None:
        self._tally(change).confirmation = confirmation
        if confirmation.verdict == "inconclusive":
            confirmation.repeat_needed = repeat_needed(self._repeat, self._baseline.rate)

    def _tally(self, change: Change) -> SettingsTally:
        return self._tallies.setdefault(change, SettingsTally(settings=self._variables(change)))

    def _variables(self, change: Change) -> Variables:
        """Return the variables that make a change. The guard goes at the front of LD_PRELOAD."""
        if not change.guard:
            return dict(change.variables)
        return {**change.variables, PRELOAD: preloading("guard", change.variables.get(PRELOAD))}


class _CommandTest(NamedTuple):
    """The `GuardTest` of `try`. The command has one failure, which the guard cures or does not."""

    workload: SettingsExperiment
    location: str = ""
    needs_confirmation: bool = True

    async def compare_with_fix(self, change: Change) -> GuardComparison:
        return GuardComparison()

    async def guard_adds_cure(self, change: Change) -> bool:
        return bool((await self.workload.score(change)).cured)


def _passed_with_no_miss(run: Run, change: Variables) -> bool:
    saw_gpu_buffers = run.recording.is_whole and run.recording.count("on_gpu")
    flawed = run.failure or misdetected(run.recording) or run.recording.overrides(change)
    return bool(saw_gpu_buffers and not flawed)
