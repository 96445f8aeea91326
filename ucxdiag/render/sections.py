"""The sections of a report, worded once for text, Markdown and HTML."""

from ucxdiag.findings.culprits import list_unsafe_hosts, on_hosts
from ucxdiag.model.report import HostResult, Report
from ucxdiag.model.settings import Standing, Workaround
from ucxdiag.render.adapters import build_adapters_section
from ucxdiag.render.cells import group_by, summarise_cells
from ucxdiag.render.document import Block, Findings, Section, limit_items
from ucxdiag.render.every_gpu import build_gpu_pairs_section
from ucxdiag.render.fix_sections import build_fix_sections
from ucxdiag.render.results import (
    build_bandwidth_section,
    build_calls_section,
    build_latency_section,
    build_results_section,
    build_routes_section,
    list_skips,
)
from ucxdiag.render.stack import describe_run
from ucxdiag.render.verdict import list_caveats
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


def build_detail_sections(report: Report, *, compact: bool) -> list[Section]:
    """Return the sections behind the first screen, except those that would be empty."""
    summary = [report.summary, *list_caveats(report), f"Stack: {describe_run(report)}."]
    sections = [
        Section("Summary", list(filter(None, summary))),
        build_results_section(report, compact=compact),
        build_calls_section(report),
        build_routes_section(report, compact=compact),
        Section("Findings", [Findings(report.findings)] if report.findings else []),
        Section("MPI's default path", [*_describe_default_path(report), *_describe_srun(report)]),
        _build_list_section("The site's own settings", list_workarounds(report.workarounds)),
        _build_list_section("Known failures", _list_known_failures(report)),
        _build_list_section("Not tested", [*report.not_tested, *list_skips(report)]),
        build_bandwidth_section(report),
        build_gpu_pairs_section(report),
        build_latency_section(report),
        build_adapters_section(report),
        _build_list_section("Hosts", list_host_results(report.host_results)),
        *build_fix_sections(report),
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
        works = "Ordinary GPU transfers work on that path, but some tests fail."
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
            True: f"{sum(not cell.failed for cell in ran)} of {len(ran)} tests pass",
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


def list_host_results(results: list[HostResult], *, name_cells: bool = True) -> list[str]:
    """Return a line for each group of hosts with the same result, with the unusual ones first."""
    groups = group_by(results, lambda host: describe_host_result(host, name_cells=name_cells))
    ordered = sorted(groups.items(), key=lambda group: (_is_fine(group[1][0]), len(group[1])))
    return [f"{format_hosts([host.name for host in hosts])}: {result}" for result, hosts in ordered]


def _is_fine(host: HostResult) -> bool:
    return host.status == "ok" and not (host.state in _STATES or host.differences or host.failures)


def describe_host_result(host: HostResult, *, name_cells: bool = True) -> str:
    """Return a host's status, how its stack differs, and the cells that it fails."""
    parts = [_STATES.get(host.state, host.status), *host.differences]
    if host.failures and name_cells:
        cells = join_names(
            (f"{cell_id} ({verdict})" for cell_id, verdict in sorted(host.failures.items())), 3
        )
        parts.append(f"fails {format_count(len(host.failures), 'test')}: {cells}")
    return "; ".join(parts)
