"""A report as 80-column text, for a terminal or a batch log. Colour only repeats the words."""

from collections.abc import Iterable, Iterator

from ucxdiag.model.report import Report
from ucxdiag.render.brief import brief_sections
from ucxdiag.render.document import Block, Code, Findings, Items, Page, Table
from ucxdiag.render.findings import findings_text, verdict_line
from ucxdiag.render.grid import Column, Grid
from ucxdiag.render.sections import body_sections, fix_sections, report_page
from ucxdiag.text import WIDTH, printable, shortened, wrap

_LONGEST_ROW_NAME = 30
#: ANSI codes, by status or tone.
_STYLES = {
    "ok": "1;32",
    "warning": "1;33",
    "critical": "1;31",
    "unknown": "1;35",
    "title": "1",
    "pass": "32",
    "fail": "1;31",
    "aside": "33",
    "untested": "2",
    "figure": "0",
}


def report_text(report: Report, *, colour: bool = False, verbose: bool = True) -> str:
    """Every section, or about a screen. It ends in a newline."""
    if verbose:
        sections = [*body_sections(report, compact=True), *fix_sections(report)]
        return page_text(report_page(report, sections), colour)
    page = report_page(report, brief_sections(report))
    more = "For the grid and the evidence, add --verbose, or run `ucxdiag report` on a --json file."
    return page_text(page._replace(opening=[*page.opening, more]), colour)


def page_text(page: Page, colour: bool) -> str:
    lines = [_paint(line, page.status, colour) for line in _wrap(page.headline)]
    lines += (line for paragraph in page.opening for line in _wrap(paragraph))
    for title, blocks in page.sections:
        lines += ["", _paint(f"== {title} ==", "title", colour)]
        for index, block in enumerate(blocks):
            if index and (isinstance(block, Grid) or isinstance(blocks[0], Grid)):
                lines.append("")
            lines += _block(block, colour)
    if page.next_step:
        verdict = [_paint(line, page.status, colour) for line in _wrap(verdict_line(page.headline))]
        step = shortened(f"Next: {page.next_step}", 1000)
        lines += ["", *verdict, *wrap(step, break_words=True, keep_commands=True)]
    return "\n".join(lines) + "\n"


def _block(block: Block, colour: bool) -> Iterable[str]:
    match block:
        case str():
            return _wrap(block)
        case Items(items):
            return (line for item in items for line in _wrap(item, "- ", "  "))
        case Code(code):
            return (f"    {line}" for line in code)
        case Findings(findings):
            return [findings_text(findings)]
        case Grid():
            return _grid(block, colour)
        case Table(heads, rows):
            texts = [list(map(printable, row)) for row in (heads, *rows)]
            widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
            return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in texts)


def _grid(grid: Grid, colour: bool) -> Iterator[str]:
    widths = {column.key: _width(grid, column) for column in grid.columns}
    margin = min(_LONGEST_ROW_NAME, max(len(printable(row)) for row in [grid.corner, *grid.rows]))
    # A narrow gap reads better than a second piece of the grid.
    spare = WIDTH - margin - sum(widths.values())
    gap = 1 if len(widths) <= spare < 2 * len(widths) else 2

    def row(name: str, band: Grid, texts: Iterable[tuple[str, str]]) -> str:
        parts = [printable(name)[:margin].ljust(margin)]
        for (text, style), column in zip(texts, band.columns, strict=True):
            parts.append(_paint(text, style, colour) + " " * (widths[column.key] - len(text)))
        return (" " * gap).join(parts).rstrip()

    for index, band in enumerate(grid.bands(WIDTH - margin, lambda one: gap + widths[one.key])):
        if index:
            yield ""
        yield from (_paint(line, "title", colour) for line in _wrap(band.title))
        for up in range(max(len(column.head) for column in band.columns), 0, -1):
            heads = [(one.head[-up] if up <= len(one.head) else "", "") for one in band.columns]
            yield row(grid.corner if up == 1 else "", band, heads)
        for name, entries in band.lines():
            yield row(name, band, [(one.text, one.tone) if one else ("", "") for one in entries])


def _width(grid: Grid, column: Column) -> int:
    return max(map(len, [*column.head, *(one.text for one in grid.entries[column.key].values())]))


def _paint(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style else text


def _wrap(text: str, first: str = "", rest: str = "") -> list[str]:
    # Breaking one enormous word takes quadratic time, and nobody reads that much in a line.
    return wrap(shortened(text, 4000), first, rest, break_words=True)
