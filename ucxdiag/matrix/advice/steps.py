"""The steps from the site's finished cells to the advice in the report, in order."""

from typing import NamedTuple

from ucxdiag.matrix.advice.cost import LatencyMeter, with_cost
from ucxdiag.matrix.advice.default_path import DefaultPath, extend_fix, worst_default_path
from ucxdiag.matrix.advice.guard_on_cells import judge_guard
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.advice.site_fix import SiteFix, find_site_fix
from ucxdiag.matrix.advice.site_settings import SiteSettings
from ucxdiag.matrix.advice.srun import SrunRun, rerun_with_fix
from ucxdiag.matrix.causes import correct_nixl_refusals
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Guard, SiteMpi, SrunStart
from ucxdiag.model.settings import Change, Recommendation, Workaround


class Advice(NamedTuple):
    """The parts of a report that the advice decides or adds to. They have the report's names."""

    site_mpi: SiteMpi | None
    srun: list[SrunStart]
    recommendation: Recommendation | None
    guard: Guard | None
    workarounds: list[Workaround]


async def advise(
    plan: Plan,
    columns: ColumnRunner,
    paths: list[DefaultPath],
    srun: list[SrunRun],
    meter: LatencyMeter,
) -> Advice:
    """Find and prove a fix, measure its cost, try the guard, and audit the site's settings.

    The site's cells must have been run: over UCX in `columns`, on MPI's default `paths`, and
    under `srun`.
    """
    settings = SiteSettings(plan, columns)
    cells = SiteCells(columns, plan, on_confirming=meter.start)
    site_fix = await find_site_fix(plan, cells, settings)
    fix, paths = await _extend_to_default_paths(site_fix, cells, paths)
    if fix and fix.change:
        srun = await rerun_with_fix(srun, fix.change)
        decides = bool(fix.edge_only or plan.guard)
        fix = with_cost(
            fix, await meter.measure(fix.change, worst_default_path(paths), until_clear=decides)
        )
    # The cells over UCX ran with this part of the fix. The rest only makes MPI select UCX.
    site_change = Change()
    if fix and site_fix.recommendation:
        site_change = site_fix.recommendation.change
    guard = await judge_guard(plan, cells, fix, site_change, paths, srun, meter)
    for pair_cells in columns.results.by_pair.values():
        correct_nixl_refusals(pair_cells.values())
    workarounds = settings.judge_ignored()
    if fix:
        workarounds += settings.judge_replaced(fix)
    if site_fix.searched:
        workarounds += await settings.judge_by_removal(cells, site_change, paths)
    starts = [run.start for run in srun]
    return Advice(worst_default_path(paths), starts, fix, guard, workarounds)


async def _extend_to_default_paths(
    site_fix: SiteFix, cells: SiteCells, paths: list[DefaultPath]
) -> tuple[Recommendation | None, list[DefaultPath]]:
    if site_fix.recommendation:
        return await extend_fix(site_fix.recommendation, paths, cells)
    if cells.nothing_starts:
        return None, paths
    # Nothing helps the cells over UCX. Selecting UCX may still cure far more than it leaves.
    no_change = Recommendation(verified=True, remaining=site_fix.failing)
    fix, paths = await extend_fix(no_change, paths, cells)
    return (fix if fix and fix.change else None), paths
