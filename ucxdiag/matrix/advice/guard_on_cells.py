"""What `matrix` supplies to the guard's trial in `fix/guard.py`, and its entry in the report."""

from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.cluster.messages import Survey
from ucxdiag.findings.culprits import on_hosts
from ucxdiag.fix.comparison import compare_columns
from ucxdiag.fix.guard import GuardComparison, GuardResult, not_tried, try_guard
from ucxdiag.matrix.advice.cost import LatencyMeter, with_cost
from ucxdiag.matrix.advice.default_path import DefaultPath, worst_default_path
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.advice.srun import SrunRun
from ucxdiag.model.cell import Cell, name_allocators
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Guard
from ucxdiag.model.settings import CACHE_OFF, EVENTS_OFF, Change, Latency, Recommendation
from ucxdiag.text import join_names

#: The guard stands in for these only. A site should repair a harmful hook setting in any case.
_CACHE_SWITCHES = (CACHE_OFF | EVENTS_OFF).variables


class _CellsTest(NamedTuple):
    """A `GuardTest` on some of the site's cells."""

    workload: SiteCells
    #: The fix, as it was run on these cells.
    fix: Change
    location: str = ""
    needs_confirmation: bool = True

    async def compare_with_fix(self, change: Change) -> GuardComparison:
        cells = self.workload
        await cells.score(change)  # Scoring reruns any cell that may have failed by chance.
        by_fix, by_guard = await cells.effect(self.fix), await cells.effect(change)
        after = await cells.run(change)
        slowed = compare_columns(await cells.run(self.fix), after).slowed
        corrupted = await cells.find_newly_corrupt(by_guard)
        helped = {cell.key for cell in by_guard.cured + by_guard.sped_up}
        left = [cell for cell in by_fix.cured + by_fix.sped_up if cell.key not in helped]
        return GuardComparison(
            made_worse=_name_cells(by_guard.broken + corrupted + slowed),
            left_unfixed=_name_cells(left),
            all_ran=all(cell.key in after for cell in left),
            notice=next((cell.guard_said for cell in after.values() if cell.guard_said), ""),
        )

    async def guard_adds_cure(self, change: Change) -> bool:
        cells = self.workload
        without_guard = await cells.run(Change(change.variables))
        site, cured = cells.baseline, compare_columns(without_guard, await cells.run(change)).cured
        return any(cell.key in site for cell in cured)


async def judge_guard(
    plan: Plan,
    cells: SiteCells,
    fix: Recommendation | None,
    site_change: Change,
    paths: list[DefaultPath],
    srun: list[SrunRun],
    meter: LatencyMeter,
) -> Guard | None:
    """Return what the report says of the guard: None unless the plan or the site asks for it.

    `site_change` is the part of the fix that `cells` were run with.
    """
    surveys = cells.columns.surveys
    if any(survey.guard.in_use for survey in surveys):
        return _already_in_use(surveys)
    if not plan.guard:
        return None
    change = fix.change if fix else Change()

    async def find_other_tests(with_guard: Change) -> list[_CellsTest]:
        tests = [
            _CellsTest(path.cells, change, f" on MPI's default path{path.location}")
            for path in paths
            if await path.needs_own_cells(with_guard)
        ]
        for start, columns in srun:
            if columns:
                workload, location = SiteCells(columns, plan), f" under srun{start.where}"
                tests.append(_CellsTest(workload, change, location, needs_confirmation=False))
        return tests

    main = _CellsTest(cells, site_change)
    replaced = [
        name for name, value in change.variables.items() if (name, value) in _CACHE_SWITCHES.items()
    ]
    result = await _why_not_to_try(main, change, replaced)
    result = result or await try_guard(main, change, replaced, find_other_tests)
    library_paths = sorted({survey.guard.path for survey in surveys if survey.guard.path})
    guard = Guard(outcome=result.outcome, summary=result.summary, paths=library_paths)
    if isinstance(result.proved_on, SiteCells):
        latency = await meter.measure(result.change, worst_default_path(paths), until_clear=True)
        guard.fix = await _recommend(cells, result.change, fix.reasons if fix else {}, latency)
        guard.fix.confirmation = result.proved_on.confirmation_of(result.change)
    return guard


def _already_in_use(surveys: list[Survey]) -> Guard:
    hosts = list(dict.fromkeys(survey.host.name for survey in surveys if survey.guard.in_use))
    everywhere = all(survey.guard.in_use for survey in surveys)
    where = "" if everywhere else f", but only{on_hosts(hosts)}"
    return Guard(
        outcome="in-use",
        summary=f"LD_PRELOAD has the guard already{where}. The results are for jobs that have it "
        "too. To see whether it is needed, run `matrix --guard` without it.",
        paths=sorted({survey.guard.path for survey in surveys if survey.guard.path}),
    )


async def _why_not_to_try(main: _CellsTest, fix: Change, replaced: list[str]) -> GuardResult | None:
    cells, surveys = main.workload, main.workload.columns.surveys
    site = cells.baseline
    if cells.nothing_starts or not any(cell.on_gpu and cell.tested for cell in site.values()):
        return not_tried("with the site's settings, no GPU buffer was sent over its UCX")
    # Look at the cells with the fix, because a fault that it repairs may hide a misdetection.
    causes = {cell.finding for key, cell in (await cells.run(main.fix)).items() if key in site}
    if replaced or "memtype-misdetect" in causes:
        for survey in surveys:
            if survey.guard.problem:
                return not_tried(f"on {survey.host.name}, {survey.guard.problem}")
        return None
    turned_off = [
        name
        for name in _CACHE_SWITCHES
        if name not in fix.variables and any(survey.host.ucx.turns_off(name) for survey in surveys)
    ]
    if turned_off:
        return not_tried(
            f"the site turns UCX's cache off with {join_names(turned_off)}. To see whether the "
            "guard can replace that, run again without it"
        )
    which = "test that the fix leaves" if fix else "test that ran"
    summary = f"The guard was not needed by any {which}, known failures aside."
    return GuardResult("not-needed", summary)


async def _recommend(
    cells: SiteCells, change: Change, fix_reasons: dict[str, str], latency: Latency | None
) -> Recommendation:
    reasons = {name: reason for name, reason in fix_reasons.items() if name in change.variables}
    recommendation = await cells.recommend(change, reasons)
    only_edges = all(cell.edge for cell in (await cells.effect(change)).cured)
    # The guard relies on UCX's internals, so however cheap it is, only those who need it get it.
    return replace(
        with_cost(recommendation, latency),
        scope="affected-jobs" if only_edges and not change.variables else "site",
    )


def _name_cells(cells: list[Cell]) -> str:
    if not cells:
        return ""
    if all(cell.plain for cell in cells):
        return name_allocators(cells)
    return f"{name_allocators(cells)} ({join_names(cell.operation for cell in cells)})"
