"""A report as one HTML file to mail. It has no script and loads nothing.

Each entry of a grid links to a panel with its evidence, which CSS shows while it is the target.
"""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.render.document import Block, Code, Findings, Items, Page, Table
from ucxdiag.render.facts import facts_of
from ucxdiag.render.grid import Entry, Grid, Tone
from ucxdiag.render.sections import body_sections, fix_sections, report_page
from ucxdiag.render.wording import finding_paragraphs
from ucxdiag.text import printable, printable_lines

_COLUMNS = 10
_SYMBOLS: dict[Tone, str] = {"pass": "✓", "fail": "✗", "aside": "!", "untested": "?", "figure": ""}
_KEY: dict[Tone, str] = {
    "fail": "fails as the site is set",
    "aside": "is slow, or fails but does not count",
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
<header class="{status}">
<h1>{headline}</h1>
{opening}
</header>
{sections}
</main>
{panels}
</body>
</html>
"""


def report_html(report: Report) -> str:
    sections = [*fix_sections(report), *body_sections(report, compact=False)]
    return page_html(report_page(report, sections), report)


def page_html(page: Page, report: Report | None = None) -> str:
    """`report` is the one whose cells are in the page's grids."""
    layout = _Layout(report)
    sections = [
        f"<section>\n<h2>{_text(title)}</h2>\n{layout.blocks(blocks)}\n</section>"
        for title, blocks in page.sections
    ]
    return _PAGE.format(
        style=files(__package__).joinpath("report.css").read_text(encoding="utf-8"),
        status=page.status,
        headline=page.headline,
        opening=_each("p", [*page.opening, f"Next: {page.next_step}"]),
        sections="\n".join(sections),
        panels="\n".join(layout.panels),
    )


class _Layout:
    """Lays out blocks, and collects a panel for each grid entry on the way."""

    def __init__(self, report: Report | None) -> None:
        self.report = report
        self.panels: list[str] = []

    def blocks(self, blocks: Sequence[Block]) -> str:
        key = [_key()] if isinstance(blocks[0], Grid) and not self.panels else []
        return "\n".join([*key, *map(self._block, blocks)])

    def _block(self, block: Block) -> str:
        match block:
            case str():
                return _each("p", [block])
            case Items(items):
                return f"<ul>\n{_each('li', items)}\n</ul>"
            case Code(lines):
                return _preformatted(lines)
            case Findings(findings):
                return "\n".join(map(_finding, findings))
            case Grid():
                return "\n".join(map(self._table, block.bands(_COLUMNS)))
            case Table(heads, rows):
                lines = [_each("th", heads), *(_each("td", row) for row in rows)]
                body = "\n".join(f"<tr>{line}</tr>" for line in lines)
                return f'<div class="grid"><table class="plain">\n{body}\n</table></div>'

    def _table(self, grid: Grid) -> str:
        heads = "".join(
            f'<th scope="col">{"<br>".join(map(_text, column.head))}</th>'
            for column in grid.columns
        )
        rows = "\n".join(
            f'<tr><th scope="row">{_text(name)}</th>{"".join(map(self._entry, entries))}</tr>'
            for name, entries in grid.lines()
        )
        return (
            f'<div class="grid"><table>\n<caption>{_text(grid.title)}</caption>\n'
            f'<tr><th scope="col">{grid.corner}</th>{heads}</tr>\n{rows}\n</table></div>'
        )

    def _entry(self, entry: Entry | None) -> str:
        if entry is None:
            return "<td></td>"
        anchor = f"cell-{len(self.panels)}"
        cells = sorted(entry.cells, key=lambda cell: not cell.failed)
        self.panels.append(
            f'<aside id="{anchor}"><a class="close" href="#closed">Close</a>\n'
            f"{''.join(map(self._evidence, cells))}</aside>"
        )
        link = f'<a href="#{anchor}">{_SYMBOLS[entry.tone]} {entry.text}</a>'
        return f'<td class="{entry.tone}">{link}</td>'

    def _evidence(self, cell: Cell) -> str:
        assert self.report
        facts = "".join(
            f"<dt>{label}</dt><dd>{escape(printable_lines(value))}</dd>"
            for label, value in facts_of(cell, self.report).items()
        )
        return f"<h3>{_text(cell.id)}</h3><dl>{facts}</dl>\n"


def _key() -> str:
    samples = (
        f'<span class="{tone}">{_SYMBOLS[tone]} {words}</span>' for tone, words in _KEY.items()
    )
    return f'<p class="key">{" ".join(samples)} Click a result for its evidence.</p>'


def _finding(finding: Finding) -> str:
    evidence = _preformatted(map(printable, finding.evidence)) if finding.evidence else ""
    return (
        f'<article class="{finding.severity}">'
        f"<h3>{finding.severity.upper()}: {_text(finding.id)}</h3>\n"
        f"{_each('p', finding_paragraphs(finding))}{evidence}</article>"
    )


def _preformatted(lines: Iterable[str]) -> str:
    return "<pre>" + escape("\n".join(lines)) + "</pre>"


def _each(tag: str, texts: Iterable[str]) -> str:
    return "\n".join(f"<{tag}>{_text(text)}</{tag}>" for text in texts)


def _text(text: str) -> str:
    return escape(printable(text))
