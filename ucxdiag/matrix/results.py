"""Every finished cell of a run, by pair."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from ucxdiag.diagnosis.effects import Outcomes
from ucxdiag.model.cell import Cell

Ranks: TypeAlias = tuple[int, int]


class Results:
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
            self.by_pair[ranks][cell.id] = self._by_column[cell.column][ranks, cell.case] = cell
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


def _badness(cell: Cell) -> tuple[bool, bool, bool, float]:
    slowness = -cell.bandwidth.median if cell.bandwidth else 0.0
    return cell.failed, bool(cell.failures), cell.tested, slowness
