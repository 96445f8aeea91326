"""A comparison of two reports as 80-column text."""

from collections.abc import Iterable, Mapping

from ucxdiag.findings.regressions import Diff, Difference
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Status
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe
from ucxdiag.render import wording
from ucxdiag.render.document import Page, Section, first_items
from ucxdiag.render.grid import grouped
from ucxdiag.render.terminal import page_text
from ucxdiag.text import counted, some

_HEADS: dict[Status, str] = {
    "ok": "no regression",
    "warning": "needs a look",
    "critical": "regression",
    "unknown": "nothing to compare",
}
_MOST_LINES = 40


def diff_text(diff: Diff, old: Report, new: Report, *, colour: bool = False) -> str:
    before = {cell.id: cell for cell in old.cells}
    after = {cell.id: cell for cell in new.cells}

    def changes(title: str, ids: list[str]) -> list[Section]:
        site = [
            f"{key}: {before[key].verdict} -> {after[key].verdict}"
            + (" (a known failure)" if key in new.known_failures else "")
            for key in ids
            if after[key].site
        ]
        return _by_settings(title, site, (after[key] for key in ids))

    def one_sided(
        title: str, ids: list[str], ran: Mapping[str, Cell], other: Mapping[str, Cell]
    ) -> list[Section]:
        site = [
            f"{key}: {ran[key].verdict}"
            + (f"; other side {wording.outcome_words(other[key])}" if key in other else "")
            for key in sorted(ids, key=lambda key: not ran[key].failed)
            if ran[key].site
        ]
        return _by_settings(title, site, (ran[key] for key in ids))

    speeds = [f"{one.cell}: {one.old:.1f} -> {one.new:.1f} GB/s" for one in diff.bandwidth]
    rerouted = {one.cell: f"{one.old} -> {one.new}" for one in diff.routes}
    routes = wording.cell_groups(
        (after[key] for key in rerouted if after[key].site), lambda cell: rerouted[cell.id]
    )
    if others := sum(not after[key].site for key in rerouted):
        routes.append(f"{counted(others, 'cell')} under other settings, which the JSON lists")
    sections = [
        *changes("Newly broken", diff.broken),
        *changes("Fixed", diff.fixed),
        *changes("Failing in another way", diff.changed),
        *_listing("Routes", routes),
        *_listing("Bandwidth", speeds),
        *_listing("Stack", _arrows(diff.stack)),
        *_listing("Settings", _arrows(diff.settings)),
        *_listing("Advice", _arrows(diff.advice)),
        *one_sided("Ran only in the old report", diff.only_old, before, after),
        *one_sided("Ran only in the new report", diff.only_new, after, before),
    ]
    paragraphs = [diff.summary, _side("Old", old), _side("New", new)]
    if diff.status == "ok" and new.status == "critical":
        paragraphs.append(
            "The new stack is still not safe to use: it is critical, as the old one was."
        )
    if not sections:
        paragraphs.append("The two reports agree in everything that is compared.")
    head = f"{diff.status.upper()}: {_HEADS[diff.status]}{wording.tags(old, new)}"
    return page_text(Page(diff.status, head, paragraphs, sections), colour)


def _side(name: str, report: Report) -> str:
    return f"{name}: {wording.headline(report)}. {wording.run_words(report)}."


def _by_settings(title: str, site_lines: list[str], cells: Iterable[Cell]) -> list[Section]:
    """The site's cells one by one; the others, which decide nothing, in brief."""
    others = [cell for cell in cells if not cell.site]
    other_lines = [
        f"With {describe(few[0].settings)}: {some(wording.cell_groups(few), 4)}"
        for few in grouped(others, lambda cell: cell.column).values()
    ]
    return [
        *_listing(f"{title}, under the site's settings ({len(site_lines):,})", site_lines),
        *_listing(f"{title}, under other settings ({len(others):,})", other_lines),
    ]


def _arrows(differences: list[Difference]) -> list[str]:
    return [f"{one.name}: {one.old or 'none'} -> {one.new or 'none'}" for one in differences]


def _listing(title: str, lines: list[str]) -> list[Section]:
    return [Section(title, [first_items(lines, _MOST_LINES)])] if lines else []
