"""A report as a page: its first screen, and with `details` every section behind that."""

from pathlib import Path

from msgspec.structs import replace

from ucxdiag.axes import ALLOCATORS, OPERATIONS
from ucxdiag.findings.coverage import has_tested_anything, list_unplanned, list_untested_parts
from ucxdiag.findings.servers import describe_servers
from ucxdiag.model.report import Report
from ucxdiag.render.adapters import list_adapter_lines
from ucxdiag.render.conclusion import build_conclusion
from ucxdiag.render.document import Page, Row, make_rows
from ucxdiag.render.every_gpu import summarise_gpu_pairs
from ucxdiag.render.next_step import Commands
from ucxdiag.render.overview import Detail
from ucxdiag.render.overview_columns import build_report_overview
from ucxdiag.render.sections import build_detail_sections, list_host_results
from ucxdiag.render.speed import list_speeds
from ucxdiag.render.stack import describe_briefly
from ucxdiag.render.verdict import format_headline
from ucxdiag.text import capitalise, first_sentence, format_count, join_names, shorten

_MAX_HOST_LINES = 4
_STANDINGS = {
    "needed": "Still needed",
    "obsolete": "No longer needed",
    "ignored": "Ignored by this UCX",
}


def build_report_page(
    report: Report, path: Path | None, *, detail: Detail = Detail.EVERY_KIND
) -> Page:
    """Return the first screen. `path` is the report's file, for the commands on the page."""
    commands = Commands(report, path)
    grid = build_report_overview(report, detail)
    facts = [
        *make_rows("Speed", list_speeds(report)),
        *make_rows("GPUs", [summarise_gpu_pairs(report, commands.read("report"))]),
        *make_rows("MPI", [_describe_default_path(report)]),
        *make_rows("Adapters", list_adapter_lines(report)),
        *make_rows("Hosts", _list_hosts(report)),
        *make_rows("Settings", [_describe_settings(report)]),
        *make_rows("Server", describe_servers(report)),
        *_describe_accepted(report),
        *make_rows("Untested", [_describe_untested(report)]),
    ]
    return Page(
        subject=f"ucxdiag tested {describe_briefly(report)}",
        picture=[grid] if grid else [],
        facts=facts,
        status=report.effective_status,
        headline=format_headline(report),
        conclusion=build_conclusion(report, commands),
    )


def build_full_page(report: Report, path: Path | None, *, compact: bool) -> Page:
    """Return the first screen and every section. A compact page leaves out what did not run."""
    findings = list(map(Commands(report, path).fill_in, report.findings))
    sections = build_detail_sections(replace(report, findings=findings), compact=compact)
    return build_report_page(report, path)._replace(details=sections)


def _describe_default_path(report: Report) -> str:
    mpi = report.site_mpi
    if mpi is None or mpi.uses_ucx is not False:
        return ""
    return f"By default, jobs{mpi.where} go through {mpi.path}, and not the site's UCX."


def _list_hosts(report: Report) -> list[str]:
    lines = [
        shorten(line, 140) for line in list_host_results(report.host_results, name_cells=False)
    ]
    if len(lines) > _MAX_HOST_LINES:
        lines[_MAX_HOST_LINES - 1 :] = [f"And {len(lines) - _MAX_HOST_LINES + 1} more groups."]
    return lines


def _describe_settings(report: Report) -> str:
    sentences = []
    for standing, words in _STANDINGS.items():
        settings = [
            f"{one.name}={one.value}" for one in report.workarounds if one.standing == standing
        ]
        if settings:
            sentences.append(f"{words}: {shorten(join_names(settings, 4), 200)}.")
    return " ".join(sentences)


def _describe_accepted(report: Report) -> list[Row]:
    """Return a row about the failures and slow routes that are shown, but do not count."""
    if baseline := report.baseline:
        causes = [
            first_sentence(finding.summary)
            for index, finding in enumerate(report.findings)
            if index in baseline.accepted_findings
        ]
        if causes:
            more = (
                f" And {format_count(len(causes) - 2, 'more finding')}." if len(causes) > 2 else ""
            )
            text = f"As in the baseline of {baseline.started[:10]}: {'. '.join(causes[:2])}.{more}"
            return [Row("Accepted", [text])]
    known = [cell.allocator for cell in report.cells if cell.id in report.known_failures]
    known += [pair.name for pair in report.gpu_pairs if pair.cell.id in report.known_failures]
    names = join_names(known, 6)
    return make_rows("Accepted", [names and f"Known failures of {names}, shown in lower case."])


def _describe_untested(report: Report) -> str:
    if not has_tested_anything(report):
        return ""
    parts = list_untested_parts(report)
    allocators, operations = list_unplanned(report)
    in_full = [
        name
        for names, records in ((allocators, ALLOCATORS), (operations, OPERATIONS))
        for name in names
        if "full" in records[name].presets
    ]
    if report.plan.allocators or report.plan.operations:
        parts.append("allocators and calls that you did not name")
    elif in_full and report.plan.preset != "full":
        parts.append("other allocators and calls (--preset full)")
    text = "; ".join(parts)
    return text and f"{capitalise(text)}."
