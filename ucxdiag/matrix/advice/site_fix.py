"""The search for a fix for the site's cells over UCX: which changes to try, and on which cells."""

import asyncio
from functools import partial
from typing import NamedTuple

from ucxdiag.axes import PRESETS
from ucxdiag.findings.coverage import has_tested_gpu_transfer
from ucxdiag.fix.search import find_fix
from ucxdiag.matrix.advice.cost import LatencyMeter
from ucxdiag.matrix.advice.fix_builder import FixBuilder
from ucxdiag.matrix.advice.recommendation import build_recommendation
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.advice.site_settings import SiteSettings
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import CACHE_OFF, Change, Recommendation


class SiteFix(NamedTuple):
    """The result of the search on the site's cells."""

    #: None if no fix was found. It changes nothing if none is needed.
    recommendation: Recommendation | None
    #: False if the run gave no reason or no means to search, so no setting was tried.
    searched: bool
    #: The ids of the failing cells, if a search found no fix for them.
    failing: list[str]


async def start_search_early(
    plan: Plan, columns: ColumnRunner, site_run: asyncio.Task[None], meter: LatencyMeter
) -> None:
    """Save time by starting the search's first runs as soon as UCX is seen to miss a buffer."""
    if len(columns.pairs) > 1:  # A sweep keeps the hosts busy already.
        return
    cells, results = SiteCells(columns, plan), columns.results
    site = results.site_column.values()

    def list_crashes() -> list[Cell]:
        crashed = (cell for cell in cells.baseline.values() if cell.crash)
        return [cell for cell in crashed if cell.finding == "memtype-misdetect"]

    def expects_crash() -> bool:
        return bool(list_crashes() or (results.hooks_missed_allocation and not plan.known_failures))

    async def run_usual_cure() -> None:
        await results.wait_until(expects_crash, site_run)
        if expects_crash():
            await asyncio.gather(cells.run(CACHE_OFF), time_usual_cure())

    async def time_usual_cure() -> None:
        await results.wait_until(lambda: has_tested_gpu_transfer(site), site_run)
        meter.start(CACHE_OFF)

    async def try_bare_stack() -> None:
        # It waits for every untimed cell, so that the same one is tried in every run.
        untimed = [case.name for case in columns.layout.cases if not case.is_timed]
        await results.wait_until(lambda: {cell.case for cell in site}.issuperset(untimed), site_run)
        if crashes := [cell for cell in list_crashes() if cell.case in untimed]:
            await columns.run_bare_cell(min(crashes, key=lambda cell: untimed.index(cell.case)))

    await asyncio.gather(run_usual_cure(), try_bare_stack())


async def find_site_fix(plan: Plan, cells: SiteCells, settings: SiteSettings) -> SiteFix:
    """Search for the smallest change that cures the cells which fail or are slow."""
    columns, site = cells.columns, cells.baseline.values()
    if not (has_tested_gpu_transfer(columns.results.site_column.values()) or cells.nothing_starts):
        return SiteFix(None, searched=False, failing=[])
    if not cells.has_faults:
        explores = PRESETS[plan.preset].runs_combinations
        return SiteFix(Recommendation(verified=True), searched=explores, failing=[])
    varied = [column.change for column in columns.layout.columns if column.purpose == "vary"]
    builder = FixBuilder(cells, Change(), varied, partial(settings.may_try, site))
    found = await find_fix(cells, builder.propose)
    if found and found.verified:
        fix = await build_recommendation(cells, builder.steps_of[found.change])
        return SiteFix(fix, searched=True, failing=[])
    failing = list(dict.fromkeys(cell.id for cell in site if cell.failed))
    return SiteFix(None, searched=True, failing=failing)
