"""A report as one HTML file to mail. It has no script and loads nothing.

Each entry of a grid links to a panel with its evidence, which CSS shows while it is the target.
"""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.render.document import (
    Block,
    Code,
    Findings,
    Items,
    Page,
    Preformatted,
    Row,
    Table,
    split_code,
)
from ucxdiag.render.facts import collect_facts
from ucxdiag.render.findings import list_finding_paragraphs
from ucxdiag.render.grid import Entry, Grid, Tone
from ucxdiag.render.report_page import build_full_page
from ucxdiag.text import printable, printable_lines

_MAX_COLUMNS = 10
_SYMBOLS: dict[Tone, str] = {"pass": "✓", "fail": "✗", "aside": "!", "untested": "?", "figure": ""}
_KEY: dict[Tone, str] = {
    "fail": "fails or is slow, and decides the result",
    "aside": "fails or is slow, but does not count",
    "pass": "passes",
    "untested": "not tested",
}
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>ucxdiag {headline}</title>
<style>
{style}</style>
</head>
<body>
<main>
<p class="subject">{subject}</p>
{picture}
{facts}
<header class="{status}">
<h1>{headline}</h1>
{conclusion}
</header>
{sections}
</main>
{panels}
</body>
</html>
"""


def render_report_as_html(report: Report, path: Path | None = None) -> str:
    """Return a report as an HTML document, with its first screen on top. `path` is its file."""
    return render_page_as_html(build_full_page(report, path, compact=False), report)


def render_page_as_html(page: Page, report: Report | None = None) -> str:
    """Return a page as an HTML document. `report` is the one whose cells are in its grids."""
    layout = _Layout(report)
    picture = layout.format_blocks(page.picture)
    sections = [
        f"<section>\n<h2>{_escape(title)}</h2>\n{layout.format_blocks(blocks)}\n</section>"
        for title, blocks in page.details
    ]
    return _PAGE.format(
        style=files(__package__).joinpath("report.css").read_text(encoding="utf-8"),
        status=page.status,
        subject=_escape(page.subject),
        picture=picture,
        facts=layout.format_rows(page.facts),
        headline=_escape(page.headline),
        conclusion=layout.format_rows(page.conclusion),
        sections="\n".join(sections),
        panels="\n".join(layout.panels),
    )


class _Layout:
    """Lays out blocks, and collects a panel for each grid entry on the way."""

    def __init__(self, report: Report | None) -> None:
        self.report = report
        self.panels: list[str] = []

    def format_blocks(self, blocks: Sequence[Block]) -> str:
        """Return the HTML of a section's blocks."""
        is_first = not self.panels
        parts = list(map(self._format_block, blocks))
        # The key to the symbols stands once, under the first grid.
        return "\n".join([*parts, _format_key()] if is_first and self.panels else parts)

    def format_rows(self, rows: Sequence[Row]) -> str:
        """Return rows as a list of terms, or nothing if there are none."""
        items = (
            f"<dt>{label}</dt><dd>{''.join(map(self._format_block, parts))}</dd>"
            for label, parts in rows
        )
        return f'<dl class="rows">{"".join(items)}</dl>' if rows else ""

    def _format_block(self, block: Block) -> str:
        match block:
            case str():
                return _format_elements("p", [block])
            case Items(items):
                return f"<ul>\n{_format_elements('li', items)}\n</ul>"
            case Code(lines) | Preformatted(lines):
                return _format_pre(lines)
            case Findings(findings):
                return "\n".join(map(_format_finding, findings))
            case Grid():
                return "\n".join(map(self._format_grid, block.split(_MAX_COLUMNS)))
            case Table(heads, rows):
                lines = [
                    _format_elements("th", heads),
                    *(_format_elements("td", row) for row in rows),
                ]
                body = "\n".join(f"<tr>{line}</tr>" for line in lines)
                return f'<div class="grid"><table class="plain">\n{body}\n</table></div>'

    def _format_grid(self, grid: Grid) -> str:
        heads = "".join(f'<th scope="col">{_stack(column.head)}</th>' for column in grid.columns)
        corner = f'<th scope="col">{grid.row_axis}</th>'
        if grid.labels:
            corner += f'<th scope="col" class="variables">{_stack(grid.variables)}</th>'
        rows = []
        for row, entries in grid.list_rows():
            name, words = map(_escape, grid.get_label(row))
            label = f'<th scope="row">{name}</th>'
            if grid.labels:
                label += f'<td class="words">{words}</td>'
            rows.append(f"<tr>{label}{''.join(map(self._format_entry, entries))}</tr>\n")
        caption = f"<caption>{_escape(grid.title)}</caption>\n" if grid.title else ""
        table = f"<table>\n{caption}<tr>{corner}{heads}</tr>\n{''.join(rows)}</table>"
        return f'<div class="grid">{table}</div>{_format_elements("p", grid.notes)}'

    def _format_entry(self, entry: Entry | None) -> str:
        if entry is None:
            return "<td></td>"
        anchor = f"cell-{len(self.panels)}"
        cells = sorted(entry.cells, key=lambda cell: not cell.failed)
        self.panels.append(
            f'<aside id="{anchor}"><a class="close" href="#closed">Close</a>\n'
            f"{''.join(map(self._format_evidence, cells))}</aside>"
        )
        link = f'<a href="#{anchor}">{_SYMBOLS[entry.tone]} {entry.text}</a>'
        return f'<td class="{entry.tone}">{link}</td>'

    def _format_evidence(self, cell: Cell) -> str:
        assert self.report
        facts = "".join(
            f"<dt>{label}</dt><dd>{escape(printable_lines(value))}</dd>"
            for label, value in collect_facts(cell, self.report).items()
        )
        return f"<h3>{_escape(cell.id)}</h3><dl>{facts}</dl>\n"


def _stack(lines: Iterable[str]) -> str:
    return "<br>".join(map(_escape, lines))


def _format_key() -> str:
    samples = (
        f'<span class="{tone}">{_SYMBOLS[tone]} {words}</span>' for tone, words in _KEY.items()
    )
    return f'<p class="key">{" ".join(samples)} Click a result for its evidence.</p>'


def _format_finding(finding: Finding) -> str:
    evidence = _format_pre(map(printable, finding.evidence)) if finding.evidence else ""
    return (
        f'<article class="{finding.severity}">'
        f"<h3>{finding.severity.upper()}: {_escape(finding.id)}</h3>\n"
        f"{_format_elements('p', list_finding_paragraphs(finding))}{evidence}</article>"
    )


def _format_pre(lines: Iterable[str]) -> str:
    return "<pre>" + escape("\n".join(lines)) + "</pre>"


def _format_elements(tag: str, texts: Iterable[str]) -> str:
    return "\n".join(f"<{tag}>{_format_prose(text)}</{tag}>" for text in texts)


def _format_prose(text: str) -> str:
    pieces = map(_escape, split_code(text))
    return "".join(
        f"<code>{piece}</code>" if index % 2 else piece for index, piece in enumerate(pieces)
    )


def _escape(text: str) -> str:
    return escape(printable(text))
