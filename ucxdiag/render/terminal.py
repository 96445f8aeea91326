"""A report as 80-column text, for a terminal or a batch log. Colour only repeats the words."""

from collections.abc import Iterable, Iterator

from ucxdiag.model.report import Report
from ucxdiag.render.brief import build_brief_sections
from ucxdiag.render.document import Block, Code, Findings, Items, Page, Table
from ucxdiag.render.findings import format_verdict_line, render_findings_as_text
from ucxdiag.render.fix_sections import build_fix_sections
from ucxdiag.render.grid import Column, Grid
from ucxdiag.render.sections import build_body_sections, build_report_page
from ucxdiag.text import WIDTH, printable, shorten, wrap

_MAX_ROW_NAME = 30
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


def render_report_as_text(report: Report, *, colour: bool = False, verbose: bool = True) -> str:
    """Return a report with every section, or as about one screen. The text ends in a newline."""
    if verbose:
        sections = [*build_body_sections(report, compact=True), *build_fix_sections(report)]
        return render_page_as_text(build_report_page(report, sections), colour)
    page = build_report_page(report, build_brief_sections(report))
    hint = "For the grid and the evidence, add --verbose, or run `ucxdiag report` on a --json file."
    return render_page_as_text(page._replace(opening=[*page.opening, hint]), colour)


def render_page_as_text(page: Page, colour: bool) -> str:
    """Return a page as text. The verdict is repeated at the end, above the next step."""
    lines = [_paint(line, page.status, colour) for line in _wrap(page.headline)]
    lines += (line for paragraph in page.opening for line in _wrap(paragraph))
    for title, blocks in page.sections:
        lines += ["", _paint(f"== {title} ==", "title", colour)]
        for index, block in enumerate(blocks):
            if index and (isinstance(block, Grid) or isinstance(blocks[0], Grid)):
                lines.append("")
            lines += _format_block(block, colour)
    if page.next_step:
        verdict = [
            _paint(line, page.status, colour) for line in _wrap(format_verdict_line(page.headline))
        ]
        step = shorten(f"Next: {page.next_step}", 1000)
        lines += ["", *verdict, *wrap(step, break_words=True, keep_commands=True)]
    return "\n".join(lines) + "\n"


def _format_block(block: Block, colour: bool) -> Iterable[str]:
    match block:
        case str():
            return _wrap(block)
        case Items(items):
            return (line for item in items for line in _wrap(item, "- ", "  "))
        case Code(code):
            return (f"    {line}" for line in code)
        case Findings(findings):
            return [render_findings_as_text(findings)]
        case Grid():
            return _format_grid(block, colour)
        case Table(heads, rows):
            texts = [list(map(printable, row)) for row in (heads, *rows)]
            widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
            return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in texts)


def _format_grid(grid: Grid, colour: bool) -> Iterator[str]:
    widths = {column.key: _measure_column(grid, column) for column in grid.columns}
    margin = min(_MAX_ROW_NAME, max(len(printable(row)) for row in [grid.row_axis, *grid.rows]))
    # A narrow gap reads better than a second piece of the grid.
    spare = WIDTH - margin - sum(widths.values())
    gap = 1 if len(widths) <= spare < 2 * len(widths) else 2

    def format_row(name: str, piece: Grid, texts: Iterable[tuple[str, str]]) -> str:
        """Return one line of the grid. `texts` has a text and its style for each column."""
        parts = [printable(name)[:margin].ljust(margin)]
        for (text, style), column in zip(texts, piece.columns, strict=True):
            parts.append(_paint(text, style, colour) + " " * (widths[column.key] - len(text)))
        return (" " * gap).join(parts).rstrip()

    pieces = grid.split(WIDTH - margin, lambda column: gap + widths[column.key])
    for index, piece in enumerate(pieces):
        if index:
            yield ""
        yield from (_paint(line, "title", colour) for line in _wrap(piece.title))
        # Heads of different heights end on the same line.
        for line in range(-max(len(column.head) for column in piece.columns), 0):
            heads = [
                column.head[line] if -line <= len(column.head) else "" for column in piece.columns
            ]
            label = grid.row_axis if line == -1 else ""
            yield format_row(label, piece, [(head, "") for head in heads])
        for name, entries in piece.list_rows():
            texts = [(entry.text, entry.tone) if entry else ("", "") for entry in entries]
            yield format_row(name, piece, texts)


def _measure_column(grid: Grid, column: Column) -> int:
    texts = [entry.text for entry in grid.entries[column.key].values()]
    return max(map(len, [*column.head, *texts]))


def _paint(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style else text


def _wrap(text: str, first: str = "", rest: str = "") -> list[str]:
    # Breaking one enormous word takes quadratic time, and nobody reads that much in a line.
    return wrap(shorten(text, 4000), first, rest, break_words=True)
