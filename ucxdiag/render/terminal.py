"""A page as 80-column text, for a terminal or a batch log. Colour only repeats the words."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ucxdiag.model.report import Report
from ucxdiag.render.colour import paint
from ucxdiag.render.document import (
    Block,
    Code,
    Findings,
    Items,
    Page,
    Preformatted,
    Row,
    Table,
)
from ucxdiag.render.findings import render_findings_as_text
from ucxdiag.render.grid import Grid
from ucxdiag.render.overview import Detail
from ucxdiag.render.report_page import build_full_page, build_report_page
from ucxdiag.render.shell import fold_command
from ucxdiag.render.text_grid import format_grid
from ucxdiag.text import WIDTH, printable, shorten, wrap

#: One line of a 30-line screen is left for a note about the launcher.
_SCREEN_LINES = 29
_MARGIN = " " * 10


def render_report_as_text(
    report: Report, path: Path | None = None, *, colour: bool = False, verbose: bool = True
) -> str:
    """Return a report's first screen, after every section if `verbose`. `path` is its file."""
    if verbose:
        return render_page_as_text(build_full_page(report, path, compact=True), colour)
    return fit_on_screen(lambda detail: build_report_page(report, path, detail=detail), colour)


def fit_on_screen(build_page: Callable[[Detail], Page], colour: bool) -> str:
    """Return a page as text, with as many of its grid's rows joined as it takes to fit a screen."""
    for detail in Detail:
        text = render_page_as_text(build_page(detail), colour)
        if text.count("\n") <= _SCREEN_LINES:
            break
    return text


def render_page_as_text(page: Page, colour: bool) -> str:
    """Return a page with its verdict last, where the eye lands. The text ends in a newline."""
    paragraphs = [[paint(line, "title", colour) for line in _wrap(page.subject)]]
    for title, blocks in page.details:
        paragraphs.append(
            [paint(f"== {title} ==", "title", colour), *_format_blocks(blocks, colour)]
        )
    if page.details:
        paragraphs.append([paint("== In short ==", "title", colour)])
    paragraphs += [list(_format_block(block, colour)) for block in page.picture]
    paragraphs.append(format_rows(page.facts, colour))
    verdict = [paint(line, page.status, colour) for line in _wrap(page.headline)]
    paragraphs.append([*verdict, *format_rows(page.conclusion, colour)])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def format_rows(rows: Iterable[Row], colour: bool) -> list[str]:
    """Return rows with their labels in the margin."""
    lines = []
    for label, parts in rows:
        if indented := [line for part in parts for line in _format_part(part)]:
            first, *rest = indented
            lines += [paint(label, "title", colour) + first[len(label) :], *rest]
    return lines


def _format_part(part: str | Code) -> list[str]:
    if isinstance(part, Code):
        return [line for command in part.lines for line in fold_command(command, _MARGIN)]
    text = shorten(part, 4000)
    lines = wrap(text, _MARGIN, _MARGIN, keep_commands=True)
    return lines if all(len(line) <= WIDTH for line in lines) else _wrap(text, _MARGIN, _MARGIN)


def _format_blocks(blocks: Sequence[Block], colour: bool) -> Iterator[str]:
    for index, block in enumerate(blocks):
        if index and (isinstance(block, Grid) or isinstance(blocks[0], Grid)):
            yield ""
        yield from _format_block(block, colour)


def _format_block(block: Block, colour: bool) -> Iterable[str]:
    match block:
        case str():
            return _wrap(block)
        case Items(items):
            return (line for item in items for line in _wrap(item, "- ", "  "))
        case Code(code):
            return (f"    {line}" for line in code)
        case Preformatted(lines):
            return lines
        case Findings(findings):
            return [render_findings_as_text(findings)]
        case Grid():
            return format_grid(block, colour)
        case Table(heads, rows):
            texts = [list(map(printable, row)) for row in (heads, *rows)]
            widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
            return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in texts)


def _wrap(text: str, first: str = "", rest: str = "") -> list[str]:
    # Breaking one enormous word takes quadratic time, and nobody reads that much in a line.
    return wrap(shorten(text, 4000), first, rest, break_words=True)
