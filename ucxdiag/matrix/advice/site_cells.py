"""The site's cells as a workload for the search: running them under a change, and scoring it."""

import asyncio
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import cast

from msgspec.structs import replace

from ucxdiag.axes import OPERATIONS
from ucxdiag.fix.candidates import REMEDIES
from ucxdiag.fix.comparison import ColumnCells, Effect, bandwidth_ratio, compare_columns
from ucxdiag.fix.confirmation import MIN_RUNS_PER_SIDE
from ucxdiag.fix.search import Score
from ucxdiag.matrix.attempts import CONTENTION_VERDICTS
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.layout import SITE, Case, Column
from ucxdiag.model.cell import Cell, CellKey, Purpose, is_much_slower
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import Change, Confirmation, Recommendation, make_verified_fix

#: How often a cell that a cure seems to break is run before the blame stands.
_MAX_RUNS_OF_BROKEN_CELL = 4 * MIN_RUNS_PER_SIDE
#: A change that gives a better route counts as a fix only if it is this much faster.
_MIN_SPEED_UP = 1.2


class SiteCells:
    """The `Workload` of `matrix`. The plan's known failures are left out of it."""

    runs_per_side, allows_parallel_runs = MIN_RUNS_PER_SIDE, True

    def __init__(
        self,
        columns: ColumnRunner,
        plan: Plan,
        incurable: Collection[str] = (),
        start_up_case: Case | None = None,
        on_confirming: Callable[[Change], object] = lambda change: None,
    ) -> None:
        """The search does not go on for the sake of failures whose finding id is `incurable`.

        `on_confirming` is called with each change that reaches its confirmation runs.
        """
        self.columns = columns
        #: On a site where nothing starts, the one case on which changes are tried.
        self.start_up_case = start_up_case
        self._plan, self._incurable, self._on_confirming = plan, incurable, on_confirming
        #: By change, transport and operation: whether leaving the software route was faster.
        self._speed_checks: dict[tuple[Change, str, str], asyncio.Future[bool]] = {}
        self._confirmations: list[tuple[Change, Confirmation]] = []

    @property
    def baseline(self) -> ColumnCells:
        """The cells with the site's settings, as they stand after all their runs so far."""
        return self.without_known_failures(self.columns.results.site_column)

    @property
    def has_failures(self) -> bool:
        """Whether any cell has failed with the site's settings, even once."""
        return any(cell.failures for cell in self.baseline.values())

    @property
    def slow(self) -> list[Cell]:
        """The cells that take a slow route with the site's settings."""
        return [cell for cell in self.baseline.values() if cell.has_slow_route]

    @property
    def speed_remedies(self) -> list[Change]:
        """The changes that might help the slow cells, other than those that the site has made."""
        remedies = REMEDIES["slow-path"] if self.slow else []
        return list(filter(None, map(self.columns.without_site_values, remedies)))

    def without_known_failures(self, cells: ColumnCells) -> ColumnCells:
        """Return a column without the failures that the plan accepts."""
        return {
            key: cell
            for key, cell in cells.items()
            if not self._plan.find_known_failure_reason(cell)
        }

    async def run(self, change: Change, purpose: Purpose = "fix") -> ColumnCells:
        """Return the cells under a change, running those that have not been run yet."""
        cases = [self.start_up_case] if self.start_up_case else None
        return await self.columns.run(Column(change, purpose), cases)

    async def effect(self, change: Change, purpose: Purpose = "fix") -> Effect:
        """Run the cells under a change, and compare them with the baseline."""
        after = await self.run(change, purpose)
        effect = compare_columns(self.baseline, after)
        sped_up = [cell for cell in effect.sped_up if not self._was_timed_no_faster(change, cell)]
        return effect._replace(sped_up=sped_up)

    async def helps(self, change: Change, cell: Cell) -> bool:
        """Whether a change cures or speeds up this cell. No other cell is run."""
        case = next(case for case in self.columns.layout.cases if case.name == cell.case)
        after = await self.columns.run(Column(change, "fix"), [case], [cell.pair])
        return compare_columns({cell.key: cell}, after).improves

    async def recommend(self, change: Change, reasons: dict[str, str]) -> Recommendation:
        """Return a verified change as a recommendation, with the cells that it helps and leaves."""
        after, effect = await self.run(change), await self.effect(change)
        site = self.baseline
        return replace(
            make_verified_fix(self.columns.without_site_values(change).variables, reasons),
            fixes=_ids(effect.cured),
            remaining=_ids(effect.remaining),
            sped_up=_ids(cell for cell in effect.sped_up if cell.has_slow_route),
            still_slow=_ids(
                site[key] for key, cell in after.items() if cell.has_slow_route and key in site
            ),
            bandwidth_ratio=bandwidth_ratio(site, after),
        )

    async def score(self, change: Change) -> Score:
        """Run the cells under a change, and say which failures and slow routes it cures."""
        effect = await self.effect(change)
        while effect.cured and effect.broken and await self._recheck(change, effect.broken[0]):
            effect = await self.effect(change)
        faster = [cell for cell in effect.sped_up if OPERATIONS[cell.operation].timing]
        samples = {_failure_kind(cell): cell for cell in reversed(effect.cured + faster)}
        # Core cells decide who gets the fix, so they are confirmed apart from edge cells.
        causes: dict[Hashable, object] = {
            cell.key: (cell.finding, cell.core) for cell in samples.values()
        }
        left = [cell for cell in effect.remaining if not cell.intermittent]
        has_speed_remedies = all(map(change.includes, self.speed_remedies))
        speeds_up_all = len(effect.sped_up) >= len(self.slow)
        return Score(
            cured={} if effect.broken else causes,
            shortfall=(sum(cell.core for cell in left), len(left), -len(effect.sped_up)),
            complete=all(cell.finding in self._incurable for cell in left)
            and (has_speed_remedies or speeds_up_all),
        )

    async def rerun(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        """Run one cell again on fresh processes, and return whether it was free of its fault."""
        self._on_confirming(self.columns.without_site_values(change))
        key, column, results = cast(CellKey, failure), Column(change, "fix"), self.columns.results
        before, after = results.site_column[key], results.column(column.name)[key]
        rerun = self.columns.rerun(column if changed else SITE, key)
        if changed and before.has_slow_route:
            run, is_faster = await asyncio.gather(rerun, self._check_speed(change, before))
            passed = run is not None and run.verdict == "pass"
            return bool(is_faster and passed and run and run.route and not run.has_slow_route)
        run = await rerun
        if run is None or run.verdict == "skipped":
            # It shows neither the failure nor the cure, so it counts against the candidate.
            return not changed
        if before.has_slow_route:
            return not run.has_slow_route
        if not before.failed:  # The cell's fault is its low bandwidth.
            if changed:
                return is_much_slower(before.bandwidth, run.bandwidth)
            return not is_much_slower(run.bandwidth, after.bandwidth)
        # These runs share the host, so a new kind of failure that contention can cause does not
        # count as the original one.
        from_contention = run.verdict in CONTENTION_VERDICTS and run.verdict != before.verdict
        return not run.failed or (from_contention and not changed)

    def saw_cause_removed(self, change: Change) -> bool:
        """Return False. Cells are cheap to run, so they always get the full confirmation."""
        return False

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
        sides = [SITE, column] * MIN_RUNS_PER_SIDE
        return all(await asyncio.gather(*(self.columns.rerun(side, broken.key) for side in sides)))

    async def _check_speed(self, change: Change, cell: Cell) -> bool:
        """Whether a better route is really faster. One cell of each operation is timed to see."""

        async def time_both_sides() -> bool:
            sides = SITE, Column(change, "fix")
            runs = await asyncio.gather(
                *(self.columns.rerun(side, cell.key, timed=True) for side in sides)
            )
            before, after = (run and run.bandwidth for run in runs)
            return bool(before and after and after.median > _MIN_SPEED_UP * before.median)

        key = change, cell.transport, cell.operation
        if key not in self._speed_checks:
            self._speed_checks[key] = asyncio.ensure_future(time_both_sides())
        return await self._speed_checks[key]

    def _was_timed_no_faster(self, change: Change, cell: Cell) -> bool:
        check = self._speed_checks.get((change, cell.transport, cell.operation))
        return bool(cell.has_slow_route and check and check.done() and not check.result())


def _failure_kind(cell: Cell) -> Hashable:
    """Return a key that is equal for cells of which only one needs to be confirmed.

    In a sweep, one pair stands for all that fail a case for one cause. Where a single run shows
    the cause, one start-up order stands for the others too. NIXL refuses a buffer before any
    transfer, so there one operation stands for the others as well.
    """
    order = None if cell.shows_its_cause or cell.has_slow_route else cell.order
    operation = None if cell.refused_by_nixl else cell.operation
    return cell.transport, cell.allocators, order, operation, cell.finding


def _ids(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.id for cell in cells))
