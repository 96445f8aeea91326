"""How fast plain GPU memory moves with the site's settings, and by which route, in plain words."""

from ucxdiag.model.cell import BARE_COLUMN, Cell, is_much_slower
from ucxdiag.model.report import Report
from ucxdiag.model.routes import Route
from ucxdiag.render.cells import name_operation
from ucxdiag.text import join_names


def list_speeds(report: Report) -> list[str]:
    """Return a line for the first transport, MPI's default path, a KV cache, and any slow one."""
    timed = _list_timed(report.cells)
    shown = [
        cell
        for cell in timed
        if cell is timed[0] or cell.has_slow_route or cell.operation != "bandwidth"
    ]
    lines = {_name_transfer(cell): _compare_with_bare(cell, report.cells) for cell in shown}
    # The fix's own line has the speed of one large message, which small blocks come nowhere near.
    of_blocks = {cell.case for cell in shown if cell.operation != "bandwidth"}
    for cell in report.cells if report.verified_variables else []:
        if cell.case in of_blocks and cell.bandwidth and cell.settings == report.verified_variables:
            lines[_name_transfer(cell)] += f" With the fix: {describe_speed(cell)}."
    if mpi := report.site_mpi:
        for cell in _list_timed(mpi.cells):
            lines[mpi.path] = _compare_with_bare(cell, mpi.bare_cells)
    if list(lines) == ["mpi send"]:
        return list(lines.values())
    return [f"{name}: {line}" for name, line in lines.items()]


def describe_speed(cell: Cell) -> str:
    """Return a timed cell's bandwidth, with its route if that is known."""
    assert cell.bandwidth
    return f"{format_speed(cell.bandwidth.median)} GB/s, {describe_route(cell.route)}"


def format_speed(speed: float) -> str:
    """Return a bandwidth in GB/s, without the unit."""
    return f"{speed:.2f}" if speed < 10 else f"{speed:.0f}"


def describe_route(route: Route | None) -> str:
    """Return how a message travels, as a phrase that follows a speed or a verb."""
    if not route:
        return "by an unknown route"
    over = f" over {join_names(route.lanes, 3)}" if route.lanes else ""
    if route.kind == "zero-copy":
        return "directly by CUDA IPC" if route.uses_ipc else f"directly{over}"
    return "copied through UCX's buffers" if route.kind == "staged" else f"in small pieces{over}"


def _list_timed(cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.site and cell.plain_memory and cell.has_gpu_bandwidth]


def _name_transfer(cell: Cell) -> str:
    operation = cell.transfer if cell.operation == "bandwidth" else cell.operation
    return f"{cell.transport} {name_operation(cell.transport, operation)}"


def _compare_with_bare(cell: Cell, others: list[Cell]) -> str:
    """Return a cell's speed, and the bare stack's where the site's variables make a difference."""
    line = f"{describe_speed(cell)}."
    for bare in others:
        if (
            (bare.column, bare.case) == (BARE_COLUMN, cell.case)
            and bare.bandwidth
            and _differ(cell, bare)
        ):
            line += f" With none of the site's variables: {describe_speed(bare)}."
    return line


def _differ(first: Cell, second: Cell) -> bool:
    return (
        first.has_slow_route != second.has_slow_route
        or is_much_slower(first.bandwidth, second.bandwidth)
        or is_much_slower(second.bandwidth, first.bandwidth)
    )
