"""Findings from the cells that passed slowly, as their route or their bandwidth shows."""

from collections import defaultdict
from collections.abc import Iterator

from ucxdiag.axes import ALLOCATORS, OPERATIONS
from ucxdiag.findings.catalogue import FINISH_THE_RUN, finding
from ucxdiag.findings.culprits import on_hosts
from ucxdiag.model.cell import (
    Cell,
    describe_settings,
    get_median_bandwidth,
    is_much_slower,
    name_allocators,
)
from ucxdiag.model.finding import Finding
from ucxdiag.model.gpus import Link
from ucxdiag.model.releases import OneSidedPipeline, parse_release
from ucxdiag.model.report import Report
from ucxdiag.model.routes import Route
from ucxdiag.model.settings import Change, describe_variables
from ucxdiag.text import join_names

_USE_CUDA_MALLOC = (
    "allocate message buffers with cudaMalloc. PyTorch does so unless it is configured for "
    "expandable segments or cudaMallocAsync. CUDA.jl does so after "
    "`export JULIA_CUDA_MEMORY_POOL=none`."
)
_LINK_NAMES: dict[Link | None, str] = {"nvlink": "NVLink", "pcie": "peer access over PCIe"}
_PIPELINE_SWITCH = "UCX_RMA_PPLN_ENABLE"


def list_slow_cells(report: Report) -> list[Cell]:
    """Return the cells whose GPU memory takes a slow route with the site's settings."""
    return [cell for cell in report.cells if _is_slow_for_site(cell)]


def list_slow_cell_ids(report: Report) -> set[str]:
    """Return the ids of the cells that pass, but that a finding calls slow."""
    passing = {cell.id for cell in report.cells if cell.verdict == "pass"}
    causes = {allocator.slow_finding for allocator in ALLOCATORS.values()}
    return passing & {
        cell_id for found in report.findings if found.id in causes for cell_id in found.cells
    }


def is_slow_site(found: Finding) -> bool:
    """Whether a finding says that transfers are slow with the site's settings."""
    return found.id == "slow-path" and found.severity == "warning"


def _is_slow_for_site(cell: Cell) -> bool:
    return cell.site and cell.has_slow_route


def find_slow_transfers(report: Report) -> Iterator[Finding]:
    """Yield findings about slow routes, and about cells that are far slower than similar ones."""
    if slow_cells := list_slow_cells(report):
        yield _build_route_finding(slow_cells, report)
    yield from _compare_bandwidths(report)
    yield from _compare_default_path(report)
    routes = [cell.route for cell in report.cells if cell.site and cell.on_gpu and cell.route]
    if unavoidable := [route for route in routes if route.unavoidable]:
        yield finding(
            "slow-path",
            severity="info",
            summary="Between hosts that have no RDMA, GPU buffers are sent in pieces over "
            f"{join_names(lane for route in unavoidable for lane in route.lanes)}.",
            next_step="Nothing, if these hosts have no faster network.",
        )


def _build_route_finding(cells: list[Cell], report: Report) -> Finding:
    by_transfer: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_transfer[f"{cell.transport} {cell.transfer}"].append(cell)
    how = describe_slow_routes(
        [cell.route for cell in cells if cell.route], _name_slow_hosts(report)
    )
    affected = "; ".join(
        f"{transfer} of {name_allocators(group)}"
        for transfer, group in list(by_transfer.items())[:4]
    )
    timed_first = sorted(cells, key=lambda cell: not cell.bandwidth)
    return finding(
        "slow-path",
        summary=f"GPU memory {how}. "
        f"The data is right, and UCX logs nothing. It affects {affected}.",
        evidence=[_describe_route(cell) for cell in timed_first[:4]],
        next_step=_choose_advice(cells, report),
        cells=[cell.id for cell in cells],
    )


def describe_slow_routes(routes: list[Route], where: str = "") -> str:
    """Return what is wrong with these routes and the likely cause, as a phrase with a verb."""
    lanes = join_names(lane for route in routes for lane in route.lanes)
    how = "does without CUDA IPC"
    if any(route.kind == "software" for route in routes):
        how = f"takes a slow software route, over {lanes}"
    elif any(route.kind == "staged" for route in routes):
        how = "is copied through UCX's own buffers, and not sent directly"
    elif any(route.uses_adapters for route in routes):
        how = f"goes through the network adapters within a host, over {lanes}"
    link = next((route.unused_link for route in routes if route.unused_link), None)
    obstacle = next((route.ipc_obstacle for route in routes if route.ipc_obstacle), "")
    despite = f", although the GPUs have {_LINK_NAMES[link]}" if link in _LINK_NAMES else ""
    return f"{how}{where}{despite}" + (f", probably because {obstacle}" if obstacle else "")


def _name_slow_hosts(report: Report) -> str:
    """Return a phrase with the hosts of a sweep's slow pairs, unless those are all of its hosts."""
    slow_pairs = [pair for pair in report.pairs if any(map(_is_slow_for_site, pair.cells))]
    hosts = {host for pair in slow_pairs for host in pair.hosts}
    if hosts < {host for pair in report.pairs for host in pair.hosts}:
        return f", in pairs{on_hosts(sorted(hosts))}"
    return ""


def _describe_route(cell: Cell) -> str:
    assert cell.route
    speed = f", {cell.bandwidth.median:.2f} GB/s" if cell.bandwidth else ""
    return f"{cell.id}: {cell.route.protocol} | {', '.join(cell.route.lanes)}{speed}"


def _choose_advice(cells: list[Cell], report: Report) -> str:
    fix, variables = report.recommendation, report.verified_variables
    sped_up = set(fix.sped_up) if fix and variables else set()
    still_slow = [cell for cell in cells if cell.id not in sped_up]
    apply_fix = _advise_fix(report)
    if not still_slow:
        return apply_fix
    if not report.complete:
        return FINISH_THE_RUN
    steps = [apply_fix] if len(still_slow) < len(cells) else []
    steps.append(f"No setting that was tried helps {name_allocators(still_slow)}.")
    if alternatives := suggest_fast_allocators(still_slow, Change(variables), report):
        steps += alternatives
    elif any(cell.plain_memory for cell in still_slow):
        steps.append(
            "Nor is any allocator fast. Within a host, UCX needs cuda_ipc, and each process has to "
            "see its peer's GPU and share its IPC and PID namespaces. Between hosts it needs RDMA, "
            "and GPUDirect RDMA to send directly. `ucxdiag doctor` looks for both."
        )
    else:
        steps.append("Run again with `--allocator driver` to see whether plain memory is faster.")
    if any(_might_gain_from_pipeline(cell, report) for cell in still_slow):
        steps.append(
            f"Or try UCX's optional pipeline for one-sided calls: `--vary {_PIPELINE_SWITCH}=y`."
        )
    return " ".join(steps)


def _advise_fix(report: Report) -> str:
    return f"Apply the verified fix: `{describe_variables(report.verified_variables)}`."


def suggest_fast_allocators(slow_cells: list[Cell], change: Change, report: Report) -> list[str]:
    """Return sentences that name the allocators with which `change` makes these transfers fast."""
    transfers = {(cell.transport, cell.transfer) for cell in slow_cells}
    similar = [
        cell
        for cell in report.cells
        if cell.change == change and (cell.transport, cell.transfer) in transfers and cell.on_gpu
    ]
    not_fast = {
        cell.allocator for cell in similar if cell.failed or cell.has_slow_route or not cell.route
    }
    fast = [cell for cell in similar if cell.allocator not in not_fast]
    if not fast:
        return []
    sentences = [f"Fast here{' with the fix' if change else ''}: {name_allocators(fast)}."]
    if any(cell.plain_memory for cell in fast):
        sentences.append(f"So {_USE_CUDA_MALLOC}")
    return sentences


def _might_gain_from_pipeline(cell: Cell, report: Report) -> bool:
    """Whether UCX's pipeline for one-sided calls applies to the cell and has not been tried.

    The search for a fix leaves it out, because it changes every one-sided call, also on networks
    that were not tested.
    """
    was_tried = _PIPELINE_SWITCH in report.plan.vary or _PIPELINE_SWITCH in cell.environment
    is_available = OneSidedPipeline.holds_for(parse_release(cell.ucx_version))
    return OPERATIONS[cell.operation].one_sided and is_available and not was_tried


def _compare_bandwidths(report: Report) -> Iterator[Finding]:
    """Yield findings for cells that are far slower than with other settings or allocators."""
    measured = [
        cell for cell in report.cells if cell.has_gpu_bandwidth and not _is_slow_for_site(cell)
    ]
    best_in_column: dict[tuple[str, str, str], Cell] = {}
    best_of_case: dict[str, Cell] = {}
    for cell in sorted(measured, key=get_median_bandwidth):
        best_in_column[cell.transport, cell.operation, cell.column] = cell
        best_of_case[cell.case] = cell
    # Each slow cell is paired with a fast one, and filed by its cause and whether it is the site's.
    slow: dict[tuple[str, bool], list[tuple[Cell, Cell]]] = defaultdict(list)
    for cell in measured:
        if cell.purpose not in ("site", "vary"):
            continue
        other_settings = best_of_case[cell.case]
        other_allocator = best_in_column[cell.transport, cell.operation, cell.column]
        if is_much_slower(cell.bandwidth, other_settings.bandwidth):
            slow["slow-path", cell.site].append((cell, other_settings))
        elif cell.site and is_much_slower(cell.bandwidth, other_allocator.bandwidth):
            slow[ALLOCATORS[cell.allocator].slow_finding, True].append((cell, other_allocator))
    for (cause, is_site), comparisons in slow.items():
        slow_cells = [cell for cell, _ in comparisons]
        advice = f"Where bandwidth matters, {_USE_CUDA_MALLOC}"
        if cause == "slow-path":
            advice = _describe_faster_run(*comparisons[0])
        fix = report.recommendation
        if fix and report.verified_variables and slow_cells[0].id in fix.sped_up:
            advice = _advise_fix(report)
        yield finding(
            cause,
            severity="warning" if is_site else "info",
            summary=f"With {describe_variables(slow_cells[0].settings)}, "
            f"{name_allocators(slow_cells)} memory moves at "
            f"{get_median_bandwidth(slow_cells[0]):.3g} GB/s, where this stack can reach "
            f"{get_median_bandwidth(comparisons[0][1]):.3g}. "
            "The data is right, and UCX logs nothing.",
            evidence=[
                f"{_describe_bandwidth(cell)}, against {_describe_bandwidth(best)}"
                for cell, best in comparisons[:4]
            ],
            next_step=advice,
            cells=[cell.id for cell in slow_cells],
        )


def _compare_default_path(report: Report) -> Iterator[Finding]:
    """Yield a finding if MPI's default path is far slower than on the bare stack."""
    if not (mpi := report.site_mpi):
        return
    bare = {cell.case: cell for cell in mpi.bare_cells}
    for cell in mpi.cells:
        if cell.case in bare and is_much_slower(cell.bandwidth, bare[cell.case].bandwidth):
            yield finding(
                "slow-path",
                summary=f"GPU messages are slow on MPI's default path{mpi.where}, "
                f"which is {mpi.path}.",
                evidence=[
                    f"{_describe_bandwidth(cell)}, against {_describe_bandwidth(bare[cell.case])}"
                ],
                next_step=_advise_fix(report)
                if mpi.cured_by_fix
                else _describe_faster_run(cell, bare[cell.case]),
            )
            return


def _describe_faster_run(slow: Cell, fast: Cell) -> str:
    other = f"{fast.allocator} memory" if fast.case != slow.case else describe_settings(fast)
    return f"No fix was confirmed, but the same transfer was fast with {other}."


def _describe_bandwidth(cell: Cell) -> str:
    speed = get_median_bandwidth(cell)
    return f"{speed:.1f} GB/s for {cell.allocator} with {describe_settings(cell)}"
