"""Run the command as it is, then under other settings, and look for the smallest cure."""

import os
from collections.abc import Hashable, Iterable, Sequence

from ucxdiag.fix.candidates import REMEDIES, candidates, repairs, together
from ucxdiag.fix.confirmation import repeat_needed, turns_for
from ucxdiag.fix.search import Score, find_fix
from ucxdiag.inventory.host import take_inventory
from ucxdiag.model.settings import CACHE_OFF, COMBINATIONS, Change, Confirmation
from ucxdiag.model.stack import Setting
from ucxdiag.model.trial import SettingsTally, Trial
from ucxdiag.trial.own_settings import assignments, site_settings
from ucxdiag.trial.program import Program
from ucxdiag.trial.runner import explain_run, names_a_cause
from ucxdiag.trial.try_findings import LOOKALIKES, Observations, failing_trial, passing_trial

#: More runs as it is, where it passed but failed under other settings: was its pass the accident?
_SECOND_LOOKS = 4


class SettingsExperiment:
    """To the search for a fix, the command is a subject with one failure."""

    at_once = False

    def __init__(self, program: Program, varied: Sequence[Change], repeat: int) -> None:
        self._program = program
        self._varied = varied
        self._repeat, self.turns = repeat, turns_for(repeat)
        self._baseline = SettingsTally(settings={})
        self._tallies = {frozenset[tuple[str, str | None]](): self._baseline}

    async def run(self) -> Trial:
        if not await self._fails_as_it_is():
            return passing_trial(self._program.command, list(self._tallies.values()))
        await self._ask_for_backtrace()
        ucx = (await take_inventory(os.environ)).host.ucx
        own = assignments(self._program.command)
        site = site_settings(ucx, os.environ, own)
        found = await find_fix(self, await self._candidates(site))
        tested = self._tally(found.change) if found else None
        seen = Observations(
            list(self._tallies.values()), tested, site, ucx, own, self._program.pmls
        )
        return failing_trial(self._program.command, seen)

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

    async def _ask_for_backtrace(self) -> None:
        """From 1.20 UCX prints none unless asked. Its handler can itself kill a program, so these
        runs are not counted, and are believed only where they end as the others did."""
        sure = any(
            names_a_cause(one) and one.confidence == "high" for one in self._baseline.findings
        )
        if sure or self._baseline.usually_times_out:
            return
        for _ in range(self._repeat):
            run = await self._program.run({"UCX_HANDLE_ERRORS": "bt"})
            if run.failure in self._baseline.endings:
                readings = explain_run(run.log, run.ending)
                if readings[0].id != "signal-handler-clash":
                    run.explains(self._baseline, readings)
                return

    async def _candidates(self, site: dict[str, Setting]) -> Iterable[Change]:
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
        for change in singles:  # All of these are shown, and they tell the cause.
            await self.screen(change)
        if "UCX_TLS" not in site and set(causes) & set(LOOKALIKES):
            # Another host's login scripts may set one that cannot be seen from here.
            singles.append({"UCX_TLS": None})
        return candidates(singles, together(own), {})

    async def screen(self, change: Change) -> Score:
        tally = self._tally(change)
        while tally.runs < self._repeat:
            await self._program.passes(tally)
        return Score({} if tally.failures else {"the command": None})

    async def passes(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        return await self._program.passes_watched(self._tally(change if changed else {}))

    def note(self, change: Change, confirmation: Confirmation) -> None:
        self._tally(change).confirmation = confirmation
        if confirmation.verdict == "inconclusive":
            confirmation.repeat_needed = repeat_needed(self._repeat, self._baseline.rate)

    def _tally(self, change: Change) -> SettingsTally:
        new = SettingsTally(settings=dict(change))
        return self._tallies.setdefault(frozenset(change.items()), new)
