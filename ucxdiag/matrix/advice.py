"""The search for the smallest change that cures the site, and the audit of its old settings."""

import asyncio
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.axes import PRESETS
from ucxdiag.findings.status import gives_answer
from ucxdiag.fix.audit import bears_on_transfers, dropped, ignored, is_read, judge, judged, repaired
from ucxdiag.fix.comparison import Effect, Outcomes, bandwidth_ratio, compare
from ucxdiag.matrix.columns import Columns
from ucxdiag.matrix.layout import SITE, Case, Column
from ucxdiag.model.cell import Purpose, allocators_of
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import (
    CACHE_OFF,
    COMBINATIONS,
    EVENTS_OFF,
    Change,
    Recommendation,
    Workaround,
    verified_fix,
)
from ucxdiag.model.stack import Mpi, Setting

#: Packagers ship Open MPI with its own GPU support switched off.
_CUDA_AWARE: Change = {"OMPI_MCA_opal_cuda_support": "true"}
#: Further passes asked of a cure, where the failure did not show its own mechanism.
_RETESTS, _MOST_RETESTED = 3, 6
_WHAT_IT_DOES = {
    ("OMPI_MCA_opal_cuda_support", "true"): "Switches Open MPI's own GPU support on",
    ("UCX_MEMTYPE_CACHE", "n"): "Makes UCX ask the driver about each buffer",
    ("UCX_MEM_EVENTS", "no"): "Turns UCX's memory hooks off, and its caches with them",
}


class Advice(NamedTuple):
    recommendation: Recommendation | None
    workarounds: list[Workaround]


class _Candidate(NamedTuple):
    #: The site's harmful settings, repaired or dropped; and what is added to that.
    mends: Change
    extra: Change

    @property
    def change(self) -> Change:
        return {**self.mends, **self.extra}


class Adviser:
    def __init__(self, plan: Plan, columns: Columns, settings: list[Setting], mpi: Mpi) -> None:
        self._plan, self._columns = plan, columns
        switched_on = _CUDA_AWARE.items() <= mpi.settings.items()
        #: MPI's own code is at fault in these, so the search does not go on for their sake.
        self._incurable = ["gpu-op-unsupported"]
        if mpi.vendor != "Open MPI" or switched_on:
            self._incurable.append("mpi-not-cuda-aware")
        self._settings = [one for one in settings if bears_on_transfers(one) and not one.shipped]
        self._read = [one for one in self._settings if is_read(one)]
        self._site: Outcomes = {}
        #: The cases on which changes are tried; None for all.
        self._cases: list[Case] | None = None

    async def advise(self) -> Advice:
        everything = await self._columns.run(SITE)
        self._site = {key: one for key, one in everything.items() if not self._plan.excuse_for(one)}
        failing = any(cell.failures for cell in self._site.values())
        measured = any(cell.bandwidth for cell in self._site.values())
        ignored = [ignored(one) for one in self._settings if one not in self._read]
        if not gives_answer(everything.values()):
            # All that can be found now is a change with which the stack starts at all.
            broken = {cell.case for cell in self._site.values() if cell.failed and cell.never_began}
            self._cases = [case for case in self._columns.layout.cases if case.name in broken][:1]
            if not self._cases:
                return Advice(None, ignored)
        if not (failing or measured or PRESETS[self._plan.preset].explores):
            return Advice(Recommendation(verified=True), ignored)
        drops = await asyncio.gather(*(self._effect(dropped(one), "drop") for one in self._read))
        harmful = [one for one, effect in zip(self._read, drops, strict=True) if effect.improves]
        recommendation: Recommendation | None = Recommendation(verified=True)
        if failing or harmful:
            winner = await self._search(harmful)
            recommendation = (
                await self._recommend(await self._trim(winner, harmful)) if winner else None
            )
        return Advice(recommendation, ignored + await self._audit(drops, recommendation))

    async def _run(self, change: Change, purpose: Purpose) -> Outcomes:
        return await self._columns.run(Column(change, purpose), self._cases)

    async def _effect(self, change: Change, purpose: Purpose = "fix") -> Effect:
        return compare(self._site, await self._run(change, purpose))

    def _candidates(self, harmful: list[Setting]) -> Iterator[_Candidate]:
        """Smallest first, though the site's harmful settings are always dealt with."""
        removal = {key: value for one in harmful for key, value in dropped(one).items()}
        repairs = {k: v for one in self._read for k, v in (repaired(one) or {}).items()}
        varied = [one.change for one in self._columns.layout.columns if one.purpose == "vary"]
        causes = {cell.finding for cell in self._site.values()}.difference(self._incurable)
        if "mpi-not-cuda-aware" in causes:
            varied.append(_CUDA_AWARE)
        extras = sorted([{}, CACHE_OFF, *varied, EVENTS_OFF], key=len)
        if PRESETS[self._plan.preset].explores:
            extras += COMBINATIONS
        everything = {k: v for one in self._read for k, v in dropped(one).items()}
        both = [{**change, **CACHE_OFF} for change in varied]
        if self._cases:  # No cache setting makes a stack start.
            yield from (_Candidate(removal, extra) for extra in [{}, *varied])
            yield _Candidate(everything, {})
            return
        yield from (_Candidate({**removal, **repairs}, extra) for extra in [*extras, *both])
        # Two harmful settings hide each other, so that dropping either alone shows nothing.
        for mends, extra in product([removal, {**everything, **repairs}], [{}, CACHE_OFF]):
            yield _Candidate(mends, extra)

    async def _search(self, harmful: list[Setting]) -> _Candidate | None:
        best: tuple[tuple[int, int], _Candidate] | None = None
        for candidate in self._candidates(harmful):
            if not self._columns.changed(candidate.change):
                continue
            effect = await self._effect(candidate.change)
            if not effect.improves or (best and _shortfall(effect) >= best[0]):
                continue
            effect = await self._without_luck(candidate.change)
            if effect.improves and not (best and _shortfall(effect) >= best[0]):
                best = _shortfall(effect), candidate
                left = (cell for cell in effect.remaining if not cell.intermittent)
                if all(cell.finding in self._incurable for cell in left):
                    break
        return best[1] if best else None

    async def _trim(self, winner: _Candidate, harmful: list[Setting]) -> _Candidate:
        """Give back each of the site's settings that was changed on suspicion and to no purpose."""
        goal = _shortfall(await self._effect(winner.change))
        for name in [name for name in winner.mends if all(one.name != name for one in harmful)]:
            fewer = winner._replace(mends={k: v for k, v in winner.mends.items() if k != name})
            effect = await self._effect(fewer.change)
            if effect.improves and _shortfall(effect) <= goal:
                effect = await self._without_luck(fewer.change)
                winner = fewer if effect.improves and _shortfall(effect) <= goal else winner
        return winner

    async def _without_luck(self, change: Change) -> Effect:
        after = await self._run(change, "fix")
        doubtful = [
            (key, after[key])
            for key, cell in self._site.items()
            if cell.failed and not cell.self_evident and key in after
            if after[key].verdict == "pass" and after[key].runs <= _RETESTS
        ]
        await self._columns.retest(doubtful[:_MOST_RETESTED], _RETESTS)
        return compare(self._site, after)

    async def _recommend(self, winner: _Candidate) -> Recommendation:
        change = self._columns.changed(winner.change)
        after, mended = await self._run(winner.change, "fix"), await self._run(winner.mends, "fix")
        effect, by_extra = compare(self._site, after), compare(mended, after).cured
        by_mends = compare(self._site, mended).cured or effect.cured
        reasons = {}
        for name, value in change.items():
            cured = by_extra if name in winner.extra else by_mends
            result = f"cures {allocators_of(cured)}" if cured else "restores the bandwidth"
            if self._cases:
                result = "lets UCX start. Apply it and run the matrix again"
            reasons[name] = f"{self._purpose(name, value, winner)}, which {result}."
        return replace(
            verified_fix(change, reasons),
            fixes=list(dict.fromkeys(cell.id for cell in effect.cured)),
            remaining=list(dict.fromkeys(cell.id for cell in effect.remaining)),
            bandwidth_ratio=bandwidth_ratio(self._site, after),
        )

    def _purpose(self, name: str, value: str | None, winner: _Candidate) -> str:
        if name in winner.extra:
            action = _WHAT_IT_DOES.get((name, value or ""), "Was among the settings tried")
            return f"For what still fails after the repair. {action}" if winner.mends else action
        setting = next(one for one in self._read if one.name == name)
        if value is not None and repaired(setting) == {name: value}:
            return "Keeps the site's transports and adds cuda_copy"
        if value is not None:
            return f"Puts UCX's default in place of {setting.value} from a ucx.conf"
        return f"Removes the site's value {setting.value}"

    async def _audit(self, drops: list[Effect], advice: Recommendation | None) -> list[Workaround]:
        """A setting that makes no difference is tried again on top of the fix, and with the
        obsolete ones gone: a fault can hide its use, and two settings can stand in for each other.
        """
        base = dict(advice.change) if advice else {}
        judgements = []
        # Of two that stand in for each other, the mildest comes last, and so stays.
        ordered = sorted(
            zip(self._read, drops, strict=True), key=lambda one: one[0].name in CACHE_OFF
        )
        for setting, effect in ordered:
            judgement = judge(setting, effect)
            if advice and setting.name in advice.change:
                if judgement.standing != "harmful":
                    judgement = judged(setting, "harmful", "The fix has to change it.")
            elif judgement.standing in ("obsolete", "untested"):
                without = {**base, **dropped(setting)}
                again = compare(await self._run(base, "fix"), await self._run(without, "drop"))
                judgement = judge(setting, again)
                base = without if judgement.standing == "obsolete" else base
            judgements.append(judgement)
        return judgements


def _shortfall(effect: Effect) -> tuple[int, int]:
    return sum(cell.core for cell in effect.remaining), len(effect.remaining)
