"""What a change of settings did, cell by cell."""

from collections.abc import Iterable, Mapping
from statistics import median
from typing import NamedTuple, TypeAlias

from ucxdiag.model.axes import ALLOCATORS
from ucxdiag.model.cell import Bandwidth, Cell

#: A pair of ranks and a cell's case.
Key: TypeAlias = tuple[tuple[int, int], str]
#: One column's cells.
Outcomes: TypeAlias = Mapping[Key, Cell]

#: Leaving the fast path costs a factor of ten or more; noise costs far less than this.
_SLOWDOWN = 3


class Effect(NamedTuple):
    cured: list[Cell]
    #: Cells that passed before, and now fail or cannot run.
    broken: list[Cell]
    #: Cells that failed before or fail now, and are neither cured nor broken.
    remaining: list[Cell]
    sped_up: list[Cell]
    slowed: list[Cell]
    #: Cells that pass, as fast as before.
    unchanged: list[Cell]

    @property
    def improves(self) -> bool:
        return bool(self.cured or self.sped_up) and not self.broken


def much_slower(one: Bandwidth | None, other: Bandwidth | None) -> bool:
    return bool(one and other and one.median * _SLOWDOWN < other.median and one.high < other.low)


def compare(before: Outcomes, after: Outcomes) -> Effect:
    """The lists hold the cells of `before`. One that comes and goes is never called cured."""
    effect = Effect([], [], [], [], [], [])
    for key, old in before.items():
        if (new := after.get(key)) is None:  # It was not run: a rank was lost, for one.
            continue
        passes = new.verdict == "pass" and not new.failures
        if old.verdict == "pass" and not old.failures:
            if not passes:
                effect.broken.append(old)
            elif much_slower(old.bandwidth, new.bandwidth):
                effect.sped_up.append(old)
            elif much_slower(new.bandwidth, old.bandwidth):
                effect.slowed.append(old)
            else:
                effect.unchanged.append(old)
        elif old.failed and passes and not old.intermittent:
            effect.cured.append(old)
        elif old.failures or new.failed:
            effect.remaining.append(old)
    return effect


def bandwidth_ratio(before: Outcomes, after: Outcomes) -> float | None:
    ratios = [
        new.bandwidth.median / old.bandwidth.median
        for key, old in before.items()
        if old.on_gpu and old.bandwidth and old.bandwidth.median
        if (new := after.get(key)) and new.bandwidth
    ]
    return round(median(ratios), 3) if ratios else None


def allocators_of(cells: Iterable[Cell]) -> str:
    """`driver-dlsym, cupy and vmm`"""
    present = {cell.allocator for cell in cells}
    *most, last = (name for name in ALLOCATORS if name in present)
    return f"{', '.join(most)} and {last}" if most else last
