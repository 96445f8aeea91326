"""Running a column of settings on every pair, each cell once however often it is asked for."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from ucxdiag.cluster.hub import RankLost
from ucxdiag.fix.comparison import Key, Outcomes
from ucxdiag.matrix.layout import Case, Column, Layout, spec_of
from ucxdiag.matrix.pair import PairRunner, Rules
from ucxdiag.model.cell import SITE_COLUMN, Cell, Ranks
from ucxdiag.model.plan import MAX_CELLS
from ucxdiag.model.settings import COMBINATIONS, Change, Variables


class Results:
    """Every finished cell of a run, by pair."""

    def __init__(self) -> None:
        self.by_pair: dict[Ranks, dict[str, Cell]] = defaultdict(dict)
        self._by_column: dict[str, dict[tuple[Ranks, str], Cell]] = defaultdict(dict)
        self.listeners: list[Callable[[], None]] = []
        #: How many cells have been asked for so far, and how many of them have finished.
        self.expected = self.finished = 0

    def add(self, ranks: Ranks, cells: list[Cell]) -> None:
        """A later result for the same cell replaces the earlier one."""
        for cell in cells:
            cell.ranks = list(ranks)
            self.finished += cell.id not in self.by_pair[ranks]
            self.by_pair[ranks][cell.id] = self._by_column[cell.column][cell.key] = cell
        if cells:
            for listener in self.listeners:
                listener()

    def column(self, name: str) -> Outcomes:
        return self._by_column[name]

    def worst(self) -> list[Cell]:
        """One cell for each id."""
        cells: dict[str, Cell] = {}
        for by_id in self.by_pair.values():
            for key, cell in by_id.items():
                if key not in cells or _badness(cell) > _badness(cells[key]):
                    cells[key] = cell
        return list(cells.values())


def _badness(cell: Cell) -> tuple[bool, bool, bool, bool, float]:
    slowness = -cell.bandwidth.median if cell.bandwidth else 0.0
    return cell.failed, bool(cell.failures), cell.tested, cell.has_slow_route, slowness


class Columns:
    def __init__(self, layout: Layout, rules: Rules, pairs: list[Ranks], results: Results) -> None:
        self.layout, self.pairs, self.results, self._rules = layout, pairs, results, rules
        self._runners: dict[Ranks, PairRunner] = {}
        self._turns: dict[str, asyncio.Lock] = {}
        self._known: dict[str, Column] = {column.name: column for column in layout.columns}
        self._cells = len(layout.cases) * len(layout.columns)
        installations = [rules.hub.surveys[rank].host.ucx for pair in pairs for rank in pair]
        self._sites = {
            frozenset((one.name, one.value) for one in ucx.settings) for ucx in installations
        }
        #: With no cache, or with the guard, there is no bug for the control to provoke.
        self._bug_back: Variables = {
            name: value
            for name, value in COMBINATIONS[0].items()
            if any(ucx.turns_off(name) for ucx in installations)
        }
        if any(survey.guard.in_use for survey in rules.hub.surveys.values()):
            self._bug_back |= Change(guard=False).as_settings()

    @property
    def lost_a_rank(self) -> bool:
        """Whether some of the pairs can run nothing more."""
        return any(self._rules.hub.lost.keys() & pair for pair in self.pairs)

    def changed(self, change: Variables) -> Variables:
        """The part of a change that alters something on some host."""
        return {
            name: value
            for name, value in change.items()
            if not all((name, value) in site for site in self._sites)
        }

    async def run(
        self, column: Column, cases: list[Case] | None = None, pairs: list[Ranks] | None = None
    ) -> Outcomes:
        """By default every case on every pair."""
        changed = self.changed(column.change)
        if column.purpose == "control":
            changed |= self._bug_back
        if column.change and not changed:  # The site has made this change already.
            return self.results.column(SITE_COLUMN)
        if column.name not in self._known:
            self._cells += len(self.layout.cases)
            if self._cells > MAX_CELLS:  # A larger report could not be read back.
                return {}
        column = self._known.setdefault(column.name, column)
        specs = [spec_of(case, column, changed) for case in cases or self.layout.cases]
        async with (
            self._turns.setdefault(column.name, asyncio.Lock()),
            asyncio.TaskGroup() as group,
        ):
            for ranks in pairs or self.pairs:
                done = self.results.by_pair[ranks]
                if missing := [spec for spec in specs if spec.id not in done]:
                    self.results.expected += len(missing)
                    group.create_task(_unless_lost(self._runner(ranks).run(missing)))
        return self.results.column(column.name)

    async def rerun(self, column: Column, key: Key, *, timed: bool = False) -> Cell | None:
        """One more run of a finished cell, in fresh processes. None where a rank is lost."""
        try:
            cell = self.results.column(column.name)[key]
            return await self._runner(key[0]).rerun(cell, timed=timed)
        except RankLost:
            return None

    def _runner(self, ranks: Ranks) -> PairRunner:
        if ranks not in self._runners:
            record, finished = partial(self.results.add, ranks), self.results.by_pair[ranks]
            self._runners[ranks] = PairRunner(self._rules, ranks, record, finished)
        return self._runners[ranks]


async def _unless_lost(work: Awaitable[None]) -> None:
    """The hub has noted the loss; the other pairs go on."""
    try:
        await work
    except* RankLost:
        pass
