"""What a run did not test, so that no conclusion is wider than its cells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ucxdiag.axes import ALLOCATORS, OPERATIONS
from ucxdiag.axes.presets import MOST_REVEALING_ORDER
from ucxdiag.axes.records import EVERY_PRESET
from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.gpu_coverage import describe_untested_gpus, find_gpu_gaps
from ucxdiag.findings.hosts import find_partly_tested_hosts
from ucxdiag.model.cell import Cell, get_median_bandwidth
from ucxdiag.model.finding import Finding
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.model.stack import get_problem
from ucxdiag.text import first_sentence, format_count, format_hostlist, join_names

#: The findings which say that a run tested less than it should have.
_GAPS = (
    "not-tested",
    "control-passed",
    "stack-incomplete",
    "mpi-without-ucx",
    "stack-mismatch",
    "package-not-visible",
)
#: Up to this share of a plan's GPU allocators may be skipped, if each is optional or an edge one.
_MAX_SHARE_SKIPPED = 1 / 3
#: On a current UCX only the edge allocators fail, so a pass without them says little.
_MAX_EDGES_SKIPPED = 1
_BASIC_OPERATIONS = {
    name for name, operation in OPERATIONS.items() if operation.presets == EVERY_PRESET
}
_WITHIN, _BETWEEN = "within a host", "between hosts"


def list_deciding_cells(cells: Iterable[Cell]) -> list[Cell]:
    """Return the site's cells that decide whether a run has a result.

    If the plan has MPI, those are MPI's cells, because no other transport can stand in for it.
    """
    site_cells = [cell for cell in cells if cell.site]
    return [cell for cell in site_cells if cell.transport == "mpi"] or site_cells


def has_tested_gpu_transfer(cells: Iterable[Cell]) -> bool:
    """Whether one of the deciding cells got as far as transferring GPU memory."""
    return any(cell.on_gpu and cell.tested for cell in list_deciding_cells(cells))


def ran_only_without_ucx(report: Report) -> bool:
    """Whether MPI could not be made to use UCX at all, but was tested on its default path."""
    mpi = report.site_mpi
    was_tested = mpi is not None and mpi.uses_ucx is False and has_tested_gpu_transfer(mpi.cells)
    return was_tested and all(
        cell.verdict == "skipped" for cell in list_deciding_cells(report.cells)
    )


def has_tested_anything(report: Report) -> bool:
    """Whether the run got as far as transferring GPU memory, over UCX or on MPI's default path."""
    return has_tested_gpu_transfer(report.cells) or ran_only_without_ucx(report)


def has_named_skips(report: Report) -> bool:
    """Whether an allocator, transport, order or operation that the plan names could not run."""
    if ran_only_without_ucx(report):
        assert report.site_mpi
        cells = [*report.site_mpi.cells, *(one for one in report.cells if one.transport != "mpi")]
    else:
        cells = report.cells
    plan = report.plan
    named = {*plan.allocators, *plan.transports, *plan.orders, *plan.operations}
    return not named.isdisjoint(find_significant_skips(plan, cells))


def has_gaps(report: Report) -> bool:
    """Whether a finding says that the run tested less than it should have."""
    return any(found.id in _GAPS and found.severity != "info" for found in report.findings)


def find_gaps(report: Report) -> Iterator[Finding]:
    """Yield findings about what should have been tested and was not. Each rules out "ok"."""
    if ran_only_without_ucx(report):
        yield _build_no_ucx_finding(report)
        return
    if report.complete and (skips := _collect_skips(report)):
        yield finding(
            "not-tested",
            summary=f"{_describe_skips(skips)} The result does not cover that.",
            evidence=[f"{name}: {cell.reason}" for name, cell in skips.items()][:10],
            next_step="Provide what is missing, or name only what this site has, in the options "
            "or a plan.",
            layer="",
            cells=list(dict.fromkeys(cell.id for cell in skips.values())),
        )
    yield from find_gpu_gaps(report)
    yield from _find_unjudged_speed(report)
    yield from _find_unread_settings(report)
    yield from _check_control(report.cells)


def _describe_skips(skips: dict[str, Cell]) -> str:
    reasons = {cell.reason for cell in skips.values()}
    because = f" ({first_sentence(reasons.pop())})" if len(reasons) == 1 else ""
    return f"Could not run: {join_names(skips)}{because}."


def _build_no_ucx_finding(report: Report) -> Finding:
    assert report.site_mpi
    cells, reason = report.site_mpi.cells, list_deciding_cells(report.cells)[0].reason
    ran = [cell for cell in cells if cell.verdict != "skipped"]
    passing = sum(cell.verdict == "pass" for cell in ran)
    sample = " Only one pair of each kind ran them, so no host is cleared." if report.pairs else ""
    skips = _find_never_run(cells, "allocator")
    return finding(
        "mpi-without-ucx",
        summary=f"No MPI test ran over the site's UCX: {reason}. On MPI's default "
        f"path, {passing} of {len(ran)} tests pass.{sample}",
        evidence=[f"{name}: {cell.reason}" for name, cell in skips.items()],
    )


def _collect_skips(report: Report) -> dict[str, Cell]:
    """Return the skips that matter in the whole run, and those that matter in one part of it.

    Cells within a host do not stand in for those between hosts, and cells over UCX do not stand
    in for those on MPI's default path.
    """
    skips = find_significant_skips(report.plan, report.cells)
    # Other packages may be for another site's UCX. A NIXL that is installed is there to be used.
    if any(host.nixl and host.nixl.problem for host in report.stack.hosts):
        over_nixl = [cell for cell in report.cells if cell.site and cell.transport == "nixl"]
        skips |= _find_never_run(over_nixl, "transport")
    parts: dict[str, list[Cell]] = {}
    # If a host is the reason for a skip, another finding names that host.
    if report.pairs and not find_partly_tested_hosts(report.pairs):
        parts = group_by_locality(report)
    mpi = report.site_mpi
    if mpi and mpi.uses_ucx is False and mpi.cells:
        parts["on MPI's default path"] = mpi.cells
    plan = replace(report.plan, transports=[])
    for part, cells in parts.items():
        in_part = find_significant_skips(plan, cells)
        skips |= {f"{name} {part}": cell for name, cell in in_part.items() if name not in skips}
    return skips


def group_by_locality(report: Report) -> dict[str, list[Cell]]:
    """Group the cells by whether they ran within a host or between hosts."""
    if not report.pairs:
        is_one_host = len({host.name for host in report.stack.hosts}) < 2
        return {_WITHIN if is_one_host else _BETWEEN: report.cells}
    groups: dict[str, list[Cell]] = defaultdict(list)
    for pair in report.pairs:
        groups[_WITHIN if len(set(pair.hosts)) == 1 else _BETWEEN] += pair.cells
    return groups


def find_significant_skips(plan: Plan, cells: Iterable[Cell]) -> dict[str, Cell]:
    """Return the names on any axis that should have run and never did, each with a skipped cell."""
    site_cells = [cell for cell in cells if cell.site]
    deciding = list_deciding_cells(site_cells)
    # Another operation, or host memory, does not stand in for what the user asked about.
    sends = [cell for cell in deciding if cell.plain] or deciding
    relevant = [cell for cell in deciding if cell.on_gpu or OPERATIONS[cell.operation].allocator]
    allocators = _find_never_run(sends, "allocator")
    on_gpu = {cell.allocator for cell in sends if ALLOCATORS[cell.allocator].on_gpu}
    edges = sum(ALLOCATORS[name].edge for name in allocators)
    are_few = len(allocators) <= _MAX_SHARE_SKIPPED * len(on_gpu) and edges <= _MAX_EDGES_SKIPPED
    if are_few and not plan.allocators:
        allocators = {
            name: cell
            for name, cell in allocators.items()
            if not (ALLOCATORS[name].optional or ALLOCATORS[name].edge)
        }
    operations = {
        name: cell
        for name, cell in _find_never_run(relevant, "operation").items()
        if plan.operations or name in _BASIC_OPERATIONS or cell.plain
    }
    transports = _find_never_run(site_cells if plan.transports else deciding, "transport")
    skips = allocators | operations | _find_never_run(relevant, "order") | transports
    # A basic operation can fail with one kind of memory alone, so it has to run with each.
    for operation in sorted(_BASIC_OPERATIONS - {"send", *operations}):
        same_operation = [cell for cell in relevant if cell.operation == operation]
        skips |= {
            f"{operation} with {allocator}": cell
            for allocator, cell in _find_never_run(same_operation, "allocator").items()
            if allocator not in skips
        }
    return skips


def is_narrowed(plan: Plan) -> bool:
    """Whether the plan leaves out something that the quick preset runs, optional packages aside."""
    basic_allocators = {
        allocator.name
        for allocator in ALLOCATORS.values()
        if allocator.on_gpu and not allocator.optional and allocator.presets == EVERY_PRESET
    }
    over_mpi = {name for name in _BASIC_OPERATIONS if OPERATIONS[name].runs_over("mpi")}
    axes = [
        (plan.allocators, basic_allocators),
        (plan.operations, {"get", "put"} if plan.transports == ["nixl"] else over_mpi),
        (plan.orders, {MOST_REVEALING_ORDER}),
    ]
    return any(named and not basic <= set(named) for named, basic in axes)


def describe_not_covered(report: Report) -> str:
    """Return a sentence about all that a pass does not vouch for, or "" if there is nothing."""
    parts = list_untested_parts(report)
    allocators, operations = list_unplanned(report)
    if MOST_REVEALING_ORDER not in {cell.order for cell in report.cells if cell.site}:
        parts.append(f"the order {MOST_REVEALING_ORDER}, which fails most readily")
    if allocators:
        noun = "allocators" if len(allocators) > 1 else "allocator"
        parts.append(f"the {noun} {join_names(allocators, 5)}")
    if operations:
        parts.append(f"{format_count(len(operations), 'operation')} ({join_names(operations, 3)})")
    return f"Not covered: {'; '.join(parts)}." if parts else ""


def list_unplanned(report: Report) -> tuple[list[str], list[str]]:
    """Return the GPU allocators and the operations that the run did not set out to test."""
    site_cells = [cell for cell in report.cells if cell.site]
    transports = {cell.transport for cell in site_cells}
    planned = {name for cell in site_cells for name in (cell.allocator, cell.operation)}
    allocators = [
        name for name, allocator in ALLOCATORS.items() if allocator.on_gpu and name not in planned
    ]
    operations = [
        name
        for name, operation in OPERATIONS.items()
        if name not in planned and transports.intersection(operation.transports)
    ]
    return allocators, operations


def list_untested_parts(report: Report) -> list[str]:
    """Return a phrase for what could not run, and for each untested part of the site."""
    site_cells = [cell for cell in report.cells if cell.site]
    deciding = list_deciding_cells(site_cells)
    skipped = [
        *_find_never_run(deciding, "allocator"),
        *_find_never_run(site_cells, "transport"),
        *_find_never_run(deciding, "operation"),
    ]
    transports = {cell.transport for cell in site_cells}
    parts = [f"what could not run ({join_names(skipped)})"] if skipped else []
    if "mpi" not in transports and not report.plan.transports:
        parts.append("MPI (none was found)")
    parts += describe_untested_gpus(report)
    by_locality = group_by_locality(report)
    for locality in (_WITHIN, _BETWEEN):
        if not has_tested_gpu_transfer(by_locality.get(locality, [])):
            parts.append(f"traffic {locality}")
    has_slurm = any(host.node.slurm for host in report.stack.hosts)
    if has_slurm and "mpi" in transports and not any(start.starts for start in report.srun):
        parts.append("start-up by srun")
    return parts


def _find_never_run(cells: list[Cell], axis: str) -> dict[str, Cell]:
    """Return the names on an axis whose cells were all skipped, each with one of those cells."""
    ran = {getattr(cell, axis) for cell in cells if cell.verdict != "skipped"}
    return {getattr(cell, axis): cell for cell in cells if getattr(cell, axis) not in ran}


def _find_unjudged_speed(report: Report) -> Iterator[Finding]:
    """Yield a finding if neither a route nor a comparison shows that a timed transfer is fast."""
    timed = [cell for cell in report.cells if cell.has_gpu_bandwidth]
    compared = {cell.case for cell in timed if cell.purpose in ("bare", "drop")}
    # If the site has only one variable and needs it, there is no leaner stack to compare with.
    uncompared = {
        cell.case for cell in report.cells if cell.purpose == "bare" and len(cell.settings) > 1
    } - compared
    cells = [
        cell
        for cell in timed
        if cell.site and cell.case in uncompared and not cell.has_slow_route
        if not (cell.route and cell.route.kind == "zero-copy")
    ]
    if cells:
        yield finding(
            "not-tested",
            summary="It is not known whether the site's variables slow GPU transfers, because "
            "this stack does not work without them.",
            next_step=f"Compare the {get_median_bandwidth(cells[0]):.1f} GB/s that was measured "
            "with what this hardware should give.",
            layer="",
            cells=[cell.id for cell in cells],
        )


def _find_unread_settings(report: Report) -> Iterator[Finding]:
    """Yield a finding if UCX loads, so that cells run, but reading its settings failed."""
    hosts = [host for host in report.stack.hosts if host.ucx.path and host.ucx.problem]
    if hosts and (problem := get_problem(hosts[0].ucx)):
        names = format_hostlist(host.name for host in hosts)
        yield finding(
            "stack-incomplete",
            summary=f"The site's UCX settings could not be read on {names}. None of them was "
            "checked or judged, and a fix may have been missed.",
            evidence=[problem.cause],
            next_step=f"{problem.remedy}.",
            layer="",
        )


def _check_control(cells: list[Cell]) -> Iterator[Finding]:
    """Yield a finding if the control, which provokes the bug on purpose, did not fail."""
    # UCXX and ucx-py turn UCX's cache off for themselves, so their cells need not fail.
    transports = {cell.transport for cell in list_deciding_cells(cells)} - {"ucxx", "ucx-py"}
    controls = [
        cell for cell in cells if cell.purpose == "control" and cell.transport in transports
    ]
    if not any(cell.runs for cell in controls):  # This UCX has no other hooks to choose.
        return
    must_fail = [
        cell
        for cell in controls
        if cell.order == MOST_REVEALING_ORDER and ALLOCATORS[cell.allocator].missed_by_reloc
    ]
    if must_fail and not any(cell.failed and cell.tested for cell in must_fail):
        evidence = [f"{cell.id}: {cell.verdict}" for cell in must_fail]
        yield finding("control-passed", evidence=evidence, cells=[cell.id for cell in must_fail])
