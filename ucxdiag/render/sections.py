"""The sections of a report, worded once for text, Markdown and HTML."""

from ucxdiag.findings.culprits import list_unsafe_hosts, on_hosts
from ucxdiag.model.report import HostResult, Report
from ucxdiag.model.settings import Standing, Workaround
from ucxdiag.render.cells import group_by, summarise_cells
from ucxdiag.render.document import Block, Findings, Page, Section, limit_items
from ucxdiag.render.next_step import describe_next_step
from ucxdiag.render.results import (
    build_bandwidth_section,
    build_calls_section,
    build_latency_section,
    build_results_section,
    build_routes_section,
    list_skips,
)
from ucxdiag.render.speed import list_speeds
from ucxdiag.render.stack import describe_run
from ucxdiag.render.verdict import format_headline, list_caveats
from ucxdiag.text import format_count, format_hosts, join_names

#: The site's settings are listed in this order.
_STANDINGS: dict[Standing, str] = {
    "harmful": "harmful",
    "ignored": "ignored by this UCX",
    "obsolete": "obsolete",
    "needed": "still needed",
    "untested": "not tested",
}
_STATES = {"lost": "LOST (a rank died or stalled)", "untested": "not tested"}


def build_report_page(report: Report, sections: list[Section]) -> Page:
    """Return a page with the report's headline, opening and next step around these sections."""
    opening = [report.summary] if report.summary else []
    opening += [*list_caveats(report), f"Stack: {describe_run(report)}."]
    step = describe_next_step(report)
    return Page(report.effective_status, format_headline(report), opening, sections, step)


def build_body_sections(report: Report, *, compact: bool) -> list[Section]:
    """Return the sections that have content, except the fix's, which each format places itself."""
    sections = [
        build_results_section(report, compact=compact),
        build_calls_section(report),
        _build_list_section("Speed of plain GPU memory", list_speeds(report)),
        build_routes_section(report, compact=compact),
        Section("Findings", [Findings(report.findings)] if report.findings else []),
        Section("What users' jobs get", [*_describe_default_path(report), *_describe_srun(report)]),
        _build_list_section("The site's own settings", list_workarounds(report.workarounds)),
        _build_list_section("Known failures", _list_known_failures(report)),
        _build_list_section("Not tested", [*report.not_tested, *list_skips(report)]),
        build_bandwidth_section(report),
        build_latency_section(report),
        _build_list_section("Hosts", list_host_results(report.host_results)),
    ]
    return [section for section in sections if section.blocks]


def _build_list_section(title: str, lines: list[str]) -> Section:
    return Section(title, [limit_items(lines, 40)] if lines else [])


def _describe_default_path(report: Report) -> list[Block]:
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
    site_cells = [cell for cell in report.cells if cell.site and cell.transport == "mpi"]
    if mpi.uses_ucx and mpi.works is False and (unsafe := list_unsafe_hosts(report)):
        works = f"GPU transfers FAIL on that path, but only{on_hosts(unsafe)}."
    if mpi.works and any(cell.failed for cell in (site_cells if mpi.uses_ucx else mpi.cells)):
        works = "Ordinary GPU transfers work on that path, but some cells fail."
    caveat = " The grid applies only to jobs that select UCX." if mpi.uses_ucx is False else ""
    failures = summarise_cells(cell for cell in mpi.cells if cell.failed)
    if any(cell.operation == "thread" and cell.tested for cell in site_cells):
        caveat += " MPI starts on UCX at MPI_THREAD_MULTIPLE."
    paragraph = f"{path} {works}{caveat}"
    return [paragraph, limit_items(failures)] if failures else [paragraph]


def _describe_srun(report: Report) -> list[Block]:
    lines = []
    for start in report.srun:
        ran = [cell for cell in start.cells if cell.site and cell.verdict != "skipped"]
        outcome = {
            True: f"{sum(not cell.failed for cell in ran)} of {len(ran)} cells pass",
            False: "MPI DOES NOT START",
            None: "not tested, since no step started",
        }[start.starts]
        lines.append(f"srun --mpi={start.plugin}{start.where}: {outcome}")
    return [limit_items(lines)] if lines else []


def list_workarounds(workarounds: list[Workaround]) -> list[str]:
    """Return a line for each of the site's settings, with the harmful ones first."""
    order = list(_STANDINGS)
    return [
        f"{setting.name}={setting.value} ({setting.source}): "
        f"{_STANDINGS[setting.standing]}. {setting.reason}"
        for setting in sorted(workarounds, key=lambda setting: order.index(setting.standing))
    ]


def _list_known_failures(report: Report) -> list[str]:
    known = (cell for cell in report.cells if cell.id in report.known_failures)
    return [
        f"{'; '.join(summarise_cells(cells))}. Accepted because: {reason}"
        for reason, cells in group_by(known, lambda cell: report.known_failures[cell.id]).items()
    ]


def list_host_results(results: list[HostResult]) -> list[str]:
    """Return a line for each group of hosts with the same result, with the unusual ones first."""
    groups = group_by(results, describe_host_result).values()
    return [
        f"{format_hosts([host.name for host in hosts])}: {describe_host_result(hosts[0])}"
        for hosts in sorted(groups, key=lambda hosts: (_is_fine(hosts[0]), len(hosts)))
    ]


def _is_fine(host: HostResult) -> bool:
    return host.status == "ok" and not (host.state in _STATES or host.differences or host.failures)


def describe_host_result(host: HostResult) -> str:
    """Return a host's status, how its stack differs, and the cells that it fails."""
    parts = [_STATES.get(host.state, host.status), *host.differences]
    if host.failures:
        cells = join_names(
            (f"{cell_id} ({verdict})" for cell_id, verdict in sorted(host.failures.items())), 3
        )
        parts.append(f"fails {format_count(len(host.failures), 'cell')}: {cells}")
    return "; ".join(parts)
