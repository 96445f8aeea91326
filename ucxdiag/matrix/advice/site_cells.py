"""The site's cells as a workload for the search: running them under a change, and scoring it."""

import asyncio
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import cast

from msgspec.structs import replace

from ucxdiag.axes import OPERATIONS, PRESETS
from ucxdiag.findings.coverage import has_tested_gpu_transfer
from ucxdiag.fix.comparison import (
    ColumnCells,
    Effect,
    bandwidth_ratio,
    compare_columns,
    does_better,
)
from ucxdiag.fix.confirmation import MIN_RUNS_PER_SIDE
from ucxdiag.fix.search import Score
from ucxdiag.matrix.advice.bandwidths import settle_bandwidths
from ucxdiag.matrix.attempts import CONTENTION_VERDICTS
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.layout import Column
from ucxdiag.model.cell import Cell, CellKey, Purpose, is_much_slower
from ucxdiag.model.plan import Plan
from ucxdiag.model.routes import ROUTE_KINDS
from ucxdiag.model.settings import Change, Confirmation, Recommendation, make_verified_fix

#: How often a cell that a cure seems to break is run before the blame stands.
_MAX_RUNS_OF_BROKEN_CELL = 4 * MIN_RUNS_PER_SIDE
#: A change that gives a better route counts as a fix only if it is this much faster.
_MIN_SPEED_UP = 1.2
#: With this many cells that show one cause, luck passes the short confirmation as seldom as it
#: passes the full one.
_MIN_OBSERVED_CELLS = 3


class SiteCells:
    """The `Workload` of `matrix`. The plan's known failures are left out of it."""

    runs_per_side, allows_parallel_runs = MIN_RUNS_PER_SIDE, True

    def __init__(
        self,
        columns: ColumnRunner,
        plan: Plan,
        on_confirming: Callable[[Change], object] = lambda change: None,
    ) -> None:
        """`on_confirming` is called with each change that reaches its confirmation runs."""
        self.columns, self._plan, self._on_confirming = columns, plan, on_confirming
        #: By change, transport and operation: whether the better route was faster.
        self._speed_checks: dict[tuple[Change, str, str], asyncio.Future[bool]] = {}
        self._confirmations: list[tuple[Change, Confirmation]] = []

    @property
    def baseline(self) -> ColumnCells:
        """The cells with the site's settings, as they stand after all their runs so far."""
        return self.without_known_failures(self.columns.results.site_column)

    @property
    def has_faults(self) -> bool:
        """Whether any cell is slow with the site's settings, or has failed, even once."""
        return any(cell.failures or self.rate_slowness(cell) for cell in self.baseline.values())

    @property
    def nothing_starts(self) -> bool:
        """Whether start-up fails with the site's settings, so that no GPU transfer was tested."""
        fails = any(cell.failed and cell.ended_at_start_up for cell in self.baseline.values())
        return fails and not has_tested_gpu_transfer(self.columns.results.site_column.values())

    def without_known_failures(self, cells: ColumnCells) -> ColumnCells:
        """Return a column without the failures that the plan accepts."""
        return {
            key: cell
            for key, cell in cells.items()
            if not self._plan.find_known_failure_reason(cell)
        }

    async def run(self, change: Change, purpose: Purpose = "fix") -> ColumnCells:
        """Return the cells under a change, running those that have not been run yet."""
        column = Column(change, purpose)
        cells = await self.columns.run(column)
        await settle_bandwidths(self.columns, column.name)
        return cells

    async def effect(self, change: Change, purpose: Purpose = "fix") -> Effect:
        """Run the cells under a change, and compare them with the baseline."""
        after = await self.run(change, purpose)
        effect = compare_columns(self.baseline, after)
        sped_up = [cell for cell in effect.sped_up if not self._was_timed_no_faster(change, cell)]
        return effect._replace(sped_up=sped_up)

    async def recommend(self, change: Change, reasons: dict[str, str]) -> Recommendation:
        """Return a verified change as a recommendation, with the cells that it helps and leaves."""
        after, effect = await self.run(change), await self.effect(change)
        site = self.baseline
        return replace(
            make_verified_fix(self.columns.without_site_values(change).variables, reasons),
            fixes=_ids(effect.cured),
            remaining=_ids(effect.remaining),
            sped_up=_ids(effect.sped_up),
            still_slow=_ids(
                site[key] for key, cell in after.items() if cell.has_slow_route and key in site
            ),
            bandwidth_ratio=bandwidth_ratio(site, after),
        )

    async def score(self, change: Change) -> Score:
        """Run the cells under a change, and say which failures and slow routes it cures."""
        effect = await self.effect(change)
        while (effect.cured or effect.sped_up) and effect.broken:
            if not await self._recheck(change, effect.broken[0]):
                break
            effect = await self.effect(change)
        harmed = effect.broken + await self.find_newly_corrupt(effect)
        # A better route has to be timed, unless it is the bare stack's.
        faster = [cell for cell in effect.sped_up if OPERATIONS[cell.operation].timing]
        faster = faster or list(filter(self._is_faster_on_bare_stack, effect.sped_up))
        samples = {_failure_kind(cell): cell for cell in reversed(effect.cured + faster)}
        # Core cells decide who gets the fix, so they are confirmed apart from edge cells.
        causes: dict[Hashable, object] = {
            cell.key: (cell.finding, cell.core) for cell in samples.values()
        }
        left = [cell for cell in effect.remaining if not cell.intermittent]
        after = await self.run(change)
        # A cell whose better route was timed to be no faster is as slow as it was.
        slowness = sum(
            self.rate_slowness(cell if self._was_timed_no_faster(change, cell) else after[key])
            for key, cell in self.baseline.items()
            if key in after
        )
        return Score(
            cured={} if harmed else causes,
            shortfall=(len(harmed), sum(cell.core for cell in left), len(left), slowness),
        )

    def rate_slowness(self, cell: Cell) -> int:
        """Return 0 for a cell that is as fast as it can be, and more for a slower kind of route."""
        if cell.has_slow_route and cell.route:
            return 1 + ROUTE_KINDS.index(cell.route.kind)
        bare = self.columns.results.get_bare_cell(cell)
        on_bare_stack = bare.bandwidth if bare else None
        return int(cell.has_gpu_bandwidth and is_much_slower(cell.bandwidth, on_bare_stack))

    async def find_newly_corrupt(self, effect: Effect) -> list[Cell]:
        """Return the cells whose crash a change turns into wrong data.

        A change is not blamed for wrong data that the bare stack delivers too.
        """
        on_bare = await asyncio.gather(*map(self.columns.run_bare_cell, effect.corrupted))
        return [
            cell
            for cell, bare in zip(effect.corrupted, on_bare, strict=True)
            if not (bare and bare.verdict == "corrupt")
        ]

    async def rerun(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        """Run one cell again on fresh processes, and return whether it was free of its fault."""
        self._on_confirming(self.columns.without_site_values(change))
        key, column, results = cast(CellKey, failure), Column(change, "fix"), self.columns.results
        before, after = results.site_column[key], results.column(column.name)[key]
        rerun = self.columns.rerun(after if changed else before)
        if changed and before.has_slow_route:
            run, is_faster = await asyncio.gather(rerun, self._check_speed(change, before, after))
            return is_faster and does_better(before, run)
        run = await rerun
        if run is None or run.verdict == "skipped":
            # It shows neither the failure nor the cure, so it counts against the candidate.
            return not changed
        if before.has_slow_route:
            return does_better(before, run)
        if not before.failed:  # The cell's fault is its low bandwidth.
            if changed:
                return is_much_slower(before.bandwidth, run.bandwidth)
            return not is_much_slower(run.bandwidth, after.bandwidth)
        # These runs share the host, so a new kind of failure that contention can cause does not
        # count as the original one.
        from_contention = run.verdict in CONTENTION_VERDICTS and run.verdict != before.verdict
        return not run.failed or (from_contention and not changed)

    def saw_cause_removed(self, change: Change, failures: Collection[Hashable]) -> bool:
        """Whether several cells always crash in a missed buffer, and pass with the cache off."""
        preset = PRESETS[self._plan.preset]
        if not preset.confirms_by_observation or len(failures) < _MIN_OBSERVED_CELLS:
            return False
        results = self.columns.results
        site, changed = results.site_column, results.column(Column(change, "fix").name)
        return all(
            site[key].finding == "memtype-misdetect"
            and site[key].shows_its_cause
            and changed[key].cache_active is False
            and does_better(site[key], changed[key])
            for key in cast(Collection[CellKey], failures)
        )

    def record_confirmation(self, change: Change, confirmation: Confirmation) -> None:
        """Keep the result of one group of failures' confirmation runs."""
        self._confirmations.append((change, confirmation))

    def confirmation_of(self, change: Change) -> Confirmation:
        """Return the sum of the confirmations that a change passed, with the weakest p-value."""
        parts = [
            part
            for confirmed_change, part in self._confirmations
            if confirmed_change == change and part.verdict == "confirmed"
        ]
        return Confirmation(
            verdict="confirmed",
            runs=sum(part.runs for part in parts),
            baseline_runs=sum(part.baseline_runs for part in parts),
            baseline_failures=sum(part.baseline_failures for part in parts),
            p_value=max(part.p_value for part in parts),
            witnessed=any(part.witnessed for part in parts),
        )

    async def _recheck(self, change: Change, broken: Cell) -> bool:
        """Run a cell that a cure seems to break some more, with the cure and without.

        If its failure is intermittent, it will fail without the cure too. Returns False, and runs
        nothing, once the matter is settled.
        """
        column = Column(change, "fix")
        cell = self.columns.results.column(column.name)[broken.key]
        always_fails = cell.failures == cell.runs and cell.runs > MIN_RUNS_PER_SIDE
        if cell.verdict == "skipped" or always_fails or cell.runs > _MAX_RUNS_OF_BROKEN_CELL:
            return False
        return all(
            await asyncio.gather(*map(self.columns.rerun, [broken, cell] * MIN_RUNS_PER_SIDE))
        )

    async def _check_speed(self, change: Change, cell: Cell, with_change: Cell) -> bool:
        """Whether a better route is really faster. One cell of each operation is timed to see.

        The bare stack's own route needs no timing, so noise cannot hide a setting that is to blame.
        """
        if self._is_faster_on_bare_stack(cell):
            return True

        async def time_both_sides() -> bool:
            runs = await asyncio.gather(
                *(self.columns.rerun(side, timed=True) for side in (cell, with_change))
            )
            before, after = (run and run.bandwidth for run in runs)
            return bool(before and after and after.median > _MIN_SPEED_UP * before.median)

        key = change, cell.transport, cell.operation
        if key not in self._speed_checks:
            self._speed_checks[key] = asyncio.ensure_future(time_both_sides())
        return await self._speed_checks[key]

    def _is_faster_on_bare_stack(self, cell: Cell) -> bool:
        return does_better(cell, self.columns.results.get_bare_cell(cell))

    def _was_timed_no_faster(self, change: Change, cell: Cell) -> bool:
        check = self._speed_checks.get((change, cell.transport, cell.operation))
        return bool(cell.has_slow_route and check and check.done() and not check.result())


def _failure_kind(cell: Cell) -> Hashable:
    """Return a key that is equal for cells of which only one needs to be confirmed.

    In a sweep, one pair stands for all that fail a case for one cause. Where a single run shows
    the cause, one start-up order stands for the others too. NIXL refuses a buffer before any
    transfer, so there one operation stands for the others as well. An untimed cell stands for
    the timed one of the same transfer.
    """
    order = None if cell.shows_its_cause or cell.has_slow_route else cell.order
    operation = None if cell.refused_by_nixl else cell.transfer
    return cell.transport, cell.allocators, order, operation, cell.finding


def _ids(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.id for cell in cells))
