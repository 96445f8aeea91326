"""Comparing two columns of the matrix, to see what a change of settings did to each cell."""

from collections.abc import Mapping
from statistics import median
from typing import NamedTuple, TypeAlias

from ucxdiag.fix.confirmation import MIN_RUNS_PER_SIDE
from ucxdiag.model.cell import Cell, CellKey, is_much_slower, turns_into_wrong_data

#: The cells of one column, on every pair of ranks.
ColumnCells: TypeAlias = Mapping[CellKey, Cell]


class Effect(NamedTuple):
    """The cells of a column, sorted by what a change did to them."""

    #: Cells that always failed before, and always pass with the change.
    cured: list[Cell]
    #: Cells that always passed before, and fail or cannot run with the change.
    broken: list[Cell]
    #: Cells that fail on either side, and are neither cured nor broken.
    remaining: list[Cell]
    sped_up: list[Cell]
    slowed: list[Cell]
    #: Cells that pass on both sides, at about the same speed.
    unchanged: list[Cell]
    #: Those of the remaining cells whose visible failure has turned into wrong data.
    corrupted: list[Cell]

    @property
    def improves(self) -> bool:
        """Whether the change helps some cell and breaks none."""
        return bool(self.cured or self.sped_up) and not self.broken


def compare_columns(before: ColumnCells, after: ColumnCells) -> Effect:
    """Sort the cells of `before` by how they fare in `after`.

    An intermittent failure is never called cured. A cell that `after` lacks, for example because
    its rank was lost, is left out.
    """
    effect = Effect([], [], [], [], [], [], [])
    for key, old in before.items():
        if (new := after.get(key)) is None:
            continue
        passes = new.verdict == "pass" and not new.failures
        if old.verdict == "pass" and not old.failures:
            if not passes:
                (effect.remaining if _failed_by_chance(new) else effect.broken).append(old)
            elif _is_much_faster(new, old):
                effect.sped_up.append(old)
            elif _is_much_faster(old, new):
                effect.slowed.append(old)
            else:
                effect.unchanged.append(old)
        elif old.failed and passes and not old.intermittent:
            effect.cured.append(old)
        elif old.failures or new.failed:
            effect.remaining.append(old)
            if turns_into_wrong_data(old, new):
                effect.corrupted.append(old)
    return effect


def does_better(before: Cell, after: Cell | None) -> bool:
    """Whether another run of a cell's case is free of its failure, or is much faster."""
    return after is not None and compare_columns({before.key: before}, {before.key: after}).improves


def _is_much_faster(cell: Cell, other: Cell) -> bool:
    if cell.route and other.route and (cell.has_slow_route or other.has_slow_route):
        return other.has_slow_route and cell.route.is_better_than(other.route)
    return cell.measures_bandwidth and is_much_slower(other.bandwidth, cell.bandwidth)


def _failed_by_chance(cell: Cell) -> bool:
    """A single failure in many runs is reported, but is not blamed on the change."""
    return cell.failures == 1 and cell.runs > MIN_RUNS_PER_SIDE


def bandwidth_ratio(before: ColumnCells, after: ColumnCells) -> float | None:
    """Return the median of bandwidth after over bandwidth before, for GPU cells timed in both."""
    ratios = [
        new.bandwidth.median / old.bandwidth.median
        for key, old in before.items()
        if old.on_gpu and old.bandwidth and old.bandwidth.median
        if (new := after.get(key)) and new.bandwidth
    ]
    return round(median(ratios), 3) if ratios else None
