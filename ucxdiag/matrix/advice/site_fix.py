"""What to change at a site: which changes to try, and why each part of the fix is there."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.axes import ALLOCATORS, PRESETS
from ucxdiag.cluster.messages import Survey
from ucxdiag.findings.coverage import gives_answer
from ucxdiag.fix import audit
from ucxdiag.fix.candidates import (
    REMEDIES,
    bears_on_transfers,
    candidates,
    dropped,
    overruled,
    repaired,
    repairs,
    together,
)
from ucxdiag.fix.comparison import bandwidth_ratio, compare
from ucxdiag.fix.search import find_fix
from ucxdiag.matrix.advice.default_path import UsersPaths
from ucxdiag.matrix.advice.guard_on_cells import Ground
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.advice.site_settings import SiteSettings
from ucxdiag.matrix.columns import Columns
from ucxdiag.matrix.layout import SITE
from ucxdiag.model.cell import Cell, name_allocators
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import (
    CACHE_OFF,
    COMBINATIONS,
    EVENTS_OFF,
    Recommendation,
    Variables,
    Workaround,
    verified_fix,
)
from ucxdiag.model.stack import Setting

(_CUDA_AWARE,) = REMEDIES["mpi-not-cuda-aware"]
#: These are in the code of MPI or UCX, so the search does not go on for their sake.
_INCURABLE = ("gpu-op-unsupported", "no-cuda-context", "no-thread-multiple")
_WHAT_IT_DOES = {
    ("OMPI_MCA_opal_cuda_support", "true"): "Switches Open MPI's own GPU support on",
    ("UCX_MEMTYPE_CACHE", "n"): "Makes UCX ask the driver about each buffer",
    ("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"): "Lets UCX read a peer's GPU through CUDA IPC",
    ("UCX_RMA_PPLN_ENABLE", "y"): "Lets one-sided calls go through UCX's staging buffers",
    ("UCX_MEM_EVENTS", "no"): "Turns UCX's memory hooks off, and its caches with them",
}


class Advice(NamedTuple):
    recommendation: Recommendation | None
    workarounds: list[Workaround]


async def anticipate(
    plan: Plan, columns: Columns, surveys: Mapping[int, Survey], site_run: asyncio.Task[None]
) -> None:
    """Start on the usual cure at the first crash that it is for, while the site's cells run."""
    settings = (one for survey in surveys.values() for one in survey.host.ucx.settings)
    # With settings to suspect, the search begins elsewhere. A sweep is busy enough.
    if columns.pairs[1:] or any(bears_on_transfers(one) and not one.shipped for one in settings):
        return
    cells, news = SiteCells(columns, plan, ()), asyncio.Event()
    columns.results.listeners.append(news.set)
    site_run.add_done_callback(lambda _: news.set())
    while not site_run.done():
        if any(one.crash and one.finding == "memtype-misdetect" for one in cells.as_set.values()):
            await cells.under(CACHE_OFF)
            return
        await news.wait()
        news.clear()


class Adviser:
    def __init__(
        self,
        plan: Plan,
        columns: Columns,
        users: UsersPaths,
        surveys: Mapping[int, Survey],
        confirming: Callable[[Variables], object],
    ) -> None:
        """`confirming` hears of each change that is likely to become the fix."""
        self._plan, self._columns, self._users = plan, columns, users
        mpi = surveys[columns.pairs[0][0]].host.mpi
        switched_on = _CUDA_AWARE.items() <= mpi.settings.items()
        self._may_switch_on = mpi.vendor == "Open MPI" and not switched_on
        incurable = [*_INCURABLE, *([] if self._may_switch_on else ["mpi-not-cuda-aware"])]
        self._cells = SiteCells(columns, plan, incurable, confirming)
        self._settings = SiteSettings(plan, columns, users, surveys)
        self._read = self._settings.read
        #: The part of the fix that is for the matrix's own cells. None where there was no search.
        self._change: Variables | None = None
        self._both_needed: Variables = {}

    async def fix(self) -> Recommendation | None:
        everything = await self._columns.run(SITE)
        site = self._cells.as_set.values()
        if not gives_answer(everything.values()):
            # All that can be found now is a change with which the stack starts at all.
            broken = {cell.case for cell in site if cell.failed and cell.ended_at_start_up}
            cases = self._columns.layout.cases
            self._cells.cases = [case for case in cases if case.name in broken][:1]
            if not self._cells.cases:
                return await self._for_users_alone([])
        notable = any(cell.failures or cell.bandwidth or cell.has_slow_route for cell in site)
        if not (notable or PRESETS[self._plan.preset].explores):
            return await self._users.extend(Recommendation(verified=True))
        own = await self._advice()
        self._change = own.variables if own else {}
        if own or self._cells.cases:
            return own and await self._users.extend(own)
        # Selecting UCX may still cure users' path of far more than is left here.
        return await self._for_users_alone(
            list(dict.fromkeys(cell.id for cell in site if cell.failed))
        )

    async def _for_users_alone(self, left: list[str]) -> Recommendation | None:
        advice = await self._users.extend(Recommendation(verified=True, remaining=left))
        return advice if advice and advice.variables else None

    async def _advice(self) -> Recommendation | None:
        suspects = await self._suspects()
        failing = any(cell.failures for cell in self._cells.as_set.values())
        if not (suspects or failing or self._cells.speed_remedies):
            return Recommendation(verified=True)
        await self._try_both_at_once()
        while True:
            keep = [*(one.name for one in suspects), *self._both_needed]
            found = await find_fix(self._cells, self._candidates(suspects), keep)
            # A setting is suspected no more if the failure that accused it comes and goes.
            before, suspects = suspects, [one for one in await self._suspects() if one in suspects]
            if suspects == before and found and found.verified:
                return await self._recommend(found.change)
            if suspects == before:
                return None

    async def _try_both_at_once(self) -> None:
        """A site with missed allocations and a slow route usually needs the cure for each.

        One cell then shows that each cure alone is too little, which saves two whole columns.
        """
        cells, for_speed = self._cells, together(self._cells.speed_remedies)
        missed = [cell for cell in cells.as_set.values() if cell.finding == "memtype-misdetect"]
        if not (missed and for_speed) or self._read:
            return
        failing = min(missed, key=lambda cell: not cell.core)
        slow = min(
            cells.crawling, key=lambda cell: ALLOCATORS[cell.allocator].if_slow != "slow-path"
        )
        both = {**CACHE_OFF, **for_speed}
        effect, *alone = await asyncio.gather(
            cells.effect(both), cells.helps(for_speed, failing), cells.helps(CACHE_OFF, slow)
        )
        if failing in effect.cured and slow in effect.sped_up and not (effect.broken or any(alone)):
            self._both_needed = both

    async def _suspects(self) -> list[Setting]:
        """The settings without which some cells do better, and none worse."""
        drops = (self._cells.effect(dropped(one), "drop") for one in self._read)
        effects = await asyncio.gather(*drops)
        return [one for one, effect in zip(self._read, effects, strict=True) if effect.improves]

    def _candidates(self, suspects: list[Setting]) -> Iterator[Variables]:
        """Harmful settings are always dealt with, even where a smaller change would cure."""
        reach = self._settings.reach(self._cells.as_set.values())
        droppable = [one for one in self._read if audit.may_drop(one, reach)]
        removal = together(dropped(one) for one in suspects if one in droppable)
        mends = together([*filter(None, map(repaired, self._read)), removal])
        varied = (one.change for one in self._columns.layout.columns if one.purpose == "vary")
        singles = [one for one in varied if audit.may_try(one, self._read, reach)]
        causes = {cell.finding for cell in self._cells.as_set.values()}
        if self._may_switch_on and "mpi-not-cuda-aware" in causes:
            singles.append(_CUDA_AWARE)
        singles += self._cells.speed_remedies
        yield from filter(None, [self._both_needed])
        failing = suspects or any(cell.failures for cell in self._cells.as_set.values())
        if failing and not self._cells.cases:  # No cache setting makes a stack start, or faster.
            explores = PRESETS[self._plan.preset].explores
            singles = [CACHE_OFF, *singles, EVENTS_OFF, *(COMBINATIONS if explores else ())]
        # Adding to the site's transports keeps its choice of network, so it is tried first.
        for setting in suspects:
            if not repaired(setting) and (wider := repaired(setting, "cuda_ipc")):
                yield {**mends, **wider}
        singles += filter(None, map(overruled, droppable))
        yield from candidates(singles, together(repairs(droppable)), mends)
        yield from filter(None, [removal])

    async def _recommend(self, change: Variables) -> Recommendation:
        cells = self._cells
        after = await cells.under(change)
        effect = await cells.effect(change)
        mends = {name: value for name, value in change.items() if self._mends(name, value)}
        reasons, edge_only = {}, []
        for name, value in self._columns.changed(change).items():
            if name in mends:
                cured, faster = (await cells.effect(mends)).cured or effect.cured, effect.sped_up
            elif change == self._both_needed:
                cured, faster = (effect.cured, []) if name in CACHE_OFF else ([], effect.sped_up)
            else:
                others = {key: other for key, other in change.items() if key != name}
                own = compare(await cells.under(others), after)
                lost = {cell.key for cell in own.cured}
                cured, faster = [cell for cell in effect.cured if cell.key in lost], own.sped_up
            # A repair of the site's own fault is for every job, whichever cells showed it.
            general = name == "UCX_TLS" and name in mends
            if cured and all(cell.edge for cell in cured + faster) and not general:
                edge_only.append(name)
            reasons[name] = (
                f"{self._action(name, value, mends)}, which {self._result(cured, faster)}."
            )
        return replace(
            verified_fix(self._columns.changed(change), reasons),
            **cells.ids_of(effect, after),
            bandwidth_ratio=bandwidth_ratio(cells.as_set, after),
            confirmation=cells.confirmation_of(change),
            edge_only=edge_only,
        )

    def _mends(self, name: str, value: str | None) -> Setting | None:
        """The site's setting that this repairs or takes away, if it does."""
        setting = next((one for one in self._read if one.name == name), None)
        ways = [*repairs([setting]), repaired(setting, "cuda_ipc")] if setting else []
        return setting if {name: value} in ways else None

    def _action(self, name: str, value: str | None, mends: Variables) -> str:
        setting = self._mends(name, value)
        if setting is None:
            action = _WHAT_IT_DOES.get((name, value or ""), "Was among the settings tried")
            return f"For what still fails after the repair. {action}" if mends else action
        if value is None and setting.underneath is not None:
            return f"Removes {setting.value}, and lets {setting.underneath} from a ucx.conf apply"
        if value is None:
            return f"Removes the site's value {setting.value}"
        if {name: value} in (dropped(setting), overruled(setting)):
            return f"Puts {value} in place of {setting.value}, since no unset undoes a ucx.conf"
        added = "cuda_copy" if repaired(setting) else "cuda_ipc"
        return f"Keeps the site's transports and adds {added}"

    def _result(self, cured: list[Cell], faster: list[Cell]) -> str:
        if self._cells.cases:
            return "lets UCX start. Apply it and run the matrix again"
        if not cured:
            routed = [cell for cell in faster if cell.has_slow_route]
            return (
                f"takes {name_allocators(routed)} off the software route"
                if routed
                else "restores the bandwidth"
            )
        operations = dict.fromkeys(cell.operation for cell in cured)
        where = "" if any(cell.plain for cell in cured) else f" in {', '.join(operations)}"
        return f"cures {name_allocators(cured)}{where}"

    def ground(self, advice: Recommendation | None) -> Ground:
        """The matrix's own cells, with their part of the fix."""
        return Ground(self._cells, (advice and self._change) or {})

    async def audit(self, advice: Recommendation | None) -> list[Workaround]:
        fix = self._change if advice or self._change is None else {}
        opt_in = bool(advice and advice.scope == "affected-jobs")
        return await self._settings.audit(self._cells, fix, opt_in=opt_in)
