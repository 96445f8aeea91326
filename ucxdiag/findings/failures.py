"""Which cells count against the site, and the findings from the cells that failed."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from ucxdiag.axes import ALLOCATORS, OPERATIONS, TRANSPORTS
from ucxdiag.axes.records import Record
from ucxdiag.findings.catalogue import CATALOGUE, FINISH_THE_RUN, finding
from ucxdiag.findings.culprits import (
    describe_repair,
    find_hosts_at_fault,
    group_by_hosts_at_fault,
    list_unsafe_hosts,
    on_hosts,
)
from ucxdiag.findings.severity import has_known_limit, is_incurable, rate_failures
from ucxdiag.model.cell import THREAD_LEVEL, Cell, name_allocators, turns_into_wrong_data
from ucxdiag.model.finding import Finding, Severity
from ucxdiag.model.releases import (
    FindsCudaContext,
    NeedsPrimaryContext,
    OpenMpiNeedsSmcuda,
)
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables

_MAX_EXAMPLES = 2
_MAX_FRAMES = 4
_MAX_PROGRAMS = 7
_THREADED_PROGRAMS = "programs that ask for MPI_THREAD_MULTIPLE, as mpi4py does by default"
#: The causes that may come from a UCX whose CUDA modules do not load.
_PACKAGING_CAUSES = ("ucx-no-cuda", "memtype-misdetect")
_OPEN_MPI_CUDA_SWITCH = "OMPI_MCA_opal_cuda_support"
_REINSTALL_NIXL = (
    "NIXL's own UCX is the one that lacks it, so loading another does not help. Reinstall NIXL's "
    "wheel, and see that the container has the driver's libcuda and libnvidia-ml."
)
_REBUILD_OPEN_MPI = (
    f"{_OPEN_MPI_CUDA_SWITCH} was tried and does not help. Use an Open MPI that is configured "
    f"`--with-cuda`; version {OpenMpiNeedsSmcuda.since} also needs `smcuda` among its BTLs."
)


def counts_against_site(cell: Cell, report: Report) -> bool:
    """Whether the cell fails with the site's settings, and the plan does not accept that."""
    return cell.site and cell.failed and cell.id not in report.known_failures


def list_site_failures(report: Report) -> list[Cell]:
    """Return the report's cells that count against the site."""
    return [cell for cell in report.cells if counts_against_site(cell, report)]


def find_failures(report: Report) -> Iterator[Finding]:
    """Yield a finding for each cause of failure. It is a note unless the site's settings fail."""
    site_failures: dict[str, list[Cell]] = defaultdict(list)
    varied_failures: dict[str, list[Cell]] = defaultdict(list)
    passing = {cell.case for cell in report.cells if cell.site and cell.verdict == "pass"}
    for cell in _list_failures_of_all_pairs(report):
        if counts_against_site(cell, report):
            site_failures[cell.finding or "cell-failed"].append(cell)
        elif cell.purpose == "vary" and cell.case in passing:
            varied_failures[cell.finding or "cell-failed"].append(cell)
    for cause, cells in site_failures.items():
        yield _build_finding(cause, cells, rate_failures(cells), report)
    for cause, cells in varied_failures.items():
        if cause not in site_failures:
            yield _build_finding(cause, cells, "info", report)
    yield from _find_intermittent_failures(report)
    yield from _find_unexpected_passes(report)


def _list_failures_of_all_pairs(report: Report) -> list[Cell]:
    """Return a cell for each id and cause, since pairs can fail one cell for different causes."""
    cells = [*report.cells, *(cell for pair in report.pairs for cell in pair.cells)]
    distinct: dict[tuple[str, str | None], Cell] = {}
    for cell in cells:
        if cell.failed:
            distinct.setdefault((cell.id, cell.finding), cell)
    return list(distinct.values())


def _build_finding(cause: str, cells: list[Cell], severity: Severity, report: Report) -> Finding:
    entry = CATALOGUE[cause]
    examples = sorted(cells, key=lambda cell: (not cell.core, cell.order != "after-traffic"))
    operations = list(dict.fromkeys(cell.operation for cell in cells if not cell.plain))
    also = "also in " if any(cell.plain for cell in cells) else ""
    conditions = f" ({also}{', '.join(operations)})" if operations else ""
    if not cells[0].site:
        conditions += f", but only with {describe_variables(cells[0].settings)}"
    evidence = [line for cell in examples[:_MAX_EXAMPLES] for line in list_evidence(cell)]
    if cause in _PACKAGING_CAUSES:
        problems = (host.ucx_for(cells[0].transport).cuda_problem for host in report.stack.hosts)
        evidence += list(dict.fromkeys(filter(None, problems)))[:_MAX_EXAMPLES]
    comparison, layer = _compare_without_mpi(cells, report)
    groups = list(group_by_hosts_at_fault(report, cells).items())[:4]
    affected = "; ".join(f"{name_allocators(group)}{where}" for where, group in groups)
    where = on_hosts(find_hosts_at_fault(report, (cell.id for cell in cells)))
    title, layer = f"{entry.title}{where}", entry.layer or layer
    if all(is_incurable(cell, report) for cell in cells):
        version = cells[0].ucx_version or report.stack.ucx.version
        programs = " or ".join(dict.fromkeys(_name_affected_by(cell) for cell in cells))
        title, layer = f"UCX {version}{where} cannot serve {programs}", "UCX"
    return finding(
        cause,
        severity=severity,
        summary=f"{title}. It affects {affected}{conditions}. {entry.cause}{comparison}",
        evidence=evidence,
        layer=layer,
        next_step=_choose_advice(cause, cells, report),
        cells=[cell.id for cell in cells],
    )


def _name_affected_by(cell: Cell) -> str:
    """Return the programs that make a cell's call, as opposed to those that use its memory."""
    return OPERATIONS[cell.operation].programs


def _compare_without_mpi(cells: list[Cell], report: Report) -> tuple[str, str]:
    """Return what a cell's repeat over libucp alone shows: a sentence, and the layer at fault."""
    get_axes = attrgetter("allocator", "peer_allocator", "order", "operation", "column")
    repeats = {get_axes(repeat): repeat for repeat in report.without_mpi}
    repeated = (cell for cell in cells if cell.transport == "mpi" and get_axes(cell) in repeats)
    cell = next(repeated, None)
    if cell is None or (repeat := repeats[get_axes(cell)]).intermittent:
        return "", ""
    if repeat.verdict == "pass":
        outcome = "passes over UCX alone, so the fault is in MPI or in how MPI uses UCX"
        return f" The same {cell.allocator} test {outcome}.", "MPI"
    if (repeat.verdict, repeat.stage) == (cell.verdict, cell.stage):
        outcome = "fails alike over UCX alone, so MPI is not the cause"
        return f" The same {cell.allocator} test {outcome}.", "UCX"
    return "", ""


def name_programs(cells: list[Cell], all_failures: list[Cell]) -> str:
    """Name the kinds of program that the failing cells stand for, each with its name in the grid.

    `all_failures` are all the failures with the same settings. An operation is named only if a
    plain send of that memory works, and a transport only if the same cell works over MPI.
    """
    failing_cases = {(cell.transport, cell.allocator, cell.operation) for cell in all_failures}
    failing_sends = {(cell.transport, cell.allocator) for cell in all_failures if cell.plain}
    phrases = []
    for cell in sorted(cells, key=lambda cell: not cell.core):
        record: Record = ALLOCATORS[cell.allocator]
        if cell.ended_at_start_up:
            record = TRANSPORTS[cell.transport]
        elif cell.stage == THREAD_LEVEL or (cell.transport, cell.allocator) not in failing_sends:
            record = OPERATIONS[cell.operation]
        name = record.name
        fails_over_mpi = ("mpi", cell.allocator, cell.operation) in failing_cases
        if not (fails_over_mpi or cell.ended_at_start_up):
            name += f" over {cell.transport}"
        programs = _THREADED_PROGRAMS if cell.stage == THREAD_LEVEL else record.programs
        phrases.append(f"{programs} ({name})")
    distinct = list(dict.fromkeys(phrases))
    if len(distinct) > _MAX_PROGRAMS:
        distinct[_MAX_PROGRAMS:] = [f"and {len(distinct) - _MAX_PROGRAMS} more"]
    return "; ".join(distinct)


def list_evidence(cell: Cell) -> list[str]:
    """Return a failing cell's verdict, and its top frames or else its first logged error."""
    size = f" at {cell.size} bytes" if cell.size else ""
    lines = [f"{cell.id}: {cell.verdict}{size}, {cell.reason}"]
    if cell.crash and cell.crash.frames:
        lines.append("in " + " < ".join(cell.crash.frames[:_MAX_FRAMES]))
    elif error_line := next((line for line in cell.log.splitlines() if "ERROR" in line), None):
        lines.append(" ".join(error_line.split())[:300])
    return lines


def _cuda_switch_did_not_help(cells: list[Cell], report: Report) -> bool:
    cases = {cell.case for cell in cells}
    tried = [
        cell
        for cell in report.cells
        if cell.case in cases and _OPEN_MPI_CUDA_SWITCH in cell.settings
    ]
    return bool(tried) and not any(cell.verdict == "pass" for cell in tried)


def describe_unsafe_cure(failures: list[Cell], report: Report) -> str:
    """Return why a change that cures some of these failures is not offered, or "" if none is."""
    fix = report.recommendation
    cured = set(fix.fixes) - set(fix.remaining) if fix else set()
    uncured = {cell.case for cell in failures if cell.id not in cured}
    site = {cell.case: cell for cell in report.cells if cell.site}
    tried = [cell for cell in report.cells if cell.case in site and cell.purpose != "bare"]
    cures = {cell.column for cell in tried if cell.case in uncured and cell.verdict == "pass"}
    for cell in sorted(tried, key=lambda cell: len(cell.settings)):
        if cell.column in cures and turns_into_wrong_data(site[cell.case], cell):
            change, programs = describe_variables(cell.settings), name_programs([cell], [cell])
            return (
                f"{advise_upgrade(cell)} Do not set `{change}`: it stops this crash, but "
                f"{programs} then get wrong data with no error."
            )
    return ""


def advise_upgrade(cell: Cell) -> str:
    """Return the sentence that names a release in which a cell would not fail."""
    if not has_known_limit(cell):
        return "Try a newer UCX."
    if cell.finding == "primary-context-needed":
        return f"Upgrade to UCX {NeedsPrimaryContext.fixed_in} or later."
    return (
        f"Upgrade to UCX {FindsCudaContext.since} or later "
        f"({NeedsPrimaryContext.fixed_in} or later for programs that call cuCtxCreate)."
    )


def _choose_advice(cause: str, cells: list[Cell], report: Report) -> str | None:
    """Return advice that rests on what the run tried, or None to keep the catalogue's."""
    if not cells[0].site:
        return "Do not use that setting."
    at_fault = find_hosts_at_fault(report, (cell.id for cell in cells if cell.is_critical))
    if at_fault and list_unsafe_hosts(report):
        return describe_repair(report, at_fault)
    fix, ids = report.recommendation, {cell.id for cell in cells}
    if fix and ids <= set(fix.fixes) - set(fix.remaining):
        if cause == "cuda-copy-missing":
            rest = " The rest of it is for failures that remain after that."
            return "Repair UCX_TLS as the fix shows." + (rest if len(fix.variables) > 1 else "")
        whom = " to those programs only" if fix.scope == "affected-jobs" else ""
        return f"Apply the verified fix{whom}: `{describe_variables(fix.variables)}`."
    if all(is_incurable(cell, report) for cell in cells):
        return f"{advise_upgrade(cells[0])[:-1]}, or have them call cudaSetDevice."
    if refusal := describe_unsafe_cure(cells, report):
        return refusal
    if fix and not ids.isdisjoint(fix.fixes):
        return (
            f"Apply the verified fix, which cures only some: `{describe_variables(fix.variables)}`."
        )
    is_open_mpi = report.stack.mpi.vendor == "Open MPI"
    if cause == "mpi-not-cuda-aware" and is_open_mpi and _cuda_switch_did_not_help(cells, report):
        return _REBUILD_OPEN_MPI
    if cause == "ucx-no-cuda" and all(report.on_nixls_own_ucx(cell) for cell in cells):
        return _REINSTALL_NIXL
    if cause != "memtype-misdetect":
        return None
    if not report.complete:
        return FINISH_THE_RUN
    if any(cell.intermittent for cell in cells):
        return CATALOGUE["intermittent-failure"].next_step
    return "No setting that was tried cures it. To report it to UCX: `ucxdiag repro REPORT CELL`."


def _find_intermittent_failures(report: Report) -> Iterator[Finding]:
    cells = [cell for cell in report.cells if cell.intermittent]
    if cells:
        affects_site = any(cell.site and cell.id not in report.known_failures for cell in cells)
        yield finding(
            "intermittent-failure",
            severity="warning" if affects_site else "info",
            evidence=[
                f"{cell.id}: failed {cell.failures} of {cell.runs} runs" for cell in cells[:8]
            ],
            cells=[cell.id for cell in cells],
        )


def _find_unexpected_passes(report: Report) -> Iterator[Finding]:
    passing = [
        cell for cell in report.cells if cell.site and cell.verdict == "pass" and not cell.failures
    ]
    for known in report.plan.known_failures:
        is_needed = any(pair.cell.failed and known.covers(pair.cell) for pair in report.gpu_pairs)
        if not is_needed and (ids := [cell.id for cell in passing if known.covers(cell)]):
            yield finding(
                "unexpected-pass",
                summary=f"Unexpected pass of a known failure ({known.reason}).",
                evidence=ids[:8],
                cells=ids,
            )
