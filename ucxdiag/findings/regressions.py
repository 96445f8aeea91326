"""What counts as worse from one report to another. `diff` and `--baseline` both go by this."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from ucxdiag.findings.adapters import describe_lost_adapters
from ucxdiag.findings.gpu_changes import list_newly_tested_failures, match_gpu_pairs
from ucxdiag.model.cell import Cell, get_median_bandwidth, turns_into_wrong_data
from ucxdiag.model.finding import EXIT_CODES, Finding, Status
from ucxdiag.model.report import Report
from ucxdiag.model.routes import ROUTE_KINDS
from ucxdiag.model.settings import BANDWIDTH_NOISE
from ucxdiag.text import first_sentence, join_names

#: Cells that ran in both reports, each as its old and its new result.
CellPairs: TypeAlias = list[tuple[Cell, Cell]]


class Regressions(NamedTuple):
    """What is worse in a new report than in an old one."""

    status: Status
    #: The worst of it, in a sentence.
    summary: str
    #: The new report's cells that fail or are slow, and did not do so in the same way before.
    cells: list[Cell]
    #: The new report's findings that the old one does not account for.
    findings: list[Finding]


def find_regressions(old: Report, new: Report) -> Regressions:
    """Return what got worse with the site's settings, and how bad that is."""
    both = [
        (before[cell_id], cell)
        for before, after in zip(index_site_cells(old), index_site_cells(new), strict=True)
        for cell_id, cell in after.items()
        if cell_id in before
    ]
    matches = match_gpu_pairs(old, new.gpu_pairs, is_sweep=bool(new.pairs))
    both += [
        (was.cell, now.cell)
        for was, now in zip(matches, new.gpu_pairs, strict=True)
        if was and now.has_run
    ]
    fails_wider = _find_spreading(old, new, lambda cell: cell.failed)
    slow_wider = _find_spreading(old, new, lambda cell: cell.has_slow_route)
    broken = [
        now
        for was, now in both
        if now.failed and (not was.failed or now.id in fails_wider or _fails_worse(was, now))
    ]
    broken += [pair.cell for pair in list_newly_tested_failures(old, new)]
    rerouted = [now for was, now in both if _has_slower_route(was, now) or now.id in slow_wider]
    slower = [(was, now) for was, now in both if has_bandwidth_fallen(was, now)]
    cells = [*broken, *rerouted, *(now for _, now in slower)]
    findings = _list_new_findings(old, new, {cell.id for cell in cells})

    pair_names = {id(pair.cell): pair.name for pair in new.gpu_pairs}

    def name(cells: list[Cell]) -> str:
        pairs = join_names((pair_names[id(cell)] for cell in cells if id(cell) in pair_names), 4)
        others = name_cases([cell for cell in cells if id(cell) not in pair_names])
        return ", ".join(filter(None, [others, pairs]))

    def list_verdicts() -> Iterator[tuple[Status, str]]:
        if starts_by_srun(old) and starts_by_srun(new) is False:
            yield "critical", "MPI no longer starts under srun."
        lost_adapters = describe_lost_adapters(old, new)
        if lost_adapters and lost_adapters[0] == "critical":
            yield lost_adapters
        if broken:
            is_severe = any(cell.is_critical for cell in broken)
            yield "critical" if is_severe else "warning", f"Newly failing: {name(broken)}."
        if not any(now.on_gpu for _, now in both):
            yield "unknown", "No GPU transfer ran with the site's settings in both reports."
        if not new.complete:
            yield "warning", "Nothing newly fails so far, but the new run is incomplete."
        if lost_adapters:
            yield lost_adapters
        if rerouted:
            yield "warning", f"Newly on a slower route: {name(rerouted)}."
        for was, now in slower:
            before, after = get_median_bandwidth(was), get_median_bandwidth(now)
            where = f" between {name([now])}" if id(now) in pair_names else ""
            yield "warning", f"The bandwidth{where} fell from {before:.3g} to {after:.3g} GB/s."
        for finding in findings:
            yield "warning", f"There is a new finding: {first_sentence(finding.summary)}."
        was_unknown = old.own_status == "unknown" and new.own_status != "ok"
        if was_unknown or EXIT_CODES[new.own_status] > EXIT_CODES[old.own_status]:
            yield "warning", f"Nothing newly fails, but the result is now {new.own_status}."
        yield "ok", "Nothing newly fails, and nothing is slower."

    return Regressions(*next(list_verdicts()), cells, findings)


def index_site_cells(report: Report) -> list[dict[str, Cell]]:
    """Return the site's cells that ran, by id: over UCX, on MPI's default path, and under srun."""
    # Where the default path is UCX, it has no cells of its own.
    default_path = (report.site_mpi and report.site_mpi.cells) or report.cells
    under_srun = (cell for start in report.srun if start.starts for cell in start.cells)
    # Several pairs may have run a cell under srun. A failure comes last, so that it is kept.
    groups = (report.cells, default_path, sorted(under_srun, key=lambda cell: cell.failed))
    return [index_cells_that_ran(cell for cell in group if cell.site) for group in groups]


def index_cells_that_ran(cells: Iterable[Cell]) -> dict[str, Cell]:
    """Return the cells that were not skipped, by id."""
    return {cell.id: cell for cell in cells if cell.verdict != "skipped"}


def starts_by_srun(report: Report) -> bool | None:
    """Whether MPI starts under srun, or None if that was not tested."""
    if any(finding.id == "srun-start-failed" for finding in report.findings):
        return False
    return True if any(start.starts for start in report.srun) else None


def has_bandwidth_fallen(was: Cell, now: Cell) -> bool:
    """Whether both cells were timed alike, and the second is slower than noise explains."""
    old, new = was.bandwidth, now.bandwidth
    if not (old and new and old.size == new.size):
        return False
    return new.high < old.low and new.median < (1 - BANDWIDTH_NOISE) * old.median


def name_cases(cells: list[Cell]) -> str:
    """Name cells by allocator, with the operation unless a plain transfer is there too."""
    plain = {cell.allocator for cell in cells if cell.plain}
    names = (
        cell.allocator if cell.allocator in plain else f"{cell.operation} with {cell.allocator}"
        for cell in cells
    )
    return join_names(names, 6)


def _fails_worse(was: Cell, now: Cell) -> bool:
    """Whether a failure has become silent, or now comes before any transfer."""
    return turns_into_wrong_data(was, now) or (was.tested and now.ended_at_start_up)


def _has_slower_route(was: Cell, now: Cell) -> bool:
    if not (was.route and now.route and now.on_gpu and not was.failed):
        return False
    is_slower_kind = ROUTE_KINDS.index(now.route.kind) > ROUTE_KINDS.index(was.route.kind)
    return is_slower_kind or (now.has_slow_route and was.route.is_better_than(now.route))


def _find_spreading(old: Report, new: Report, has_fault: Callable[[Cell], bool]) -> set[str]:
    """Return the ids of the cells whose fault only some hosts had, and other hosts now have."""

    def index_hosts(report: Report, *, faulty: bool) -> dict[str, set[str]]:
        hosts: dict[str, set[str]] = defaultdict(set)
        for pair in report.pairs:
            for cell in pair.cells:
                if cell.site and cell.verdict != "skipped" and has_fault(cell) == faulty:
                    hosts[cell.id] |= set(pair.hosts)
        return hosts

    were_sound, were_faulty = index_hosts(old, faulty=False), index_hosts(old, faulty=True)
    return {
        cell_id
        for cell_id, hosts in index_hosts(new, faulty=True).items()
        if were_sound[cell_id] and hosts - were_faulty[cell_id]
    }


def _list_new_findings(old: Report, new: Report, worse_cells: set[str]) -> list[Finding]:
    """Return the new report's warnings and critical findings that the old one lacks.

    A finding about cells is new if one of its cells was sound before, or has got worse. Any other
    is matched by its id, since its words change with versions and host names.
    """
    counted = [finding for finding in old.findings if finding.severity != "info"]
    faulty = {cell_id for finding in counted for cell_id in finding.cells}
    faulty |= {cell.id for cell in old.cells if cell.site and cell.failures}
    unmatched = Counter(finding.id for finding in counted if not finding.cells)
    same_words = {finding.summary for finding in counted}
    found: list[Finding] = []
    candidates = (finding for finding in new.findings if finding.severity != "info")
    for finding in sorted(candidates, key=lambda finding: finding.summary not in same_words):
        if finding.cells:
            is_new = not (faulty - worse_cells).issuperset(finding.cells)
        else:
            unmatched[finding.id] -= 1
            # A harmful setting only explains other findings, so it is no regression by itself.
            is_harmless = finding.id == "harmful-setting" and not (found or worse_cells)
            is_new = unmatched[finding.id] < 0 and not is_harmless
        if is_new:
            found.append(finding)
    return [finding for finding in new.findings if finding in found]
