"""MPI's default path: what carries users' messages when nothing forces MPI to use UCX.

The matrix forces UCX, but users' jobs may take another path, such as Open MPI's ob1. That path is
tested too, and a fix must not break it.
"""

import asyncio
import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from ucxdiag.cluster.launchers import get_launcher
from ucxdiag.findings.obstacles import why_mpi_lacks_ucx
from ucxdiag.fix.search import find_fix
from ucxdiag.matrix.advice.bandwidths import compare_with_bare_stack, retime_if_slower_than
from ucxdiag.matrix.advice.fix_builder import FixBuilder
from ucxdiag.matrix.advice.recommendation import describe_action, describe_benefit
from ucxdiag.matrix.advice.sampling import sample_layout, sample_pairs
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.layout import SITE, Column, Layout
from ucxdiag.matrix.pair import RunContext
from ucxdiag.model.cell import Cell, Ranks, gpu_transfers_work
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import SiteMpi
from ucxdiag.model.settings import (
    CACHE_OFF,
    Change,
    Recommendation,
    find_test_aids,
    make_verified_fix,
)

#: The matrix sets this too, but it affects only one-sided operations, and not MPI's path.
_ONE_SIDED_ONLY = "OMPI_MCA_osc"


@dataclasses.dataclass(frozen=True)
class DefaultPath:
    """MPI's default path on one pair of ranks."""

    #: Which pair that is, as the end of a sentence: " within gpu002".
    location: str
    #: What the report says of the path.
    result: SiteMpi
    #: Cells that run with nothing forcing MPI to use UCX.
    cells: SiteCells
    #: What the matrix sets to make MPI use UCX, and the site does not.
    select_ucx: Change
    ucx_built_in: bool

    async def needs_own_cells(self, change: Change) -> bool:
        """Whether MPI avoids UCX here, with this change or without it.

        If so, the matrix's cells over UCX do not speak for this path, so its own are run.
        """
        if not self.result.uses_ucx:
            return True
        if not (self.select_ucx and change):
            return False
        columns = self.cells.columns
        probes = await columns.run(Column(change, "fix"), columns.layout.cases[:1])
        if all(cell.path == "UCX" for cell in probes.values()):
            return False
        await columns.run(SITE)
        return True


async def find_default_paths(
    context: RunContext, pairs: list[Ranks], layout: Layout, plan: Plan
) -> list[DefaultPath]:
    """Find MPI's default path on one pair of each kind, and test it where it is not UCX."""
    if not (sample := sample_layout(layout)):
        return []
    unforced = dataclasses.replace(context, require_ucx=False)
    searches = (
        _find_path(SiteCells(ColumnRunner(sample, unforced, [ranks]), plan), location)
        for ranks, location in sample_pairs(context, pairs).items()
    )
    return list(filter(None, await asyncio.gather(*searches)))


async def retime_default_path(path: DefaultPath, before: Mapping[str, Cell]) -> DefaultPath:
    """Return the path after more timings of any cell that seems slower than a baseline's."""
    if not path.result.cells:
        return path
    await retime_if_slower_than(before, path.cells.columns)
    return dataclasses.replace(path, result=_with_cells(path.result, path.cells.columns))


async def _find_path(cells: SiteCells, location: str) -> DefaultPath | None:
    mpis = [survey.host.mpi for survey in cells.columns.surveys]
    has_ucx = not any(why_mpi_lacks_ucx(survey.host) for survey in cells.columns.surveys)
    forced = get_launcher(mpis[0]).force_ucx if has_ucx else {}
    select_ucx = Change(
        {
            name: value
            for name, value in forced.items()
            if any(mpi.settings.get(name) != value for mpi in mpis)
        }
    ).without(_ONE_SIDED_ONLY)
    # Forcing UCX would hide a value of the site's own with which MPI does not start.
    hides_a_value = not forced.keys().isdisjoint(cells.columns.suspects.settings)
    site_selects_ucx = not (select_ucx or hides_a_value)
    result = await _test_path(cells.columns, has_ucx=has_ucx, site_selects_ucx=site_selects_ucx)
    if result is None:
        return None
    return DefaultPath(location, result, cells, select_ucx, any(mpi.ucx_built_in for mpi in mpis))


async def _test_path(
    columns: ColumnRunner, *, has_ucx: bool, site_selects_ucx: bool
) -> SiteMpi | None:
    """Find MPI's default path and test it. Return None if a rank is lost.

    Where the path is UCX, the matrix's own cells test it.
    """
    on_ucx = SiteMpi(path="UCX", uses_ucx=True, works=None)
    if has_ucx and site_selects_ucx:
        return on_ucx
    probes = list((await columns.run(SITE, columns.layout.cases[:1])).values())
    if not probes:
        return None
    path = probes[0].path
    if path is None:
        return SiteMpi(path="unknown", uses_ucx=None, works=None, cells=probes)
    if path == "UCX" and has_ucx:
        return on_ucx
    await columns.run(SITE)
    await columns.run(columns.bare, [case for case in columns.layout.cases if case.is_timed])
    bare_cells = await compare_with_bare_stack(columns)
    works = gpu_transfers_work(columns.results.site_column.values())
    result = SiteMpi(path=path, uses_ucx=False, works=works, bare_cells=bare_cells)
    return _with_cells(result, columns)


async def extend_fix(
    fix: Recommendation, paths: list[DefaultPath], over_ucx: SiteCells
) -> tuple[Recommendation | None, list[DefaultPath]]:
    """Make a fix suit every default path, adding what a path needs, such as selecting UCX.

    Returns the extended fix, or None if no fix suits them all, and the paths with what was learnt.
    An addition must do no harm to the cells `over_ucx`.
    """
    updated: list[DefaultPath] = []
    for path in paths:
        extended, result = await _extend_for_path(fix, path, over_ucx)
        updated.append(dataclasses.replace(path, result=result))
        if extended is None:
            return None, [
                dataclasses.replace(other, result=replace(other.result, cured_by_fix=False))
                for other in [*updated, *paths[len(updated) :]]
            ]
        fix = extended
    return fix, updated


async def _extend_for_path(
    fix: Recommendation, path: DefaultPath, over_ucx: SiteCells
) -> tuple[Recommendation | None, SiteMpi]:
    cells, result, change = path.cells, path.result, fix.change
    if not await path.needs_own_cells(change):
        return fix, result
    breaks_path = bool(change and (await cells.effect(change)).broken)
    if not (breaks_path or cells.has_faults):
        return fix, result
    remedy = path.select_ucx.without(*find_test_aids(path.select_ucx.variables))
    if path.ucx_built_in:
        remedy = CACHE_OFF
    builder = FixBuilder(cells, change, [remedy] if remedy else [], may_try=lambda _: True)
    found = await find_fix(cells, builder.propose)
    if not result.uses_ucx:
        result = _with_cells(result, cells.columns)
    if not (found and found.verified) or await _harms(over_ucx, found.change, change | remedy):
        return (fix if change and not breaks_path else None), result
    effect = await cells.effect(found.change)
    added = {
        name: value
        for name, value in found.change.variables.items()
        if not change.includes(Change({name: value}))
    }
    reason = f"Sends MPI through UCX instead of {result.path}, which fails or is slow."
    if result.uses_ucx:
        reason = "Keeps MPI on UCX, which it would leave with the rest of the change."
    elif path.ucx_built_in:
        reason = "Makes the UCX that is built into MPI ask the driver about each buffer."
    site = cells.columns.suspects.settings
    reasons = {
        name: reason
        if remedy.includes(Change({name: value}))
        else f"{describe_action(name, value, site.get(name))}, which {describe_benefit(effect)}."
        for name, value in added.items()
    }
    only_edges = all(cell.edge for cell in effect.cured + effect.sped_up)
    whole = make_verified_fix(found.change.variables, fix.reasons | reasons)
    extended = replace(
        fix,
        set=whole.set,
        unset=whole.unset,
        reasons=whole.reasons,
        edge_only=[*fix.edge_only, *(added if only_edges else [])],
        confirmation=fix.confirmation or cells.confirmation_of(found.change),
    )
    return extended, replace(result, cured_by_fix=not (result.uses_ucx or effect.remaining))


async def _harms(over_ucx: SiteCells, extended: Change, known_harmless: Change) -> bool:
    if known_harmless.includes(extended):
        return False
    effect = await over_ucx.effect(extended)
    return bool(effect.broken or await over_ucx.find_newly_corrupt(effect))


async def breaks_a_default_path(change: Change, paths: list[DefaultPath]) -> bool:
    """Whether a change makes a cell fail on any of the default paths."""

    async def breaks(path: DefaultPath) -> bool:
        return await path.needs_own_cells(change) and bool((await path.cells.effect(change)).broken)

    return any(await asyncio.gather(*map(breaks, paths)))


def worst_default_path(paths: list[DefaultPath]) -> SiteMpi | None:
    """Return the result to report. It names its pair of ranks unless all the paths fare alike."""

    def severity(path: DefaultPath) -> tuple[bool, bool, bool]:
        result = path.result
        return result.works is False, any(cell.failed for cell in result.cells), not result.uses_ucx

    if not paths:
        return None
    worst = max(reversed(paths), key=severity)
    all_alike = len(set(map(severity, paths))) == 1
    return replace(worst.result, where="" if all_alike else worst.location)


def _with_cells(result: SiteMpi, columns: ColumnRunner) -> SiteMpi:
    """Return a path's result with its cells as they stand after all their runs so far."""
    by_case = {cell.case: cell for cell in columns.results.site_column.values()}
    return replace(
        result,
        cells=[by_case[case.name] for case in columns.layout.cases if case.name in by_case],
        bare_cells=[columns.results.by_pair[cell.pair][cell.id] for cell in result.bare_cells],
    )
