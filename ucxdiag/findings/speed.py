"""Findings from the cells that passed slowly: by their route, or beside faster ones."""

from collections import defaultdict
from collections.abc import Iterator

from ucxdiag.axes import ALLOCATORS, OPERATIONS
from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.culprits import on_hosts
from ucxdiag.model.cell import Cell, is_much_slower, name_allocators
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe
from ucxdiag.model.stack import Ucx
from ucxdiag.text import some

_PLAIN_MEMORY = (
    "allocate message buffers with cudaMalloc (PyTorch: "
    "`export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False,backend:native`; "
    "CUDA.jl: `export JULIA_CUDA_MEMORY_POOL=none`)."
)
_PIPELINE = "UCX_RMA_PPLN_ENABLE"
#: What those switches select.
_FROM_CUDA_MALLOC = {"runtime", "driver", "runtime-dlsym", "driver-dlsym", "cupy", "torch"}


def speed_findings(report: Report) -> Iterator[Finding]:
    crawling = [cell for cell in report.cells if cell.site and cell.has_slow_route]
    if crawling:
        yield _by_route(crawling, report)
    yield from _by_timing(
        [cell for cell in report.cells if not (cell.site and cell.has_slow_route)]
    )
    forced = [cell for cell in report.cells if cell.site and cell.on_gpu and cell.route]
    if forced := [cell for cell in forced if cell.route and cell.route.unavoidable]:
        yield finding(
            "slow-path",
            severity="info",
            summary="Between hosts that have no RDMA, GPU buffers are sent in pieces over "
            f"{some(lane for cell in forced if cell.route for lane in cell.route.lanes)}.",
            next_step="Nothing, if these hosts have no faster network.",
        )


def _by_route(cells: list[Cell], report: Report) -> Finding:
    by_way: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_way[f"{cell.transport} {cell.operation}"].append(cell)
    lanes = some(lane for cell in cells if cell.route for lane in cell.route.lanes)
    victims = "; ".join(f"{way} of {name_allocators(few)}" for way, few in list(by_way.items())[:4])
    timed_first = sorted(cells, key=lambda cell: not cell.bandwidth)
    return finding(
        "slow-path",
        summary=f"GPU memory takes a slow software route, over {lanes}{_where(report)}. The data "
        f"is right, and UCX logs nothing. It affects {victims}.",
        evidence=[_route_words(cell) for cell in timed_first[:4]],
        next_step=_next_step(cells, report),
        cells=[cell.id for cell in cells],
    )


def _where(report: Report) -> str:
    """In a sweep, the hosts of the slow pairs, unless that is all of them."""
    slow = [
        pair for pair in report.pairs if any(one.site and one.has_slow_route for one in pair.cells)
    ]
    hosts = {host for pair in slow for host in pair.hosts}
    if hosts < {host for pair in report.pairs for host in pair.hosts}:
        return f", in pairs{on_hosts(sorted(hosts))}"
    return ""


def _route_words(cell: Cell) -> str:
    assert cell.route
    speed = f", {cell.bandwidth.median:.2f} GB/s" if cell.bandwidth else ""
    return f"{cell.id}: {cell.route.protocol} | {', '.join(cell.route.lanes)}{speed}"


def _next_step(cells: list[Cell], report: Report) -> str | None:
    advice, change = report.recommendation, report.verified_variables
    helped = set(advice.sped_up) if advice and change else set()
    fixed = [cell for cell in cells if cell.id in helped]
    left = [cell for cell in cells if cell.id not in helped]
    steps = [f"Apply the verified fix: `{describe(change)}`."] if fixed else []
    if not left:
        return steps[0]
    if not report.complete:
        return "Finish the run with `--resume REPORT` to look for a fix."
    steps.append(f"No setting that was tried helps {name_allocators(left)}.")
    if other_memory := way_round(left, report):
        steps += other_memory
    elif any(cell.allocator in _FROM_CUDA_MALLOC for cell in left):
        steps.append(
            "Nor is any allocator fast. Within a host, UCX needs cuda_ipc, and each process has to "
            "see its peer's GPU and share its IPC and PID namespaces. Between hosts it needs RDMA."
        )
    else:
        steps.append("Run again with `--allocator driver` to see whether plain memory is faster.")
    if any(_may_pipeline(cell, report) for cell in left):
        steps.append(f"Or try UCX's optional pipeline for one-sided calls: `--vary {_PIPELINE}=y`.")
    return " ".join(steps)


def way_round(left: list[Cell], report: Report) -> list[str]:
    """The allocators that are fast where these cells stay slow, and how to select one."""
    change, ways = report.verified_variables, {(cell.transport, cell.operation) for cell in left}
    best = [
        cell
        for cell in report.cells
        if cell.settings == change and (cell.transport, cell.operation) in ways and cell.on_gpu
    ]
    slow = {one.allocator for one in best if one.failed or one.has_slow_route or not one.route}
    if not (fast := [cell for cell in best if cell.allocator not in slow]):
        return []
    plain = any(cell.allocator in _FROM_CUDA_MALLOC for cell in fast)
    return [
        f"Fast here{' with the fix' if change else ''}: {name_allocators(fast)}.",
        *([f"So {_PLAIN_MEMORY}"] if plain else []),
    ]


def _may_pipeline(cell: Cell, report: Report) -> bool:
    """The search leaves it out: it changes every one-sided call, also on networks not tested."""
    tried = _PIPELINE in report.plan.vary or _PIPELINE in cell.environment
    release = Ucx(version=cell.ucx_version).release
    return OPERATIONS[cell.operation].one_sided and release >= (1, 22) and not tried


def _by_timing(cells: list[Cell]) -> Iterator[Finding]:
    measured = [cell for cell in cells if cell.on_gpu and cell.operation == "bandwidth"]
    measured = [cell for cell in measured if cell.bandwidth]
    best_in_column: dict[tuple[str, str], Cell] = {}
    best_of_case: dict[str, Cell] = {}
    for cell in sorted(measured, key=_rate):
        best_in_column[cell.transport, cell.column] = best_of_case[cell.case] = cell
    slow: dict[tuple[str, bool], list[tuple[Cell, Cell]]] = defaultdict(list)
    for cell in measured:
        other_settings = best_of_case[cell.case]
        other_allocator = best_in_column[cell.transport, cell.column]
        if is_much_slower(cell.bandwidth, other_settings.bandwidth):
            slow["slow-path", cell.site].append((cell, other_settings))
        elif cell.site and is_much_slower(cell.bandwidth, other_allocator.bandwidth):
            slow[ALLOCATORS[cell.allocator].if_slow, True].append((cell, other_allocator))
    for (cause, site), comparisons in slow.items():
        victims = [cell for cell, _ in comparisons]
        yield finding(
            cause,
            severity="warning" if site else "info",
            summary=f"With {describe(victims[0].settings)}, {name_allocators(victims)} buffers "
            "arrive intact but off the fast path. UCX logs nothing about it.",
            evidence=[f"{_words(cell)}, against {_words(best)}" for cell, best in comparisons[:4]],
            next_step=None if cause == "slow-path" else f"Where bandwidth matters, {_PLAIN_MEMORY}",
            cells=[cell.id for cell in victims],
        )


def _rate(cell: Cell) -> float:
    return cell.bandwidth.median if cell.bandwidth else 0.0


def _words(cell: Cell) -> str:
    return f"{_rate(cell):.1f} GB/s for {cell.allocator} with {describe(cell.settings)}"
