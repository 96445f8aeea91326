"""Telling MPI's failures from UCX's: the same cell again, over libucp alone."""

import asyncio
from collections.abc import Iterable

from ucxdiag.axes import OPERATIONS
from ucxdiag.matrix.columns import Columns, Results
from ucxdiag.matrix.layout import SITE, Case, Layout
from ucxdiag.matrix.pair import Rules
from ucxdiag.model.cell import Cell


async def without_mpi(rules: Rules, site_cells: Iterable[Cell]) -> list[Cell]:
    """One cell stands for each cause, on the pair where it failed."""
    samples: dict[str | None, Cell] = {}
    for cell in sorted(site_cells, key=lambda cell: (not cell.core, not cell.plain)):
        steady = cell.transport == "mpi" and cell.failed and not cell.intermittent
        if steady and OPERATIONS[cell.operation].runs_over("ucp"):
            samples.setdefault(cell.finding, cell)

    async def twin(cell: Cell) -> Iterable[Cell]:
        case = Case("ucp", cell.allocator, cell.peer_allocator, cell.order, cell.operation)
        columns = Columns(Layout([case], [SITE], []), rules, [cell.key[0]], Results())
        return (await columns.run(SITE)).values()

    return [one for cells in await asyncio.gather(*map(twin, samples.values())) for one in cells]
