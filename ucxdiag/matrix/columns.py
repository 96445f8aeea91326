"""Running a column of the matrix on every pair, each cell once however often it is asked for."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial

from ucxdiag.cluster.hub import RankLost
from ucxdiag.cluster.messages import Survey
from ucxdiag.fix.comparison import ColumnCells
from ucxdiag.fix.suspects import Suspects
from ucxdiag.matrix.layout import Case, Column, Layout, make_spec
from ucxdiag.matrix.pair import PairRunner, RunContext
from ucxdiag.model.cell import BARE_COLUMN, SITE_COLUMN, Cell, CellKey, CellSpec, Ranks
from ucxdiag.model.plan import MAX_CELLS
from ucxdiag.model.settings import CACHE_AND_EVENTS_ON, Change


class Results:
    """The finished cells of a run."""

    def __init__(self) -> None:
        #: For each pair of ranks, its cells by id.
        self.by_pair: dict[Ranks, dict[str, Cell]] = defaultdict(dict)
        self._by_column: dict[str, dict[CellKey, Cell]] = defaultdict(dict)
        #: Each is called whenever cells are added, or something else here changes.
        self.listeners: list[Callable[[], None]] = []
        #: How many cells have been asked for so far, and how many of those have finished.
        self.expected = self.finished = 0
        #: Whether UCX's hooks have failed to report an allocation in one of the site's cells.
        self.hooks_missed_allocation = False

    def add(self, ranks: Ranks, cells: list[Cell]) -> None:
        """Record cells that a pair has run. A later result for a cell replaces the earlier one."""
        for cell in cells:
            cell.ranks = list(ranks)
            self.finished += cell.id not in self.by_pair[ranks]
            self.by_pair[ranks][cell.id] = self._by_column[cell.column][cell.key] = cell
            self._compare_with_bare(cell)
        if cells:
            self._notify()

    def note_unseen_allocation(self, spec: CellSpec) -> None:
        """Record that UCX's hooks did not report a cell's allocation."""
        if spec.site and not self.hooks_missed_allocation:
            self.hooks_missed_allocation = True
            self._notify()

    def _notify(self) -> None:
        for listener in self.listeners:
            listener()

    def _compare_with_bare(self, added: Cell) -> None:
        """Mark each route of a cell's case that is not direct, if the bare stack's is."""
        bare = self.get_bare_cell(added)
        if not (bare and bare.route and bare.route.kind == "zero-copy"):
            return
        columns = self._by_column.values() if added is bare else [self._by_column[added.column]]
        for column in columns:
            if (cell := column.get(added.key)) and cell.route and cell.route.kind != "zero-copy":
                cell.route.direct_possible = True

    async def wait_until(self, condition: Callable[[], object], work: asyncio.Task[None]) -> None:
        """Wait until the results make a condition true, or the work has ended."""
        progress = asyncio.Event()
        self.listeners.append(progress.set)
        work.add_done_callback(lambda _: progress.set())
        while not (work.done() or condition()):
            await progress.wait()
            progress.clear()

    def column(self, name: str) -> ColumnCells:
        """Return a live view of one column's finished cells."""
        return self._by_column[name]

    @property
    def site_column(self) -> ColumnCells:
        """A live view of the finished cells that have the site's settings."""
        return self.column(SITE_COLUMN)

    def get_bare_cell(self, cell: Cell) -> Cell | None:
        """Return the same case on the same pair with a bare stack, if that has been run."""
        return self._by_column[BARE_COLUMN].get(cell.key)

    def worst(self) -> list[Cell]:
        """Return one cell for each id: the worst result that any pair had for it."""
        worst: dict[str, Cell] = {}
        for cells in self.by_pair.values():
            for cell in cells.values():
                if cell.id not in worst or _severity(cell) > _severity(worst[cell.id]):
                    worst[cell.id] = cell
        return list(worst.values())


def _severity(cell: Cell) -> tuple[bool, bool, bool, bool, float]:
    slowness = -cell.bandwidth.median if cell.bandwidth else 0.0
    return cell.failed, bool(cell.failures), cell.tested, cell.has_slow_route, slowness


class ColumnRunner:
    """Runs a layout's cases under any change of settings, and keeps the results."""

    def __init__(
        self,
        layout: Layout,
        context: RunContext,
        pairs: list[Ranks],
        results: Results | None = None,
    ) -> None:
        self.layout, self.context, self.pairs = layout, context, pairs
        self.results = results or Results()
        self._runners: dict[Ranks, PairRunner] = {}
        #: For each cell that has been started on a pair, an event that is set when it has ended.
        self._started: dict[tuple[Ranks, str], asyncio.Event] = {}
        #: By name. A column keeps the purpose for which it was first run.
        self._columns = {column.name: column for column in layout.columns}
        installations = [survey.host.ucx for survey in self.surveys]
        #: Each distinct set of settings among the hosts.
        self._site_settings = {
            frozenset((setting.name, setting.value) for setting in survey.list_settings())
            for survey in self.surveys
        }
        # With no cache, or with the guard, there would be no bug for the control to provoke.
        switched_off = {
            name: value
            for name, value in CACHE_AND_EVENTS_ON.variables.items()
            if any(ucx.turns_off(name) for ucx in installations)
        }
        guarded = any(survey.guard.in_use for survey in context.hub.surveys.values())
        self._undo_workarounds = Change(switched_off, guard=False if guarded else None)

    @property
    def surveys(self) -> list[Survey]:
        """What the ranks of the pairs found on their hosts."""
        return [self.context.hub.surveys[rank] for pair in self.pairs for rank in pair]

    @cached_property
    def suspects(self) -> Suspects:
        """What may be to blame for a fault on the pairs' hosts."""
        settings = (setting for survey in self.surveys for setting in survey.list_settings())
        return Suspects(settings, [survey.host for survey in self.surveys])

    @cached_property
    def bare(self) -> Column:
        """The column with none of the site's variables.

        It keeps the site's network devices unless no message gets through with the site's settings.
        So ask for it only once one has, or the site's column has ended.
        """
        site_works = any(cell.tested for cell in self.results.site_column.values())
        return Column(self.suspects.bare(keep_network=site_works), "bare")

    @property
    def lost_a_rank(self) -> bool:
        """Whether some of the pairs can run nothing more."""
        return any(self.context.hub.lost.keys() & pair for pair in self.pairs)

    def without_site_values(self, change: Change) -> Change:
        """Return a change without the values that every host has already."""
        redundant = (
            name
            for name, value in change.variables.items()
            if all((name, value) in settings for settings in self._site_settings)
        )
        return change.without(*redundant)

    async def run(
        self, column: Column, cases: list[Case] | None = None, pairs: list[Ranks] | None = None
    ) -> ColumnCells:
        """Run the cells of a column that have not been run yet, and return the whole column.

        By default, that means every case on every pair.
        """
        change = self.without_site_values(column.change)
        if column.purpose == "control":
            change |= self._undo_workarounds
        if column.change and not change and column.purpose != "bare":
            return self.results.site_column  # The site has made this change already.
        is_new = column.name not in self._columns
        if is_new and (len(self._columns) + 1) * len(self.layout.cases) > MAX_CELLS:
            return {}  # A larger report could not be read back.
        column = self._columns.setdefault(column.name, column)
        specs = [
            make_spec(case, column, change)
            for case in (self.layout.cases if cases is None else cases)
        ]
        async with asyncio.TaskGroup() as group:
            for ranks in pairs or self.pairs:
                group.create_task(self._run_missing(ranks, specs))
        return self.results.column(column.name)

    async def _run_missing(self, ranks: Ranks, specs: list[CellSpec]) -> None:
        """Run those of a pair's cells that nobody has started, and wait for the others."""
        unfinished = [spec for spec in specs if spec.id not in self.results.by_pair[ranks]]
        missing = [spec for spec in unfinished if (ranks, spec.id) not in self._started]
        ended = asyncio.Event()
        self._started |= {(ranks, spec.id): ended for spec in missing}
        self.results.expected += len(missing)
        try:
            await self._runner(ranks).run(missing)
        except* RankLost:
            pass  # The hub has recorded the loss already, and the other pairs should go on.
        finally:
            ended.set()
        for spec in unfinished:
            await self._started[ranks, spec.id].wait()

    async def rerun(self, cell: Cell, *, timed: bool = False) -> Cell | None:
        """Run a finished cell again on fresh processes. Return that run; None if a rank is lost."""
        try:
            return await self._runner(cell.pair).rerun(cell, timed=timed)
        except RankLost:
            return None

    async def run_bare_cell(self, cell: Cell) -> Cell | None:
        """Return a cell's case with a bare stack, running it first if need be."""
        await self.run(self.bare, [self.get_case(cell)], [cell.pair])
        return self.results.get_bare_cell(cell)

    async def try_once(self, change: Change, cell: Cell) -> Cell | None:
        """Run a cell's case under a change, without recording it. Return None if a rank is lost."""
        spec = make_spec(self.get_case(cell), Column(change, "fix"), change)
        try:
            return await self._runner(cell.pair).run_fresh(spec)
        except RankLost:
            return None

    def get_case(self, cell: Cell) -> Case:
        """Return the case that a cell belongs to."""
        return next(case for case in self.layout.cases if case.name == cell.case)

    def _runner(self, ranks: Ranks) -> PairRunner:
        if ranks not in self._runners:
            record, finished = partial(self.results.add, ranks), self.results.by_pair[ranks]
            self._runners[ranks] = PairRunner(
                self.context, ranks, record, finished, self.results.note_unseen_allocation
            )
        return self._runners[ranks]
