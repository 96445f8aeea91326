"""Timing cells again until noise cannot explain a difference between their bandwidths."""

import asyncio

from ucxdiag.matrix.attempts import TIMINGS_IF_SLOW
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.model.cell import SITE_COLUMN, Cell
from ucxdiag.model.settings import DOUBTFUL_SLOWDOWN

#: How often the bare stack is timed where no route is known to go by.
_BARE_TIMINGS = 3


async def settle_bandwidths(columns: ColumnRunner, column: str) -> None:
    """Time each doubtful cell of a column, and of the site's, in turn with the faster cell."""
    for name in dict.fromkeys([column, SITE_COLUMN]):
        timed = [cell for cell in columns.results.column(name).values() if _is_timed(cell)]
        # A slow route is a finding whatever the timings say.
        await asyncio.gather(*(_settle(columns, cell) for cell in timed if not cell.has_slow_route))


async def _settle(columns: ColumnRunner, cell: Cell) -> None:
    latest = columns.results.by_pair[cell.pair]
    bare = columns.results.get_bare_cell(cell)
    # One unlucky timing of the bare stack would hide a slow site.
    if cell.site and not cell.route and bare and bare.settings and _is_timed(bare):
        await asyncio.gather(*(columns.rerun(bare) for _ in range(bare.runs, _BARE_TIMINGS)))
    for _ in range(TIMINGS_IF_SLOW):
        cell = latest[cell.id]
        fastest = max(filter(_is_timed, _list_comparable(cell, columns)), key=_speed, default=cell)
        is_doubtful = _is_timed(cell) and _speed(cell) * DOUBTFUL_SLOWDOWN < _speed(fastest)
        if not is_doubtful or min(cell.runs, fastest.runs) >= TIMINGS_IF_SLOW:
            return
        await asyncio.gather(columns.rerun(cell), columns.rerun(fastest))


def _list_comparable(cell: Cell, columns: ColumnRunner) -> list[Cell]:
    """Return the cells that a finding could compare it with, unless a better route explains it."""
    return [
        other
        for other in columns.results.by_pair[cell.pair].values()
        if other.case == cell.case or (cell.site and other.site)
        if other.transport == cell.transport
        if not (other.route and cell.route and other.route.is_better_than(cell.route))
    ]


def _is_timed(cell: Cell) -> bool:
    return cell.operation == "bandwidth" and cell.on_gpu and cell.bandwidth is not None


def _speed(cell: Cell) -> float:
    return cell.bandwidth.median if cell.bandwidth else 0.0
