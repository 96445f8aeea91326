"""Findings from the cells that failed, or passed slowly."""

from collections import defaultdict
from collections.abc import Iterator

from ucxdiag.axes import ALLOCATORS, OPERATIONS, TRANSPORTS
from ucxdiag.axes.records import Record
from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.findings.culprits import hosts_failing, repair_words, unsafe_hosts, where_failing
from ucxdiag.model.cell import THREAD_LEVEL, Cell, name_allocators
from ucxdiag.model.finding import Finding, Severity
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe

_EXAMPLES = 2
_FRAMES = 4
_MOST_PROGRAMS = 7
_THREADED = "programs that ask for MPI_THREAD_MULTIPLE, as mpi4py does by default"
_PACKAGING = ("ucx-no-cuda", "memtype-misdetect")
_OPEN_MPI_SWITCH = "OMPI_MCA_opal_cuda_support"
_NIXL_WITH_CUDA = (
    "NIXL's own UCX is the one that lacks it, so loading another does not help. Reinstall NIXL's "
    "wheel, and see that the container has the driver's libcuda and libnvidia-ml."
)
_BUILD_WITH_CUDA = (
    f"{_OPEN_MPI_SWITCH} was tried and does not help. Use an Open MPI that is configured "
    "`--with-cuda`; version 4 also needs `smcuda` among its BTLs."
)


def failure_findings(report: Report) -> Iterator[Finding]:
    """One for each cause. Only the site's own settings can make one more than a note."""
    own: dict[str, list[Cell]] = defaultdict(list)
    varied: dict[str, list[Cell]] = defaultdict(list)
    passing = {cell.case for cell in report.cells if cell.site and cell.verdict == "pass"}
    for cell in _failing_cells(report):
        if cell.site and cell.id not in report.known_failures:
            own[cell.finding or "cell-failed"].append(cell)
        elif cell.purpose == "vary" and cell.case in passing:
            varied[cell.finding or "cell-failed"].append(cell)
    for cause, cells in own.items():
        severity: Severity = "critical" if any(map(_is_critical, cells)) else "warning"
        yield _finding(cause, cells, severity, report)
    for cause, cells in varied.items():
        if cause not in own:
            yield _finding(cause, cells, "info", report)
    yield from _intermittent(report)
    yield from _unexpected_passes(report)


def _failing_cells(report: Report) -> list[Cell]:
    """The pairs of a sweep can fail one cell for different causes."""
    cells = [*report.cells, *(cell for pair in report.pairs for cell in pair.cells)]
    distinct: dict[tuple[str, str | None], Cell] = {}
    for cell in cells:
        if cell.failed:
            distinct.setdefault((cell.id, cell.finding), cell)
    return list(distinct.values())


def _is_critical(cell: Cell) -> bool:
    # A GPU that others had filled says nothing about the stack.
    crowded = cell.verdict == "out-of-memory" and not cell.tested
    return (cell.core or cell.ended_at_start_up) and not crowded


def _finding(cause: str, cells: list[Cell], severity: Severity, report: Report) -> Finding:
    entry = CATALOGUE[cause]
    examples = sorted(cells, key=lambda cell: (not cell.core, cell.order != "after-traffic"))
    operations = list(dict.fromkeys(cell.operation for cell in cells if not cell.plain))
    also = "also in " if any(cell.plain for cell in cells) else ""
    where = f" ({also}{', '.join(operations)})" if operations else ""
    if not cells[0].site:
        where += f", but only with {describe(cells[0].settings)}"
    evidence = [line for cell in examples[:_EXAMPLES] for line in evidence_of(cell)]
    if cause in _PACKAGING:
        problems = (host.ucx_for(cells[0].transport).cuda_problem for host in report.stack.hosts)
        evidence += list(dict.fromkeys(filter(None, problems)))[:_EXAMPLES]
    bare, layer = _without_mpi(cells, report)
    places = where_failing(report, cells).items()
    victims = "; ".join(f"{name_allocators(some)}{hosts}" for hosts, some in list(places)[:4])
    return finding(
        cause,
        severity=severity,
        summary=f"{entry.title}: {victims}{where}. {entry.cause}{bare}",
        evidence=evidence,
        layer=entry.layer or layer,
        next_step=_next_step(cause, cells, report),
        cells=[cell.id for cell in cells],
    )


def _without_mpi(cells: list[Cell], report: Report) -> tuple[str, str]:
    """What the same cell over libucp alone shows, as a sentence and as the layer at fault."""
    twins = {one.id.replace("ucp/", "mpi/", 1): one for one in report.without_mpi}
    cell = next((one for one in cells if one.id in twins), None)
    if cell is None or (twin := twins[cell.id]).intermittent:
        return "", ""
    if twin.verdict == "pass":
        words = "passes over UCX alone, so the fault is in MPI or in how MPI uses UCX"
        return f" The same {cell.allocator} cell {words}.", "MPI"
    if (twin.verdict, twin.stage) == (cell.verdict, cell.stage):
        words = "fails alike over UCX alone, so MPI is not the cause"
        return f" The same {cell.allocator} cell {words}.", "UCX"
    return "", ""


def programs_of(cells: list[Cell], failing: list[Cell]) -> str:
    """Whose programs these failures stand for, in a user's words, each with its name in the grid.

    `failing` are all the failures under the same settings. An operation is named only where a plain
    send of that memory works, and a transport only where the failure is not MPI's too.
    """
    cases = {(cell.transport, cell.allocator, cell.operation) for cell in failing}
    plainly = {(cell.transport, cell.allocator) for cell in failing if cell.plain}
    phrases = []
    for cell in sorted(cells, key=lambda cell: not cell.core):
        record: Record = ALLOCATORS[cell.allocator]
        if cell.ended_at_start_up:
            record = TRANSPORTS[cell.transport]
        elif cell.stage == THREAD_LEVEL or (cell.transport, cell.allocator) not in plainly:
            record = OPERATIONS[cell.operation]
        alone = ("mpi", cell.allocator, cell.operation) not in cases and not cell.ended_at_start_up
        name = f"{record.name} over {cell.transport}" if alone else record.name
        programs = _THREADED if cell.stage == THREAD_LEVEL else record.programs
        phrases.append(f"{programs} ({name})")
    distinct = list(dict.fromkeys(phrases))
    more = len(distinct) - _MOST_PROGRAMS
    return "; ".join([*distinct[:_MOST_PROGRAMS], *([f"and {more} more"] if more > 0 else [])])


def evidence_of(cell: Cell) -> list[str]:
    size = f" at {cell.size} bytes" if cell.size else ""
    lines = [f"{cell.id}: {cell.verdict}{size}, {cell.reason}"]
    if cell.crash and cell.crash.frames:
        lines.append("in " + " < ".join(cell.crash.frames[:_FRAMES]))
    elif complaint := next((line for line in cell.log.splitlines() if "ERROR" in line), None):
        lines.append(" ".join(complaint.split())[:300])
    return lines


def _switching_on_failed(cells: list[Cell], report: Report) -> bool:
    cases = {cell.case for cell in cells}
    tried = [one for one in report.cells if one.case in cases and _OPEN_MPI_SWITCH in one.settings]
    return bool(tried) and not any(one.verdict == "pass" for one in tried)


def _next_step(cause: str, cells: list[Cell], report: Report) -> str | None:
    """The catalogue's advice, unless a setting has been shown to work, or shown not to."""
    advice = report.recommendation
    if not cells[0].site:
        return "Do not use that setting."
    if unsafe_hosts(report) and (
        few := hosts_failing(report, (one.id for one in cells if one.core))
    ):
        return repair_words(report, few)
    if advice and set(advice.fixes) - set(advice.remaining) >= {cell.id for cell in cells}:
        if cause == "cuda-copy-missing":
            rest = " The rest of it is for failures that remain after that."
            return "Repair UCX_TLS as the fix shows." + (rest if len(advice.variables) > 1 else "")
        whom = " to those programs only" if advice.scope == "affected-jobs" else ""
        return f"Apply the verified fix{whom}: `{describe(advice.variables)}`."
    if advice and advice.fixes and set(advice.fixes) & {cell.id for cell in cells}:
        return f"Apply the verified fix, which cures only some: `{describe(advice.variables)}`."
    if cause == "mpi-not-cuda-aware" and _switching_on_failed(cells, report):
        return _BUILD_WITH_CUDA
    if cause == "ucx-no-cuda" and all(report.on_nixls_own_ucx(cell) for cell in cells):
        return _NIXL_WITH_CUDA
    if cause != "memtype-misdetect":
        return None
    if not report.complete:
        return "Finish the run with `--resume REPORT` to get a verified fix."
    if any(cell.intermittent for cell in cells):
        return CATALOGUE["intermittent-failure"].next_step
    return "No setting that was tried cures it. Report it to UCX with `ucxdiag repro REPORT CELL`."


def _intermittent(report: Report) -> Iterator[Finding]:
    cells = [cell for cell in report.cells if cell.intermittent]
    if cells:
        own = any(cell.site and cell.id not in report.known_failures for cell in cells)
        yield finding(
            "intermittent-failure",
            severity="warning" if own else "info",
            evidence=[
                f"{cell.id}: failed {cell.failures} of {cell.runs} runs" for cell in cells[:8]
            ],
            cells=[cell.id for cell in cells],
        )


def _unexpected_passes(report: Report) -> Iterator[Finding]:
    passing = [
        cell for cell in report.cells if cell.site and cell.verdict == "pass" and not cell.failures
    ]
    for known in report.plan.known_failures:
        if ids := [cell.id for cell in passing if known.covers(cell)]:
            yield finding(
                "unexpected-pass",
                summary=f"Unexpected pass of a known failure ({known.reason}).",
                evidence=ids[:8],
                cells=ids,
            )
