"""Every difference between two reports, in a section for each kind."""

from collections.abc import Callable, Mapping

from ucxdiag.findings.differences import Diff, Difference
from ucxdiag.model.cell import Cell, describe_settings
from ucxdiag.model.report import Report
from ucxdiag.render.cells import group_by, summarise_cells
from ucxdiag.render.document import Section, limit_items
from ucxdiag.render.stack import describe_run
from ucxdiag.render.verdict import format_headline

_MAX_LINES = 40


def build_change_sections(diff: Diff, old: Report, new: Report) -> list[Section]:
    """Return the sections that have content."""
    before = {cell.id: cell for cell in old.cells}
    after = {cell.id: cell for cell in new.cells}
    routes = {change.cell: f"{change.old} -> {change.new}" for change in diff.routes}

    def name_change(cell: Cell) -> str:
        known = ", a known failure" if cell.id in new.known_failures else ""
        return f"{before[cell.id].verdict} -> {cell.verdict}{known}"

    lists = {
        "Reports": [
            f"{name}: {format_headline(report)}. {describe_run(report)}."
            for name, report in (("Old", old), ("New", new))
        ],
        "Newly broken": _list_by_settings(diff.broken, after, name_change),
        "Fixed": _list_by_settings(diff.fixed, after, name_change),
        "Failing in another way": _list_by_settings(diff.changed, after, name_change),
        "Routes": _list_by_settings(list(routes), after, lambda cell: routes[cell.id]),
        "Bandwidth": [
            f"{change.cell}: {change.old:.1f} -> {change.new:.1f} GB/s" for change in diff.bandwidth
        ],
        "Stack": list(map(describe_difference, diff.stack)),
        "Settings": list(map(describe_difference, diff.settings)),
        "Advice": list(map(describe_difference, diff.advice)),
        "Ran only in the old report": _list_one_sided(diff.only_old, before, after),
        "Ran only in the new report": _list_one_sided(diff.only_new, after, before),
    }
    return [
        Section(title, [limit_items(lines, _MAX_LINES)]) for title, lines in lists.items() if lines
    ]


def describe_difference(fact: Difference) -> str:
    """Return a fact before and after, with words for a side that does not have it."""
    absent = "none"
    if fact.name.startswith(("Site's ", "Guard")):
        absent = "not checked"
    elif fact.name.startswith("Finding "):
        absent = "not found"
    elif fact.name.partition("_")[0].isupper() and "_" in fact.name:
        absent = "not set"
    return f"{fact.name}: {fact.old or absent} -> {fact.new or absent}"


def _list_by_settings(
    ids: list[str], cells: Mapping[str, Cell], name_result: Callable[[Cell], str]
) -> list[str]:
    """Return lines for the cells of each column, the site's first."""
    chosen = sorted((cells[cell_id] for cell_id in ids), key=lambda cell: not cell.site)
    return [
        f"With {describe_settings(group[0])}, {line}"
        for group in group_by(chosen, lambda cell: cell.column).values()
        for line in summarise_cells(group, name_result)
    ]


def _list_one_sided(
    ids: list[str], ran: Mapping[str, Cell], other: Mapping[str, Cell]
) -> list[str]:
    """Return the cells that ran on one side, and once each reason why the other skipped them."""
    reasons = dict.fromkeys(other[cell_id].reason for cell_id in ids if cell_id in other)
    return [
        *(f"The other run skipped some: {reason or 'no reason recorded'}" for reason in reasons),
        *_list_by_settings(ids, ran, lambda cell: cell.verdict),
    ]
