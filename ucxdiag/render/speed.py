"""How fast plain GPU memory moves with the site's settings, beside the same with none of them."""

from ucxdiag.model.cell import BARE_COLUMN, Cell
from ucxdiag.model.report import Report


def list_speeds(report: Report) -> list[str]:
    """Return a line for each transport that was timed, and one for MPI's default path."""
    lines = _list_timed(report.cells, "")
    if mpi := report.site_mpi:
        lines += _list_timed([*mpi.cells, *mpi.bare_cells], f" through {mpi.path}")
    return lines


def describe_speed(cell: Cell) -> str:
    """Return a timed cell's bandwidth, with its route if that is known."""
    assert cell.bandwidth
    speed = cell.bandwidth.median
    figure = f"{speed:.2f}" if speed < 10 else f"{speed:.0f}"
    return f"{figure} GB/s, {cell.route or 'route unknown'}"


def _list_timed(cells: list[Cell], path: str) -> list[str]:
    timed = [cell for cell in cells if cell.operation == "bandwidth" and cell.bandwidth]
    bare = {cell.case: cell for cell in timed if cell.column == BARE_COLUMN and cell.settings}
    lines: dict[str, str] = {}
    for cell in timed:
        if cell.site and cell.plain_memory:
            line = f"{cell.transport} {cell.transfer}{path}: {describe_speed(cell)}."
            if cell.case in bare:
                line += f" With none of the site's variables: {describe_speed(bare[cell.case])}."
            lines.setdefault(cell.transport, line)
    return list(lines.values())
