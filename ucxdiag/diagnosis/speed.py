"""Findings from bandwidth cells. Slow is judged against what this very stack can do."""

from collections import defaultdict
from collections.abc import Iterator

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.diagnosis.effects import allocators_of, much_slower
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import describe

#: Memory that CUDA IPC cannot share goes through staging buffers.
_BY_ALLOCATOR = {
    "async": "async-vmm-ipc",
    "async-ptsz": "async-vmm-ipc",
    "vmm": "async-vmm-ipc",
    "managed": "managed-memory",
}
_USE_PLAIN_MEMORY = (
    "Where bandwidth matters, allocate message buffers with cudaMalloc "
    "(CUDA.jl: `export JULIA_CUDA_MEMORY_POOL=none`; PyTorch: no expandable_segments)."
)


def speed_findings(cells: list[Cell]) -> Iterator[Finding]:
    measured = [cell for cell in cells if cell.bandwidth and cell.on_gpu]
    best_in_column: dict[tuple[str, str], Cell] = {}
    best_of_case: dict[str, Cell] = {}
    for cell in sorted(measured, key=_rate):
        best_in_column[cell.transport, cell.column] = best_of_case[cell.case] = cell
    slow: dict[tuple[str, bool], list[tuple[Cell, Cell]]] = defaultdict(list)
    for cell in measured:
        other_settings = best_of_case[cell.case]
        other_allocator = best_in_column[cell.transport, cell.column]
        if much_slower(cell.bandwidth, other_settings.bandwidth):
            slow["slow-path", cell.site].append((cell, other_settings))
        elif cell.site and much_slower(cell.bandwidth, other_allocator.bandwidth):
            slow[_BY_ALLOCATOR.get(cell.allocator, "slow-path"), True].append(
                (cell, other_allocator)
            )
    for (cause, site), comparisons in slow.items():
        victims = [cell for cell, _ in comparisons]
        yield finding(
            cause,
            severity="warning" if site else "info",
            summary=f"With {describe(victims[0].settings)}, {allocators_of(victims)} buffers "
            "arrive intact but off the fast path. UCX logs nothing about it.",
            evidence=[f"{_words(cell)}, against {_words(best)}" for cell, best in comparisons[:4]],
            next_step=None if cause == "slow-path" else _USE_PLAIN_MEMORY,
            cells=[cell.id for cell in victims],
        )


def _rate(cell: Cell) -> float:
    return cell.bandwidth.median if cell.bandwidth else 0.0


def _words(cell: Cell) -> str:
    return f"{_rate(cell):.1f} GB/s for {cell.allocator} with {describe(cell.settings)}"
