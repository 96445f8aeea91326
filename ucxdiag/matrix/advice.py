"""What to change at a site: the fix for its cells, and the standing of its own settings."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.axes import PRESETS
from ucxdiag.findings.status import gives_answer
from ucxdiag.fix import audit
from ucxdiag.fix.candidates import (
    REMEDIES,
    bears_on_transfers,
    candidates,
    dropped,
    is_read,
    repaired,
    repairs,
    together,
)
from ucxdiag.fix.comparison import bandwidth_ratio, compare
from ucxdiag.fix.search import find_fix
from ucxdiag.matrix.columns import Columns
from ucxdiag.matrix.layout import SITE
from ucxdiag.matrix.site_cells import SiteCells
from ucxdiag.model.cell import allocators_of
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

(_CUDA_AWARE,) = REMEDIES["mpi-not-cuda-aware"]
_WHAT_IT_DOES = {
    ("OMPI_MCA_opal_cuda_support", "true"): "Switches Open MPI's own GPU support on",
    ("UCX_MEMTYPE_CACHE", "n"): "Makes UCX ask the driver about each buffer",
    ("UCX_MEM_EVENTS", "no"): "Turns UCX's memory hooks off, and its caches with them",
}


class Advice(NamedTuple):
    recommendation: Recommendation | None
    workarounds: list[Workaround]


class Adviser:
    def __init__(self, plan: Plan, columns: Columns, settings: list[Setting], mpi: Mpi) -> None:
        self._columns, self._explores = columns, PRESETS[plan.preset].explores
        switched_on = _CUDA_AWARE.items() <= mpi.settings.items()
        self._may_switch_on = mpi.vendor == "Open MPI" and not switched_on
        # The code of MPI itself is at fault in these.
        incurable = ["gpu-op-unsupported", *([] if self._may_switch_on else ["mpi-not-cuda-aware"])]
        self._cells = SiteCells(columns, plan, incurable)
        self._settings = [one for one in settings if bears_on_transfers(one) and not one.shipped]
        self._read = [one for one in self._settings if is_read(one)]

    async def advise(self) -> Advice:
        everything = await self._columns.run(SITE)
        site = self._cells.as_set.values()
        failing = any(cell.failures for cell in site)
        ignored = [audit.ignored(one) for one in self._settings if one not in self._read]
        if not gives_answer(everything.values()):
            # All that can be found now is a change with which the stack starts at all.
            broken = {cell.case for cell in site if cell.failed and cell.never_began}
            self._cells.cases = [one for one in self._columns.layout.cases if one.name in broken][
                :1
            ]
            if not self._cells.cases:
                return Advice(None, ignored)
        if not (failing or self._explores or any(cell.bandwidth for cell in site)):
            return Advice(Recommendation(verified=True), ignored)
        harmful = await self._harmful()
        advice: Recommendation | None = Recommendation(verified=True)
        if failing or harmful:
            advice = await self._fix(harmful)
        return Advice(advice, ignored + await self._audit(advice))

    async def _harmful(self) -> list[Setting]:
        drops = (self._cells.effect(dropped(one), "drop") for one in self._read)
        effects = await asyncio.gather(*drops)
        return [one for one, effect in zip(self._read, effects, strict=True) if effect.improves]

    async def _fix(self, harmful: list[Setting]) -> Recommendation | None:
        """The site's harmful settings are always dealt with, even where a smaller change cures."""
        removal = together(map(dropped, harmful))
        mends = together([*filter(None, map(repaired, self._read)), removal])
        singles = [one.change for one in self._columns.layout.columns if one.purpose == "vary"]
        causes = {cell.finding for cell in self._cells.as_set.values()}
        if self._may_switch_on and "mpi-not-cuda-aware" in causes:
            singles.append(_CUDA_AWARE)
        if not self._cells.cases:  # No cache setting makes a stack start.
            singles = [CACHE_OFF, *singles, EVENTS_OFF, *(COMBINATIONS if self._explores else ())]
        changes = [*candidates(singles, together(repairs(self._read)), mends), removal]
        found = await find_fix(self._cells, filter(None, changes), keep=removal)
        return await self._recommend(found.change) if found and found.verified else None

    async def _recommend(self, change: Change) -> Recommendation:
        cells, own = self._cells, repairs(self._read)
        mends = {name: value for name, value in change.items() if {name: value} in own}
        after, mended = await cells.under(change), await cells.under(mends)
        effect = compare(cells.as_set, after)
        by_mends = compare(cells.as_set, mended).cured or effect.cured
        by_rest = compare(mended, after).cured
        reasons = {}
        for name, value in self._columns.changed(change).items():
            cured = by_mends if name in mends else by_rest
            result = f"cures {allocators_of(cured)}" if cured else "restores the bandwidth"
            if cells.cases:
                result = "lets UCX start. Apply it and run the matrix again"
            reasons[name] = f"{self._action(name, value, mends)}, which {result}."
        return replace(
            verified_fix(self._columns.changed(change), reasons),
            fixes=list(dict.fromkeys(cell.id for cell in effect.cured)),
            remaining=list(dict.fromkeys(cell.id for cell in effect.remaining)),
            bandwidth_ratio=bandwidth_ratio(cells.as_set, after),
        )

    def _action(self, name: str, value: str | None, mends: Change) -> str:
        if name not in mends:
            action = _WHAT_IT_DOES.get((name, value or ""), "Was among the settings tried")
            return f"For what still fails after the repair. {action}" if mends else action
        setting = next(one for one in self._read if one.name == name)
        if value is None:
            return f"Removes the site's value {setting.value}"
        if dropped(setting) == {name: value}:
            return f"Puts UCX's default in place of {setting.value} from a ucx.conf"
        return "Keeps the site's transports and adds cuda_copy"

    async def _audit(self, advice: Recommendation | None) -> list[Workaround]:
        """A setting that makes no difference is tried again on top of the fix, and with the
        obsolete ones gone: a fault can hide its use, and two settings can stand in for each other.
        """
        cells, base = self._cells, dict(advice.change) if advice else {}
        judgements = []
        # Of two that stand in for each other, the mildest comes last, and so stays.
        for setting in sorted(self._read, key=lambda one: one.name in CACHE_OFF):
            judgement = audit.judge(setting, await cells.effect(dropped(setting), "drop"))
            if advice and setting.name in advice.change:
                if judgement.standing != "harmful":
                    judgement = audit.judged(setting, "harmful", "The fix has to change it.")
            elif judgement.standing in ("obsolete", "untested"):
                without = {**base, **dropped(setting)}
                again = compare(await cells.under(base), await cells.under(without, "drop"))
                judgement = audit.judge(setting, again)
                base = without if judgement.standing == "obsolete" else base
            judgements.append(judgement)
        return judgements
