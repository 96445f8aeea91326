"""A comparison of two reports as 80-column text."""

from collections.abc import Iterable, Mapping

from ucxdiag.findings.regressions import Diff, Difference
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Status
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.render.cells import describe_outcome, group_by, summarise_cells
from ucxdiag.render.document import Page, Section, limit_items
from ucxdiag.render.stack import describe_run
from ucxdiag.render.terminal import render_page_as_text
from ucxdiag.render.verdict import format_caveats, format_headline
from ucxdiag.text import format_count, join_names

_HEADLINES: dict[Status, str] = {
    "ok": "no regression",
    "warning": "needs a look",
    "critical": "regression",
    "unknown": "nothing to compare",
}
_MAX_LINES = 40


def render_diff_as_text(diff: Diff, old: Report, new: Report, *, colour: bool = False) -> str:
    """Return the comparison of two reports, with a section for each kind of difference."""
    before = {cell.id: cell for cell in old.cells}
    after = {cell.id: cell for cell in new.cells}

    def list_changed(title: str, ids: list[str]) -> list[Section]:
        site_lines = [
            f"{cell_id}: {before[cell_id].verdict} -> {after[cell_id].verdict}"
            + (" (a known failure)" if cell_id in new.known_failures else "")
            for cell_id in ids
            if after[cell_id].site
        ]
        return _split_by_settings(title, site_lines, (after[cell_id] for cell_id in ids))

    def list_one_sided(
        title: str, ids: list[str], ran: Mapping[str, Cell], other: Mapping[str, Cell]
    ) -> list[Section]:
        site_lines = [
            f"{cell_id}: {ran[cell_id].verdict}"
            + (f"; other side {describe_outcome(other[cell_id])}" if cell_id in other else "")
            for cell_id in sorted(ids, key=lambda cell_id: not ran[cell_id].failed)
            if ran[cell_id].site
        ]
        return _split_by_settings(title, site_lines, (ran[cell_id] for cell_id in ids))

    speeds = [
        f"{change.cell}: {change.old:.1f} -> {change.new:.1f} GB/s" for change in diff.bandwidth
    ]
    rerouted = {change.cell: f"{change.old} -> {change.new}" for change in diff.routes}
    routes = summarise_cells(
        (after[cell_id] for cell_id in rerouted if after[cell_id].site),
        lambda cell: rerouted[cell.id],
    )
    if others := sum(not after[cell_id].site for cell_id in rerouted):
        routes.append(f"{format_count(others, 'cell')} under other settings, which the JSON lists")
    sections = [
        *list_changed("Newly broken", diff.broken),
        *list_changed("Fixed", diff.fixed),
        *list_changed("Failing in another way", diff.changed),
        *_build_list_section("Routes", routes),
        *_build_list_section("Bandwidth", speeds),
        *_build_list_section("Stack", _list_differences(diff.stack)),
        *_build_list_section("Settings", _list_differences(diff.settings)),
        *_build_list_section("Advice", _list_differences(diff.advice)),
        *list_one_sided("Ran only in the old report", diff.only_old, before, after),
        *list_one_sided("Ran only in the new report", diff.only_new, after, before),
    ]
    paragraphs = [diff.summary, _describe_side("Old", old), _describe_side("New", new)]
    if diff.status == "ok" and new.status == "critical":
        paragraphs.append(
            "The new stack is still not safe to use: it is critical, as the old one was."
        )
    if not sections:
        paragraphs.append("The two reports agree in everything that is compared.")
    head = f"{diff.status.upper()}: {_HEADLINES[diff.status]}{format_caveats(old, new)}"
    return render_page_as_text(Page(diff.status, head, paragraphs, sections), colour)


def _describe_side(name: str, report: Report) -> str:
    return f"{name}: {format_headline(report)}. {describe_run(report)}."


def _split_by_settings(title: str, site_lines: list[str], cells: Iterable[Cell]) -> list[Section]:
    """Return a section with each of the site's cells, and one that sums up the other cells."""
    others = [cell for cell in cells if not cell.site]
    other_lines = [
        f"With {describe_variables(group[0].settings)}: {join_names(summarise_cells(group), 4)}"
        for group in group_by(others, lambda cell: cell.column).values()
    ]
    return [
        *_build_list_section(
            f"{title}, under the site's settings ({len(site_lines):,})", site_lines
        ),
        *_build_list_section(f"{title}, under other settings ({len(others):,})", other_lines),
    ]


def _list_differences(differences: list[Difference]) -> list[str]:
    return [f"{fact.name}: {fact.old or 'none'} -> {fact.new or 'none'}" for fact in differences]


def _build_list_section(title: str, lines: list[str]) -> list[Section]:
    """Return a section that lists the lines, or no section if there are none."""
    return [Section(title, [limit_items(lines, _MAX_LINES)])] if lines else []
