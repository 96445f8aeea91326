"""The search for a fix for the site's cells over UCX: which changes to try, and on which cells."""

import asyncio
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ucxdiag.axes import ALLOCATORS, PRESETS
from ucxdiag.findings.coverage import has_tested_gpu_transfer
from ucxdiag.fix import audit
from ucxdiag.fix.candidates import (
    REMEDIES,
    add_transport,
    combine_changes,
    is_suspect,
    list_repairs,
    order_candidates,
    remove_setting,
    reset_to_default,
)
from ucxdiag.fix.search import find_fix
from ucxdiag.matrix.advice.recommendation import build_recommendation
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.advice.site_settings import SiteSettings
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import CACHE_OFF, COMBINATIONS, EVENTS_OFF, Change, Recommendation
from ucxdiag.model.stack import Setting

(_ENABLE_CUDA_SUPPORT,) = REMEDIES["mpi-not-cuda-aware"]
#: These faults are in the code of MPI or UCX, so the search does not go on for their sake.
_INCURABLE = ("gpu-op-unsupported", "no-cuda-context", "no-thread-multiple")


class SiteFix(NamedTuple):
    """The result of the search on the site's cells."""

    #: None if no fix was found. It changes nothing if none is needed.
    recommendation: Recommendation | None
    #: False if the run gave no reason or no means to search, so no setting was tried.
    searched: bool
    #: The ids of the failing cells, if a search found no fix for them.
    failing: list[str]


async def start_cache_off_early(
    plan: Plan, columns: ColumnRunner, site_run: asyncio.Task[None]
) -> None:
    """Save time by starting the usual cure's column as soon as a misdetection crashes a cell."""
    surveys = columns.context.hub.surveys.values()
    settings = (setting for survey in surveys for setting in survey.host.ucx.settings)
    # A sweep keeps the hosts busy already. With suspect settings, the search begins with those.
    if len(columns.pairs) > 1 or any(map(is_suspect, settings)):
        return
    cells, progress = SiteCells(columns, plan), asyncio.Event()
    columns.results.listeners.append(progress.set)
    site_run.add_done_callback(lambda _: progress.set())
    while not site_run.done():
        crashed = (cell for cell in cells.baseline.values() if cell.crash)
        if any(cell.finding == "memtype-misdetect" for cell in crashed):
            await cells.run(CACHE_OFF)
            return
        await progress.wait()
        progress.clear()


def select_cells(
    plan: Plan, columns: ColumnRunner, on_confirming: Callable[[Change], object]
) -> SiteCells:
    """Return the cells on which to try changes. If nothing starts, one failing case is enough."""
    incurable = list(_INCURABLE)
    if not _can_enable_cuda_support(columns):
        incurable.append("mpi-not-cuda-aware")
    start_up_case = None
    if not has_tested_gpu_transfer(columns.results.site_column.values()):
        site = SiteCells(columns, plan).baseline.values()
        failing = {cell.case for cell in site if cell.failed and cell.ended_at_start_up}
        start_up_case = next((case for case in columns.layout.cases if case.name in failing), None)
    return SiteCells(columns, plan, incurable, start_up_case, on_confirming)


async def find_site_fix(plan: Plan, cells: SiteCells, settings: SiteSettings) -> SiteFix:
    """Search for the smallest change that cures the cells, and deals with harmful settings."""
    site, explores = cells.baseline.values(), PRESETS[plan.preset].runs_combinations
    if not (
        has_tested_gpu_transfer(cells.columns.results.site_column.values()) or cells.start_up_case
    ):
        return SiteFix(None, searched=False, failing=[])
    may_improve = any(cell.failures or cell.bandwidth or cell.has_slow_route for cell in site)
    if not (explores or may_improve):
        return SiteFix(Recommendation(verified=True), searched=False, failing=[])
    failing = list(dict.fromkeys(cell.id for cell in site if cell.failed))
    recommendation = await _search(cells, settings, explores=explores)
    return SiteFix(recommendation, searched=True, failing=[] if recommendation else failing)


async def _search(
    cells: SiteCells, settings: SiteSettings, *, explores: bool
) -> Recommendation | None:
    harmful = await _find_harmful(cells, settings.effective)
    if not (harmful or cells.has_failures or cells.speed_remedies):
        return Recommendation(verified=True)
    double_cure = Change() if settings.effective else await _find_double_cure(cells)
    while True:
        candidates = _list_candidates(cells, settings, harmful, double_cure, explores=explores)
        keep = [*(setting.name for setting in harmful), *double_cure.variables]
        found = await find_fix(cells, candidates, keep)
        # The search may have shown that the failure which accused a setting is intermittent.
        accused = await _find_harmful(cells, settings.effective)
        still_harmful = [setting for setting in accused if setting in harmful]
        if still_harmful == harmful:
            break
        harmful = still_harmful
    if not (found and found.verified):
        return None
    is_double = found.change == double_cure
    return await build_recommendation(cells, found.change, settings.effective, is_double=is_double)


async def _find_harmful(cells: SiteCells, settings: list[Setting]) -> list[Setting]:
    """Return the settings without which some cells do better, and none does worse."""
    removals = (cells.effect(remove_setting(setting), "drop") for setting in settings)
    effects = await asyncio.gather(*removals)
    return [setting for setting, effect in zip(settings, effects, strict=True) if effect.improves]


async def _find_double_cure(cells: SiteCells) -> Change:
    """Return the cures for misdetection and for a slow route together, if the site needs both.

    A site with both faults usually does. One cell each then shows that neither cure is enough
    alone, which saves running two whole columns.
    """
    for_speed = combine_changes(cells.speed_remedies)
    missed = [cell for cell in cells.baseline.values() if cell.finding == "memtype-misdetect"]
    if not (missed and for_speed):
        return Change()
    failing = min(missed, key=lambda cell: not cell.core)
    slow = min(cells.slow, key=lambda cell: ALLOCATORS[cell.allocator].slow_finding != "slow-path")
    both = CACHE_OFF | for_speed
    effect, *helps_alone = await asyncio.gather(
        cells.effect(both), cells.helps(for_speed, failing), cells.helps(CACHE_OFF, slow)
    )
    helps_both = failing in effect.cured and slow in effect.sped_up and not effect.broken
    return both if helps_both and not any(helps_alone) else Change()


def _list_candidates(
    cells: SiteCells,
    settings: SiteSettings,
    harmful: list[Setting],
    double_cure: Change,
    *,
    explores: bool,
) -> Iterator[Change]:
    """Every candidate repairs the harmful settings, even where a smaller change would cure."""
    site = cells.baseline.values()
    coverage = settings.coverage_of(site)
    removable = [setting for setting in settings.effective if audit.may_remove(setting, coverage)]
    removal = combine_changes(
        remove_setting(setting) for setting in harmful if setting in removable
    )
    repair = combine_changes([*map(add_transport, settings.effective), removal])

    varied = (column.change for column in cells.columns.layout.columns if column.purpose == "vary")
    cures = [change for change in varied if audit.may_try(change, settings.effective, coverage)]
    causes = {cell.finding for cell in site}
    if "mpi-not-cuda-aware" in causes and _can_enable_cuda_support(cells.columns):
        cures.append(_ENABLE_CUDA_SUPPORT)
    cures += cells.speed_remedies
    # No cache setting makes a stack start, or makes it faster.
    if (harmful or cells.has_failures) and not cells.start_up_case:
        cures = [CACHE_OFF, *cures, EVENTS_OFF, *(COMBINATIONS if explores else ())]
    cures += filter(None, map(reset_to_default, removable))

    if double_cure:
        yield double_cure
    # Adding to the site's transports keeps its choice of network, so that is tried first.
    for setting in harmful:
        if not add_transport(setting) and (with_ipc := add_transport(setting, "cuda_ipc")):
            yield repair | with_ipc
    yield from order_candidates(cures, combine_changes(list_repairs(removable)), repair)
    if removal:
        yield removal


def _can_enable_cuda_support(columns: ColumnRunner) -> bool:
    """Whether the MPI is an Open MPI whose GPU support the site has not switched on."""
    mpi = columns.surveys[0].host.mpi
    is_enabled = _ENABLE_CUDA_SUPPORT.variables.items() <= mpi.settings.items()
    return mpi.vendor == "Open MPI" and not is_enabled
