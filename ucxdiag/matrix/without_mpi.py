"""Telling MPI's failures from UCX's, by running the same cell again over libucp alone."""

import asyncio
from collections.abc import Iterable

from ucxdiag.axes import OPERATIONS
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.layout import SITE, Case, Layout
from ucxdiag.matrix.pair import RunContext
from ucxdiag.model.cell import Cell


async def rerun_without_mpi(context: RunContext, site_cells: Iterable[Cell]) -> list[Cell]:
    """For each cause that fails MPI's cells, run one of them over `ucp` on the same pair."""
    samples: dict[str | None, Cell] = {}
    for cell in sorted(site_cells, key=lambda cell: (not cell.core, not cell.plain)):
        always_fails = cell.failed and not cell.intermittent
        if cell.transport == "mpi" and always_fails and OPERATIONS[cell.operation].runs_over("ucp"):
            samples.setdefault(cell.finding, cell)

    async def rerun(cell: Cell) -> Iterable[Cell]:
        case = Case("ucp", cell.allocator, cell.peer_allocator, cell.order, cell.operation)
        columns = ColumnRunner(Layout([case], [SITE], []), context, [cell.pair])
        return (await columns.run(SITE)).values()

    reruns = await asyncio.gather(*map(rerun, samples.values()))
    return [cell for cells in reruns for cell in cells]
