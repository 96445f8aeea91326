"""A finished run in a few sentences: whose programs break, where, and what was not covered."""

from collections.abc import Iterator

from ucxdiag.axes import TRANSPORTS
from ucxdiag.findings.catalogue import CATALOGUE
from ucxdiag.findings.coverage import describe_not_covered, ran_only_without_ucx
from ucxdiag.findings.culprits import group_by_hosts_at_fault
from ucxdiag.findings.failures import list_site_failures, name_programs
from ucxdiag.findings.servers import describe_servers
from ucxdiag.findings.speed import is_slow_site
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.text import first_sentence

_MAX_CAUSES = 3


def write_summary(report: Report) -> str:
    """Return the summary of a report that has its findings and its status."""
    if ran_only_without_ucx(report):
        worst = report.findings[0]
        gap = next(finding for finding in report.findings if finding.id == "mpi-without-ucx")
        return gap.summary if worst is gap else f"{_quote_briefly(worst)} {gap.summary}"
    ran = [cell for cell in report.cells if cell.site and cell.verdict != "skipped"]
    ran += [pair.cell for pair in report.gpu_pairs if pair.has_run]
    passing = sum(cell.verdict == "pass" for cell in ran)
    count = f"{passing} of {len(ran)} tests pass with the site's settings"
    if report.status == "ok" and passing < len(ran):
        count += "; the rest are known failures"
    if skipped := sum(cell.site and cell.verdict == "skipped" for cell in report.cells):
        count += f" ({skipped} more could not run)"
    sentences = [
        *_describe_what_breaks(report),
        f"{count}.",
        _describe_nixls_ucx(report, ran),
        *describe_servers(report),
        describe_not_covered(report),
    ]
    return " ".join(filter(None, sentences))


def describe_failed_start(report: Report) -> str:
    """Return the summary of a run in which the site's settings kept the transport from starting."""
    failed = next(cell for cell in list_site_failures(report) if cell.ended_at_start_up)
    harmful = {
        setting.name: setting.value
        for setting in report.workarounds
        if setting.standing == "harmful"
    }
    programs = TRANSPORTS[failed.transport].programs
    return (
        f"With {describe_variables(harmful)}, {programs} cannot start: {failed.reason}. "
        "They start once the settings are changed."
    )


def _describe_nixls_ucx(report: Report, ran: list[Cell]) -> str:
    for cell in ran:
        if cell.transport == "nixl" and cell.ucx_version and report.on_nixls_own_ucx(cell):
            return f"For NIXL, it tested the UCX {cell.ucx_version} inside its wheel, and no other."
    return ""


def _describe_what_breaks(report: Report) -> Iterator[str]:
    """Yield a sentence or two for each of the worst findings, with the programs that it breaks."""
    if report.status == "ok":
        return
    failures = list_site_failures(report)
    for finding in report.findings[:_MAX_CAUSES]:
        caused = [
            cell for cell in failures if cell.id in finding.cells and cell.finding == finding.id
        ]
        for where, cells in list(group_by_hosts_at_fault(report, caused).items())[:_MAX_CAUSES]:
            title = CATALOGUE[finding.id].title
            yield f"{title}{where}. This breaks {name_programs(cells, failures)}."
        if not caused and (finding is report.findings[0] or _is_always_mentioned(finding)):
            yield _quote_briefly(finding)


def _is_always_mentioned(finding: Finding) -> bool:
    return finding.severity == "critical" or is_slow_site(finding)


def _quote_briefly(finding: Finding) -> str:
    return f"{first_sentence(finding.summary)}."
