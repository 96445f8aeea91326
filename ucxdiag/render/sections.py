"""The sections of a report, worded once for text, Markdown and HTML."""

from ucxdiag.findings.culprits import on_hosts, unsafe_hosts
from ucxdiag.model.report import HostResult, Report
from ucxdiag.model.settings import Standing, Workaround
from ucxdiag.render import wording
from ucxdiag.render.document import Block, Code, Findings, Items, Page, Section, first_items
from ucxdiag.render.grid import grouped
from ucxdiag.render.guard import guard_hint, guard_sections
from ucxdiag.render.results import (
    bandwidth_section,
    latency_section,
    results_section,
    routes_section,
    skipped_lines,
)
from ucxdiag.render.snippet_formats import sh_command
from ucxdiag.text import counted, host_words, printable, some

_STANDINGS: dict[Standing, str] = {
    "harmful": "harmful",
    "ignored": "ignored by this UCX",
    "obsolete": "obsolete",
    "needed": "still needed",
    "untested": "not tested",
}
_STATES = {"lost": "LOST (a rank died or stalled)", "untested": "not tested"}


def report_page(report: Report, sections: list[Section]) -> Page:
    opening = [
        *filter(None, [report.summary]),
        *wording.labels(report),
        f"Stack: {wording.run_words(report)}.",
    ]
    status, step = wording.shown_status(report), wording.next_step(report)
    return Page(status, wording.headline(report), opening, sections, step)


def body_sections(report: Report, *, compact: bool) -> list[Section]:
    """All but the fix, which goes last in a terminal and first on a page. None is empty."""
    sections = [
        results_section(report, compact=compact),
        routes_section(report, compact=compact),
        Section("Findings", [Findings(report.findings)] if report.findings else []),
        Section("What users' jobs get", [*_site_mpi(report), *_srun(report)]),
        _listing("The site's own settings", workaround_lines(report.workarounds)),
        _listing("Known failures", _known_failures(report)),
        _listing("Not tested", [*report.not_tested, *skipped_lines(report)]),
        bandwidth_section(report),
        latency_section(report),
        _listing("Hosts", host_lines(report.host_results)),
    ]
    return [section for section in sections if section.blocks]


def fix_sections(report: Report) -> list[Section]:
    return [_fix_section(report), *guard_sections(report)]


def _fix_section(report: Report) -> Section:
    change = report.verified_variables
    if not change or not report.recommendation:
        return Section("Fix", [wording.why_no_change(report)])
    reasons = report.recommendation.reasons
    notes = [f"{name}: {reasons[name]}" for name in change if name in reasons]
    notes += wording.file_settings_left(report) + wording.effect_of_change(report)
    notes += guard_hint(report)
    opt_in = report.recommendation.scope == "affected-jobs"
    whom = ". It is for the affected jobs only" if opt_in else ""
    blocks: list[Block] = [
        f"This change was verified on fresh processes{whom}:",
        Code([printable(sh_command(name, value)) for name, value in change.items()]),
        *([Items(notes)] if notes else []),
        "For a module file, run ucxdiag recommend on the report that matrix --json saves.",
    ]
    return Section("Fix", blocks)


def _listing(title: str, lines: list[str]) -> Section:
    return Section(title, [first_items(lines, 40)] if lines else [])


def _site_mpi(report: Report) -> list[Block]:
    mpi = report.site_mpi
    if mpi is None:
        return []
    if mpi.uses_ucx is None:
        path = "Which path users' MPI jobs take could not be told."
    elif mpi.uses_ucx:
        path = f"Users' MPI jobs go through {mpi.path}, as the matrix did."
    else:
        path = f"Users' MPI jobs{mpi.where} do not use UCX: they go through {mpi.path}."
    works = {
        True: "GPU transfers work on that path.",
        False: "GPU transfers FAIL on that path.",
        None: "No GPU transfer could be tested on that path.",
    }[mpi.works]
    own = [cell for cell in report.cells if cell.site and cell.transport == "mpi"]
    if mpi.uses_ucx and mpi.works is False and (unsafe := unsafe_hosts(report)):
        works = f"GPU transfers FAIL on that path, but only{on_hosts(unsafe)}."
    if mpi.works and any(cell.failed for cell in (own if mpi.uses_ucx else mpi.cells)):
        works = "Ordinary GPU transfers work on that path, but some cells fail."
    caveat = " The grid applies only to jobs that select UCX." if mpi.uses_ucx is False else ""
    failures = wording.cell_groups(cell for cell in mpi.cells if cell.failed)
    if any(cell.operation == "thread" and cell.tested for cell in own):
        caveat += " MPI starts on UCX at MPI_THREAD_MULTIPLE."
    return [f"{path} {works}{caveat}", *([first_items(failures)] if failures else [])]


def _srun(report: Report) -> list[Block]:
    lines = []
    for start in report.srun:
        ran = [cell for cell in start.cells if cell.site and cell.verdict != "skipped"]
        outcome = {
            True: f"{sum(not cell.failed for cell in ran)} of {len(ran)} cells pass",
            False: "MPI DOES NOT START",
            None: "not tested, since no step started",
        }[start.starts]
        lines.append(f"srun --mpi={start.plugin}{start.where}: {outcome}")
    return [first_items(lines)] if lines else []


def workaround_lines(workarounds: list[Workaround]) -> list[str]:
    order = list(_STANDINGS)
    return [
        f"{one.name}={one.value} ({one.source}): {_STANDINGS[one.standing]}. {one.reason}"
        for one in sorted(workarounds, key=lambda one: order.index(one.standing))
    ]


def _known_failures(report: Report) -> list[str]:
    known = (cell for cell in report.cells if cell.id in report.known_failures)
    return [
        f"{'; '.join(wording.cell_groups(cells))}. Accepted because: {reason}"
        for reason, cells in grouped(known, lambda cell: report.known_failures[cell.id]).items()
    ]


def host_lines(results: list[HostResult]) -> list[str]:
    """Hosts with the same result share a line, and the odd ones come first."""
    groups = grouped(results, result_words)
    ordered = sorted(groups.items(), key=lambda group: (_is_fine(group[1][0]), len(group[1])))
    return [f"{host_words([host.name for host in hosts])}: {words}" for words, hosts in ordered]


def _is_fine(host: HostResult) -> bool:
    return host.status == "ok" and not (host.state in _STATES or host.differences or host.failures)


def result_words(host: HostResult) -> str:
    parts = [_STATES.get(host.state, host.status), *host.differences]
    if host.failures:
        cells = some((f"{key} ({verdict})" for key, verdict in sorted(host.failures.items())), 3)
        parts.append(f"fails {counted(len(host.failures), 'cell')}: {cells}")
    return "; ".join(parts)
