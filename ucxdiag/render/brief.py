"""The sections of a report that has to fit on about a screen."""

from ucxdiag.findings.failures import list_site_failures
from ucxdiag.findings.speed import list_slow_cells
from ucxdiag.model.report import Report
from ucxdiag.render.cells import summarise_cells
from ucxdiag.render.document import Section, limit_items
from ucxdiag.render.fix_sections import build_fix_sections
from ucxdiag.render.results import build_calls_section
from ucxdiag.render.sections import list_host_results, list_workarounds
from ucxdiag.render.speed import list_speeds
from ucxdiag.text import first_sentence, shorten

_MAX_ITEMS = 4
_MAX_ITEM_LENGTH = 150


def build_brief_sections(report: Report) -> list[Section]:
    """Return short lists of what fails, why and where, and then the fix."""
    findings = [
        f"{finding.severity.upper()} {finding.id}: {first_sentence(finding.summary)}."
        for finding in report.findings
        # The page opens with the report's summary, and the same text need not be printed twice.
        if finding.summary != report.summary
    ]
    lists = {
        "Failing as the site is set": summarise_cells(list_site_failures(report)),
        "Slow as the site is set": summarise_cells(
            list_slow_cells(report), lambda cell: str(cell.route)
        ),
        "Speed of plain GPU memory": list_speeds(report),
        "Findings": findings,
        "The site's own settings": list_workarounds(
            [setting for setting in report.workarounds if setting.standing != "untested"]
        ),
        "Hosts": list_host_results(report.host_results),
    }
    sections = []
    for title, lines in lists.items():
        if lines:
            short_lines = [shorten(line, _MAX_ITEM_LENGTH) for line in lines]
            sections.append(Section(title, [limit_items(short_lines, _MAX_ITEMS)]))
    if (calls := build_calls_section(report)).blocks:
        sections.append(calls)
    return [*sections, *build_fix_sections(report, brief=True)]
