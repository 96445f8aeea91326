"""A report as 80-column text, for a terminal or a batch log. Colour only repeats the words."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ucxdiag.model.finding import Status
from ucxdiag.model.report import Report
from ucxdiag.render.columns import Column
from ucxdiag.render.document import Block, Code, Findings, Items, Section, printable
from ucxdiag.render.findings import WIDTH, findings_text
from ucxdiag.render.grid import Grid
from ucxdiag.render.sections import body_sections, fix_section, opening
from ucxdiag.render.wording import headline, shown_status

_GAP = 2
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
}


def report_text(report: Report, *, colour: bool = False) -> str:
    """The whole report, ending in a newline."""
    sections = [*body_sections(report, compact=True), fix_section(report)]
    return page_text(shown_status(report), headline(report), opening(report), sections, colour)


def page_text(
    status: Status, head: str, paragraphs: Iterable[str], sections: Iterable[Section], colour: bool
) -> str:
    lines = [_paint(line, status, colour) for line in _wrap(head)]
    for paragraph in paragraphs:
        lines += _wrap(paragraph)
    for title, blocks in sections:
        lines += ["", _paint(f"== {title} ==", "title", colour)]
        for index, block in enumerate(blocks):
            if index and (isinstance(block, Grid) or isinstance(blocks[0], Grid)):
                lines.append("")
            lines += _block(block, colour)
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


def _grid(grid: Grid, colour: bool) -> Iterator[str]:
    def width(column: Column) -> int:
        texts = (entry.text for entry in grid.entries[column.key].values())
        return _GAP + max(map(len, [*map(printable, column.head), *texts]))

    margin = min(_LONGEST_ROW_NAME, max(len(printable(row)) for row in [grid.corner, *grid.rows]))
    for index, band in enumerate(grid.bands(WIDTH - margin, width)):
        widths = [width(column) for column in band.columns]
        yield from [""] * bool(index)
        yield from (_paint(line, "title", colour) for line in _wrap(band.title))
        for up in range(max(len(column.head) for column in band.columns), 0, -1):
            heads = [(one.head[-up] if up <= len(one.head) else "", "") for one in band.columns]
            yield _row(grid.corner if up == 1 else "", margin, heads, widths, colour)
        for name, entries in band.lines():
            texts = [(entry.text, entry.tone) if entry else ("", "") for entry in entries]
            yield _row(name, margin, texts, widths, colour)


def _row(
    name: str, margin: int, texts: Sequence[tuple[str, str]], widths: list[int], colour: bool
) -> str:
    line = printable(name)[:margin].ljust(margin)
    for (text, style), width in zip(texts, widths, strict=True):
        plain = printable(text)
        line += " " * _GAP + _paint(plain, style, colour) + " " * (width - _GAP - len(plain))
    return line.rstrip()


def _paint(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style else text


def _wrap(text: str, first: str = "", rest: str = "") -> list[str]:
    # textwrap takes quadratic time over one enormous word, and nobody reads that much in a line.
    short = text if len(text) <= 4000 else f"{text[:4000]}..."
    return textwrap.wrap(
        printable(short),
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )
