"""The sections of a report that has to fit on about a screen."""

from ucxdiag.model.report import Report
from ucxdiag.render import wording
from ucxdiag.render.document import Block, Code, Section, first_items
from ucxdiag.render.grid import counts_against_site
from ucxdiag.render.guard import guard_hint, guard_sections
from ucxdiag.render.sections import host_lines, workaround_lines
from ucxdiag.render.snippet_formats import sh_command
from ucxdiag.text import first_sentence, printable, shortened

_MOST_ITEMS = 4
_LONGEST_ITEM = 150


def brief_sections(report: Report) -> list[Section]:
    failing = (cell for cell in report.cells if counts_against_site(cell, report))
    slow = (cell for cell in report.cells if cell.site and cell.has_slow_route)
    # A summary that is a finding's own words needs no second telling.
    findings = [
        f"{one.severity.upper()} {one.id}: {first_sentence(one.summary)}."
        for one in report.findings
        if one.summary != report.summary
    ]
    lists = {
        "Failing as the site is set": wording.cell_groups(failing),
        "Slow as the site is set": wording.cell_groups(slow, lambda cell: str(cell.route)),
        "Findings": findings,
        "The site's own settings": workaround_lines(
            [one for one in report.workarounds if one.standing != "untested"]
        ),
        "Hosts": host_lines(report.host_results),
    }
    sections = [
        Section(title, [first_items([shortened(one, _LONGEST_ITEM) for one in lines], _MOST_ITEMS)])
        for title, lines in lists.items()
        if lines
    ]
    return [*sections, Section("Fix", _fix(report)), *guard_sections(report, brief=True)]


def _fix(report: Report) -> list[Block]:
    change = report.verified_variables
    if not change:
        return [wording.why_no_change(report)]
    notes = (
        wording.file_settings_left(report) + wording.price_of_change(report) + guard_hint(report)
    )
    return [
        "This change was verified on fresh processes:",
        Code([printable(sh_command(name, value)) for name, value in change.items()]),
        first_items(notes),
    ]
