"""Finding the faults that a change leaves, and trying other changes on a few of their cells.

Running all the site's cells under every candidate would take far too long.
"""

from collections import defaultdict
from collections.abc import Hashable

from ucxdiag.fix.comparison import does_better
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.layout import Column
from ucxdiag.model.cell import Cell, CellKey
from ucxdiag.model.settings import Change


class Screening:
    """Cheap trials of changes on the site's cells. They choose candidates, and prove nothing."""

    def __init__(self, cells: SiteCells) -> None:
        self._cells, self._columns = cells, cells.columns
        #: The single runs that have been made, which are not in the report.
        self._runs: dict[tuple[Change, CellKey], Cell | None] = {}

    async def find_faults(self, change: Change) -> dict[Hashable, list[Cell]]:
        """Return the cells that fail or are slow under a change, by kind, the worst kind first.

        A failure counts only if the site's own cell got as far. Otherwise there would be nothing to
        confirm its cure against.
        """
        site, kinds = self._cells.baseline, defaultdict[Hashable, list[Cell]](list)
        faulty = [
            cell
            for key, cell in (await self._cells.run(change)).items()
            if key in site and not (cell.intermittent or site[key].intermittent)
            if self._cells.rate_slowness(cell) or (cell.failed and _got_as_far(site[key], cell))
        ]
        order = {case.name: index for index, case in enumerate(self._columns.layout.cases)}
        faulty.sort(
            key=lambda cell: (not cell.failed, cell.tested, not cell.core, order[cell.case])
        )
        for cell in faulty:
            is_common = cell.core if cell.failed else cell.plain_memory
            kinds[cell.transport, cell.finding, is_common].append(cell)
        return kinds

    def choose_sample(self, faulty: list[Cell]) -> Cell:
        """Return the cell on which to screen changes: if possible, one that a bare stack helps."""

        def preference(cell: Cell) -> tuple[bool, bool]:
            bare = self._columns.results.get_bare_cell(cell)
            return not does_better(cell, bare), bare is None

        return min(faulty, key=preference)

    async def screen(self, change: Change, cell: Cell) -> bool:
        """Whether a faulty cell does better under a change, in one run of that cell alone."""
        columns = self._columns
        if change == columns.bare.change:
            return does_better(cell, await columns.run_bare_cell(cell))
        if (change, cell.key) not in self._runs:
            finished = columns.results.column(Column(change, "fix").name).get(cell.key)
            self._runs[change, cell.key] = finished or await columns.try_once(change, cell)
        return does_better(cell, self._runs[change, cell.key])

    async def helps_any(self, change: Change, faulty: list[Cell]) -> bool:
        """Whether one of the faulty cells does better under a change. No other case is run."""
        if any(does_better(cell, self._runs.get((change, cell.key))) for cell in faulty):
            return True
        cases = list(dict.fromkeys(map(self._columns.get_case, faulty)))
        pairs = list(dict.fromkeys(cell.pair for cell in faulty))
        after = await self._columns.run(Column(change, "fix"), cases, pairs)
        return any(does_better(cell, after.get(cell.key)) for cell in faulty)


def _got_as_far(site: Cell, other: Cell) -> bool:
    return site.tested or (site.failed and not other.tested)
