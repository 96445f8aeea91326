"""Naming cells in a line, alone or in groups."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from ucxdiag.axes import TRANSPORTS
from ucxdiag.model.cell import Cell
from ucxdiag.text import join_names

K = TypeVar("K")
T = TypeVar("T")


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return the items in lists by their key, in the order in which the keys first occur."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def name_row(cell: Cell) -> str:
    """Return the cell's row in a grid: its allocator, or both if its two ranks differ."""
    return f"{cell.allocator}+{cell.peer_allocator}" if cell.peer_allocator else cell.allocator


def name_operation(transport: str, operation: str) -> str:
    """Return an operation's name as the transport's users know it, such as NIXL's READ."""
    names = TRANSPORTS[transport].operation_names if transport in TRANSPORTS else {}
    return names.get(operation, operation)


def describe_outcome(cell: Cell) -> str:
    """Return the cell's verdict, with the reason if it has one."""
    return f"{cell.verdict}: {cell.reason}" if cell.reason else cell.verdict


def summarise_cells(
    cells: Iterable[Cell], name_result: Callable[[Cell], str] = lambda cell: cell.verdict
) -> list[str]:
    """Return the cells in a few lines, such as `mpi send, bcast: async, vmm (segfault)`."""
    operations: dict[tuple[str, str], list[str]] = {}
    by_operation = group_by(cells, lambda cell: (cell.transport, cell.operation))
    for (transport, operation), group in by_operation.items():
        results = "; ".join(
            f"{join_names(map(name_row, alike))} ({result})"
            for result, alike in group_by(group, name_result).items()
        )
        operations.setdefault((transport, results), []).append(operation)
    return [
        f"{transport} {join_names(names)}: {results}"
        for (transport, results), names in operations.items()
    ]
