"""What a change of settings did, cell by cell."""

from collections.abc import Mapping
from statistics import median
from typing import NamedTuple, TypeAlias

from ucxdiag.fix.confirmation import MIN_TURNS
from ucxdiag.model.cell import Cell, is_much_slower

#: A pair of ranks and a cell's case.
Key: TypeAlias = tuple[tuple[int, int], str]
#: One column's cells.
Outcomes: TypeAlias = Mapping[Key, Cell]


class Effect(NamedTuple):
    cured: list[Cell]
    #: Cells that always passed before, and now fail or cannot run.
    broken: list[Cell]
    #: Cells that failed before or fail now, and are neither cured nor broken.
    remaining: list[Cell]
    sped_up: list[Cell]
    slowed: list[Cell]
    #: Cells that pass, as fast as before.
    unchanged: list[Cell]
    #: Those of the remaining whose crash has become wrong data.
    silenced: list[Cell]

    @property
    def improves(self) -> bool:
        return bool(self.cured or self.sped_up) and not self.broken


def compare(before: Outcomes, after: Outcomes) -> Effect:
    """The lists hold the cells of `before`. One that comes and goes is never called cured."""
    effect = Effect([], [], [], [], [], [], [])
    for key, old in before.items():
        if (new := after.get(key)) is None:  # It was not run: a rank was lost, for one.
            continue
        passes = new.verdict == "pass" and not new.failures
        if old.verdict == "pass" and not old.failures:
            if not passes:
                (effect.remaining if _stray(new) else effect.broken).append(old)
            elif _much_faster(new, old):
                effect.sped_up.append(old)
            elif _much_faster(old, new):
                effect.slowed.append(old)
            else:
                effect.unchanged.append(old)
        elif old.failed and passes and not old.intermittent:
            effect.cured.append(old)
        elif old.failures or new.failed:
            effect.remaining.append(old)
            if new.verdict == "corrupt" != old.verdict:
                effect.silenced.append(old)
    return effect


def _much_faster(one: Cell, other: Cell) -> bool:
    if one.route and other.route and one.has_slow_route != other.has_slow_route:
        return other.has_slow_route
    return one.operation == "bandwidth" and is_much_slower(other.bandwidth, one.bandwidth)


def _stray(cell: Cell) -> bool:
    """One failure that many more runs did not repeat is reported, but not put down to a change."""
    return cell.failures == 1 and cell.runs > MIN_TURNS


def bandwidth_ratio(before: Outcomes, after: Outcomes) -> float | None:
    ratios = [
        new.bandwidth.median / old.bandwidth.median
        for key, old in before.items()
        if old.on_gpu and old.bandwidth and old.bandwidth.median
        if (new := after.get(key)) and new.bandwidth
    ]
    return round(median(ratios), 3) if ratios else None
