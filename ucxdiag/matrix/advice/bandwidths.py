"""Getting bandwidths that can be compared: a stack to compare with, and enough timings."""

import asyncio
from collections.abc import Mapping

from ucxdiag.findings.regressions import has_bandwidth_fallen
from ucxdiag.matrix.attempts import TIMINGS_IF_SLOW
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.layout import Column
from ucxdiag.model.cell import BARE_COLUMN, SITE_COLUMN, Cell, get_median_bandwidth
from ucxdiag.model.settings import DOUBTFUL_SLOWDOWN

#: How often the bare stack is timed where no route is known to go by.
_BARE_TIMINGS = 3


async def compare_with_bare_stack(columns: ColumnRunner) -> list[Cell]:
    """Settle the site's bandwidths against the bare stack's, and return the cells compared with.

    Some stacks do not work without one of the site's variables. The comparison is then with the
    bare stack plus that variable.
    """
    results, bare, column = columns.results, columns.bare.change, BARE_COLUMN
    cases = [columns.get_case(cell) for cell in _list_timed(columns, SITE_COLUMN)]
    for change in filter(None, map(bare.without, bare.variables)):
        if not cases or _list_timed(columns, column):
            break
        nearly_bare = Column(change, "drop")
        await columns.run(nearly_bare, list(dict.fromkeys(cases)))
        column = nearly_bare.name
    await settle_bandwidths(columns, column)
    return [cell for cell in results.column(column).values() if cell.bandwidth]


async def retime_if_slower_than(before: Mapping[str, Cell], columns: ColumnRunner) -> None:
    """Time each of the site's cells again while it seems slower than a baseline's of that id."""
    site = columns.results.site_column
    for key in [key for key, cell in site.items() if cell.id in before]:
        for _ in range(TIMINGS_IF_SLOW - 1):
            if has_bandwidth_fallen(before[site[key].id], site[key]):
                await columns.rerun(site[key], timed=True)


def _list_timed(columns: ColumnRunner, column: str) -> list[Cell]:
    return [cell for cell in columns.results.column(column).values() if cell.has_gpu_bandwidth]


async def settle_bandwidths(columns: ColumnRunner, column: str) -> None:
    """Time each doubtful cell of a column, and of the site's, in turn with the faster cell."""
    for name in dict.fromkeys([column, SITE_COLUMN]):
        timed = _list_timed(columns, name)
        # A slow route is a finding whatever the timings say.
        await asyncio.gather(*(_settle(columns, cell) for cell in timed if not cell.has_slow_route))


async def _settle(columns: ColumnRunner, cell: Cell) -> None:
    latest = columns.results.by_pair[cell.pair]
    bare = columns.results.get_bare_cell(cell)
    # One unlucky timing of the bare stack would hide a slow site.
    if cell.site and not cell.route and bare and bare.settings and bare.has_gpu_bandwidth:
        await asyncio.gather(*(columns.rerun(bare) for _ in range(bare.runs, _BARE_TIMINGS)))
    for _ in range(TIMINGS_IF_SLOW):
        cell = latest[cell.id]
        fastest = max(_list_comparable(cell, columns), key=get_median_bandwidth, default=cell)
        speed, best_speed = get_median_bandwidth(cell), get_median_bandwidth(fastest)
        is_doubtful = cell.has_gpu_bandwidth and speed * DOUBTFUL_SLOWDOWN < best_speed
        if not is_doubtful or min(cell.runs, fastest.runs) >= TIMINGS_IF_SLOW:
            return
        await asyncio.gather(columns.rerun(cell), columns.rerun(fastest))


def _list_comparable(cell: Cell, columns: ColumnRunner) -> list[Cell]:
    """Return the timed cells that a finding could compare it with and that have no better route."""
    return [
        other
        for other in columns.results.by_pair[cell.pair].values()
        if other.case == cell.case or (cell.site and other.site)
        if (other.transport, other.operation) == (cell.transport, cell.operation)
        if other.has_gpu_bandwidth
        if not (other.route and cell.route and other.route.is_better_than(cell.route))
    ]
