"""Run the command as it is, then under other settings, and look for the smallest cure."""

import os
from collections.abc import Iterable, Sequence

from ucxdiag.fix import candidates
from ucxdiag.fix.confirmation import confirm
from ucxdiag.inventory.host import take_inventory
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Setting
from ucxdiag.model.trial import SettingsTally, Trial
from ucxdiag.trial.own_settings import assignments, site_settings
from ucxdiag.trial.program import Program
from ucxdiag.trial.runner import explain_run, names_a_cause
from ucxdiag.trial.try_findings import Observations, failing_trial, passing_trial

#: More runs as it is, where it passed but failed under other settings: was its pass the accident?
_SECOND_LOOKS = 4


class SettingsExperiment:
    def __init__(self, program: Program, varied: Sequence[Change], repeat: int) -> None:
        self._program = program
        self._varied = varied
        self._repeat = repeat
        self._baseline = SettingsTally(settings={})
        self._tallies = {frozenset[tuple[str, str | None]](): self._baseline}

    async def run(self) -> Trial:
        if not await self._fails_as_it_is():
            return passing_trial(self._program.command, list(self._tallies.values()))
        await self._ask_for_backtrace()
        ucx = (await take_inventory(os.environ)).host.ucx
        own = assignments(self._program.command)
        site = site_settings(ucx, os.environ, own)
        await self._screen(candidates.first_round(site, self._varied, self._baseline.findings))
        tested = await self._test_smallest() or await self._try_pairs(site)
        seen = Observations(
            list(self._tallies.values()), tested, site, ucx, own, self._program.pmls
        )
        return failing_trial(self._program.command, seen)

    async def _fails_as_it_is(self) -> bool:
        await self._screen([{}])
        if self._baseline.failures:
            return True
        await self._screen(candidates.matrix(self._varied))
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

    async def _screen(self, changes: Iterable[Change]) -> None:
        for change in changes:
            tally = self._tallies.setdefault(
                frozenset(change.items()), SettingsTally(settings=change)
            )
            while tally.runs < self._repeat:
                await self._program.passes(tally)

    async def _try_pairs(self, site: dict[str, Setting]) -> SettingsTally | None:
        await self._screen(candidates.second_round(site, self._varied, self._baseline.findings))
        return await self._test_smallest()

    async def _test_smallest(self) -> SettingsTally | None:
        """The smallest change that never failed, once confirmation runs have tested it."""
        while unbeaten := [tally for tally in self._tallies.values() if not tally.failures]:
            best = min(unbeaten, key=lambda tally: len(tally.settings))
            known = len(self._tallies)
            await self._screen(_without(best.settings, name) for name in best.settings)
            if len(self._tallies) > known:
                continue
            best.confirmation = await confirm(
                best, self._baseline, self._program.passes_watched, self._repeat
            )
            if best.confirmation.verdict != "refuted":
                return best
        return None


def _without(change: Change, left_out: str) -> Change:
    return {name: value for name, value in change.items() if name != left_out}
