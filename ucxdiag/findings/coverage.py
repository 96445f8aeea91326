"""What a run did not test, so that no conclusion is wider than its cells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ucxdiag.axes import ALLOCATORS, OPERATIONS
from ucxdiag.axes.presets import SUREST_ORDER
from ucxdiag.axes.records import EVERY_PRESET
from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.hosts import partly_tested
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.model.stack import problem_of
from ucxdiag.text import collapse, counted, some

#: The findings which say that a run tested less than it should have.
_GAPS = ("not-tested", "control-passed", "stack-incomplete", "mpi-without-ucx", "stack-mismatch")
#: The share of a plan's GPU allocators that may be skipped, each for a reason that is no gap alone.
_MOST_SKIPPED = 1 / 3
#: On a current UCX only the edge allocators fail, so a pass without them says little.
_MOST_EDGES_SKIPPED = 1
_USUAL_OPERATIONS = {name for name, one in OPERATIONS.items() if one.presets == EVERY_PRESET}
_WITHIN, _BETWEEN = "within a host", "between hosts"


def deciding_cells(cells: Iterable[Cell]) -> list[Cell]:
    """The site's cells over MPI, where MPI is in the plan: no other transport can stand in."""
    own = [cell for cell in cells if cell.site]
    return [cell for cell in own if cell.transport == "mpi"] or own


def gives_answer(cells: Iterable[Cell]) -> bool:
    return any(cell.on_gpu and cell.tested for cell in deciding_cells(cells))


def only_off_ucx(report: Report) -> bool:
    """Whether MPI could not be put on UCX at all, but was tested on its own path."""
    mpi, forced = report.site_mpi, deciding_cells(report.cells)
    tested = mpi is not None and mpi.uses_ucx is False and gives_answer(mpi.cells)
    return tested and all(cell.verdict == "skipped" for cell in forced)


def has_gaps(report: Report) -> bool:
    return any(found.id in _GAPS and found.severity != "info" for found in report.findings)


def gap_findings(report: Report) -> Iterator[Finding]:
    """Each keeps a run from being ok."""
    if only_off_ucx(report):
        yield _without_ucx(report)
        return
    if report.complete and (gaps := _gaps(report)):
        yield finding(
            "not-tested",
            summary=f"Could not run: {some(gaps)}. The result does not cover that.",
            evidence=[f"{name}: {cell.reason}" for name, cell in gaps.items()][:10],
            next_step="Provide what is missing, or name only what this site has, in the options "
            "or a plan.",
            layer="",
            cells=list(dict.fromkeys(cell.id for cell in gaps.values())),
        )
    yield from _unread_settings(report)
    yield from _control(report.cells)


def _without_ucx(report: Report) -> Finding:
    assert report.site_mpi
    cells, reason = report.site_mpi.cells, deciding_cells(report.cells)[0].reason
    ran = [cell for cell in cells if cell.verdict != "skipped"]
    passing = sum(cell.verdict == "pass" for cell in ran)
    sample = " Only one pair of each kind ran them, so no host is cleared." if report.pairs else ""
    return finding(
        "mpi-without-ucx",
        summary=f"No MPI cell ran over the site's UCX: {reason}. On the path that users' jobs "
        f"take, {passing} of {len(ran)} cells pass.{sample}",
        evidence=[f"{name}: {one.reason}" for name, one in _never_ran(cells, "allocator").items()],
    )


def _gaps(report: Report) -> dict[str, Cell]:
    """Cells within a host do not stand in for those between hosts, nor UCX for users' own path."""
    gaps = skips_that_matter(report.plan, report.cells)
    # Where a host is the reason, another finding names it.
    places = _by_place(report) if report.pairs and not partly_tested(report.pairs) else {}
    mpi = report.site_mpi
    if mpi and mpi.uses_ucx is False and mpi.cells:
        places["on the path that users' jobs take"] = mpi.cells
    plan = replace(report.plan, transports=[])
    for place, cells in places.items():
        skips = skips_that_matter(plan, cells)
        gaps |= {f"{name} {place}": cell for name, cell in skips.items() if name not in gaps}
    return gaps


def _by_place(report: Report) -> dict[str, list[Cell]]:
    if not report.pairs:
        one_host = len({host.name for host in report.stack.hosts}) < 2
        return {_WITHIN if one_host else _BETWEEN: report.cells}
    places: dict[str, list[Cell]] = defaultdict(list)
    for pair in report.pairs:
        places[_WITHIN if len(set(pair.hosts)) == 1 else _BETWEEN] += pair.cells
    return places


def skips_that_matter(plan: Plan, cells: Iterable[Cell]) -> dict[str, Cell]:
    """The names that should have run and never did, each with a skipped cell."""
    own = [cell for cell in cells if cell.site]
    deciding = deciding_cells(own)
    # Another operation, or host memory, does not stand in for what the user asked about.
    sends = [cell for cell in deciding if cell.plain] or deciding
    telling = [cell for cell in deciding if cell.on_gpu or OPERATIONS[cell.operation].allocator]
    allocators = _never_ran(sends, "allocator")
    on_gpu = {cell.allocator for cell in sends if ALLOCATORS[cell.allocator].on_gpu}
    edges = sum(ALLOCATORS[name].edge for name in allocators)
    few = len(allocators) <= _MOST_SKIPPED * len(on_gpu) and edges <= _MOST_EDGES_SKIPPED
    if few and not plan.allocators:
        needed = {name for name, one in ALLOCATORS.items() if not (one.optional or one.edge)}
        allocators = {name: cell for name, cell in allocators.items() if name in needed}
    operations = {
        name: cell
        for name, cell in _never_ran(telling, "operation").items()
        if plan.operations or name in _USUAL_OPERATIONS or cell.plain
    }
    transports = _never_ran(own if plan.transports else deciding, "transport")
    gaps = allocators | operations | _never_ran(telling, "order") | transports
    # What every preset runs can fail with one kind of memory alone.
    for name in sorted(_USUAL_OPERATIONS - {"send", *operations}):
        skips = _never_ran([cell for cell in telling if cell.operation == name], "allocator")
        gaps |= {f"{name} with {one}": cell for one, cell in skips.items() if one not in gaps}
    return gaps


def is_narrowed(plan: Plan) -> bool:
    """Whether it leaves out something that the quick preset runs. Packages may be left out."""
    allocators = (one for one in ALLOCATORS.values() if one.on_gpu and not one.optional)
    usual = [
        (plan.allocators, {one.name for one in allocators if one.presets == EVERY_PRESET}),
        (plan.operations, {"get", "put"} if plan.transports == ["nixl"] else _USUAL_OPERATIONS),
        (plan.orders, {SUREST_ORDER}),
    ]
    return any(named and not wanted <= set(named) for named, wanted in usual)


def not_covered(report: Report) -> str:
    """A sentence about all that a pass does not vouch for; empty if there is nothing."""
    own = [cell for cell in report.cells if cell.site]
    skipped = [*_never_ran(deciding_cells(own), "allocator"), *_never_ran(own, "transport")]
    skipped += _never_ran(deciding_cells(own), "operation")
    transports = {cell.transport for cell in own}
    planned = {name for cell in own for name in (cell.allocator, cell.operation)}
    allocators = [name for name, one in ALLOCATORS.items() if one.on_gpu and name not in planned]
    operations = [
        name
        for name, one in OPERATIONS.items()
        if name not in planned and transports.intersection(one.transports)
    ]
    parts = [f"{some(skipped)} (could not run)"] if skipped else []
    if "mpi" not in transports and not report.plan.transports:
        parts.append("MPI (none was found)")
    places = _by_place(report)
    parts += [
        f"traffic {one}" for one in (_WITHIN, _BETWEEN) if not gives_answer(places.get(one, []))
    ]
    slurm = "mpi" in transports and any(host.node.slurm for host in report.stack.hosts)
    if slurm and not any(one.starts for one in report.srun):
        parts.append("start-up by srun")
    if SUREST_ORDER not in {cell.order for cell in own}:
        parts.append(f"the order {SUREST_ORDER}, which fails most readily")
    if allocators:
        parts.append(
            f"the {'allocators' if len(allocators) > 1 else 'allocator'} {some(allocators, 5)}"
        )
    if operations:
        parts.append(f"{counted(len(operations), 'operation')} ({some(operations, 3)})")
    return f"Not covered: {'; '.join(parts)}." if parts else ""


def _never_ran(cells: list[Cell], axis: str) -> dict[str, Cell]:
    ran = {getattr(cell, axis) for cell in cells if cell.verdict != "skipped"}
    return {getattr(cell, axis): cell for cell in cells if getattr(cell, axis) not in ran}


def _unread_settings(report: Report) -> Iterator[Finding]:
    """Cells run on a UCX that loads, even if the probe of its tables then died."""
    blind = [host for host in report.stack.hosts if host.ucx.path and host.ucx.problem]
    if blind and (problem := problem_of(blind[0].ucx)):
        hosts = collapse(host.name for host in blind)
        yield finding(
            "stack-incomplete",
            summary=f"The site's UCX settings could not be read on {hosts}. None of them was "
            "checked or judged, and a fix may have been missed.",
            evidence=[problem.cause],
            next_step=f"{problem.remedy}.",
            layer="",
        )


def _control(cells: list[Cell]) -> Iterator[Finding]:
    """UCXX and ucx-py turn UCX's cache off for themselves, so their cells need not fail."""
    deciding = {cell.transport for cell in deciding_cells(cells)} - {"ucxx", "ucx-py"}
    controls = [cell for cell in cells if cell.purpose == "control" and cell.transport in deciding]
    if not any(cell.runs for cell in controls):  # This UCX has no other hooks to choose.
        return
    witnesses = [
        cell
        for cell in controls
        if cell.order == SUREST_ORDER and ALLOCATORS[cell.allocator].missed_by_reloc
    ]
    if witnesses and not any(cell.failed and cell.tested for cell in witnesses):
        evidence = [f"{cell.id}: {cell.verdict}" for cell in witnesses]
        yield finding("control-passed", evidence=evidence, cells=[cell.id for cell in witnesses])
