"""Run the command as it is, then under other settings, and look for the smallest cure."""

import os
from collections.abc import Hashable, Iterable, Sequence

from ucxdiag.fix.candidates import REMEDIES, candidates, repairs, together
from ucxdiag.fix.confirmation import repeat_needed, turns_for
from ucxdiag.fix.search import Score, find_fix
from ucxdiag.inventory.host import take_inventory
from ucxdiag.model.settings import CACHE_OFF, COMBINATIONS, Confirmation, Variables
from ucxdiag.model.stack import Setting
from ucxdiag.model.trial import SettingsTally, Trial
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
    guard_trial,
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
    """To the search for a fix, the command is a subject with one failure."""

    at_once = False

    def __init__(
        self, program: Program, varied: Sequence[Variables], repeat: int, *, guard: bool = False
    ) -> None:
        self._program, self._varied = program, varied
        self._guard: Variables | None = {PRELOAD: preloading("guard", None)} if guard else None
        self._repeat, self.turns = repeat, turns_for(repeat)
        self._baseline = SettingsTally(settings={})
        self._tallies = {frozenset[tuple[str, str | None]](): self._baseline}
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
        if self._guard:
            trial.guard = guard_trial(trial, self._guard)
        return trial

    async def _conclude(self) -> Trial:
        command = self._program.command
        if not await self._fails_as_it_is():
            return passing_trial(command, list(self._tallies.values()))
        await self._look_closer()
        if self._was_seen(*_OWN_FAULTS):
            for change in self._varied:
                await self.screen(change)
            return own_fault_trial(command, list(self._tallies.values()))
        ucx = (await take_inventory(os.environ)).host.ucx
        own = assignments(command)
        site = site_settings(ucx, os.environ, own)
        found = await find_fix(self, await self._candidates(site), witnessed=self._witnessed)
        await self._try_the_guard(found.change if found else None)
        seen = Observations(
            tallies=list(self._tallies.values()),
            tested=self._tally(found.change) if found else None,
            site=site,
            ucx=ucx,
            own=own,
            pmls=self._program.pmls,
            watched=bool(self._telling and self._telling[0].recording.is_whole),
        )
        return failing_trial(command, seen)

    async def _fails_as_it_is(self) -> bool:
        await self.screen({})
        if self._baseline.failures:
            return True
        for change in [*COMBINATIONS, *self._varied]:
            await self.screen(change)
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

    async def _candidates(self, site: dict[str, Setting]) -> Iterable[Variables]:
        """Undoing a harmful setting comes first, since it leaves fewer settings than adding one."""
        causes = [reading.id for reading in self._baseline.findings]
        remedies = [
            remedy
            for cause in causes
            for remedy in REMEDIES.get(cause, ())
            if all(value is not None or name in site for name, value in remedy.items())
        ]
        own = repairs(site.values())
        singles = [*own, CACHE_OFF, *self._varied, *remedies, *COMBINATIONS]
        # Where the cause was not seen, all of these are shown, and they tell it.
        for change in self._varied if self._was_seen(MISDETECT) else singles:
            await self.screen(change)
        if "UCX_TLS" not in site and set(causes) & set(LOOKALIKES):
            # Another host's login scripts may set one that cannot be seen from here.
            singles.append({"UCX_TLS": None})
        return candidates(singles, together(own), {})

    async def _try_the_guard(self, cure: Variables | None) -> None:
        """In place of the cure's cache settings, or where a script keeps those from working."""
        cache_matters = cure.keys() & CACHE_SETTINGS if cure else self._was_seen(MISDETECT)
        if self._guard and cache_matters:
            rest = {
                name: value for name, value in (cure or {}).items() if name not in CACHE_SETTINGS
            }
            await find_fix(self, [rest | self._guard], [*rest, PRELOAD], witnessed=self._witnessed)

    def _witnessed(self, change: Variables) -> bool:
        """Whether the command was seen to die of a missed buffer, and to miss none when changed."""
        first, *later = self._program.runs_with({})
        # In the first run, ranks on other hosts may have been out of sight.
        control = [first, *later] if first.recording.is_whole or not first.failure else later
        # A miss can come and go, so the change must be one that is known to prevent it.
        asks_the_driver = any(
            cure.items() <= change.items() for cure in (CACHE_OFF, self._guard) if cure
        )
        return (
            asks_the_driver
            and self._was_seen(MISDETECT)
            and all(run.failure and died_of_misdetection(run.recording) for run in control)
            and all(_passed_with_no_miss(run, change) for run in self._program.runs_with(change))
        )

    async def screen(self, change: Variables) -> Score:
        tally = self._tally(change)
        while tally.runs < self._repeat:
            await self._program.passes(tally)
        return Score({} if tally.failures else {"the command": None})

    async def passes(self, change: Variables, failure: Hashable, *, changed: bool) -> bool:
        return await self._program.passes(self._tally(change if changed else {}), note_pml=True)

    def note(self, change: Variables, confirmation: Confirmation) -> None:
        self._tally(change).confirmation = confirmation
        if confirmation.verdict == "inconclusive":
            confirmation.repeat_needed = repeat_needed(self._repeat, self._baseline.rate)

    def _tally(self, change: Variables) -> SettingsTally:
        new = SettingsTally(settings=dict(change))
        return self._tallies.setdefault(frozenset(change.items()), new)


def _passed_with_no_miss(run: Run, change: Variables) -> bool:
    saw_gpu_buffers = run.recording.is_whole and run.recording.count("on_gpu")
    flawed = run.failure or misdetected(run.recording) or run.recording.overrides(change)
    return bool(saw_gpu_buffers and not flawed)
