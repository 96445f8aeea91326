"""A report as GitHub-flavoured Markdown, for a ticket or a merge request."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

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
from ucxdiag.render.findings import list_finding_paragraphs
from ucxdiag.render.grid import Column, Entry, Grid
from ucxdiag.render.report_page import build_full_page
from ucxdiag.text import printable

_MAX_COLUMNS = 10
#: Matches markup anywhere in a line, and at its start. An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def render_report_as_markdown(report: Report, path: Path | None = None) -> str:
    """Return a report as Markdown, with its first screen on top. `path` is its file."""
    return render_page_as_markdown(build_full_page(report, path, compact=True))


def render_page_as_markdown(page: Page) -> str:
    """Return a page as Markdown, with the verdict as its title."""
    parts = [f"# {page.headline}", _escape(page.subject), *map(_format_block, page.picture)]
    parts += map(_format_row, [*page.facts, *page.conclusion])
    for title, blocks in page.details:
        parts += [f"## {title}", *map(_format_block, blocks)]
    return "\n\n".join(parts) + "\n"


def _format_row(row: Row) -> str:
    separator = "\n\n" if isinstance(row.parts[0], Code) else " "
    return f"**{row.label}:**{separator}" + "\n\n".join(map(_format_block, row.parts))


def _format_block(block: Block) -> str:
    match block:
        case str():
            return _format_prose(block)
        case Items(items):
            return "\n".join(f"- {_format_prose(item)}" for item in items)
        case Code(lines) | Preformatted(lines):
            return format_code_block(lines)
        case Findings(findings):
            return "\n\n".join(map(_format_finding, findings))
        case Grid():
            return "\n\n".join(map(_format_grid, block.split(_MAX_COLUMNS)))
        case Table(heads, rows):
            return _format_table(heads, [list(map(_escape, row)) for row in rows])


def _format_finding(finding: Finding) -> str:
    parts = [f"### {finding.severity.upper()}: {_escape(finding.id)}"]
    parts += map(_format_prose, list_finding_paragraphs(finding))
    if finding.evidence:
        parts.append(format_code_block(map(printable, finding.evidence)))
    return "\n\n".join(parts)


def _format_grid(grid: Grid) -> str:
    heads = [grid.row_axis, *(_escape(_format_head(column, grid)) for column in grid.columns)]
    rows = []
    for row, entries in grid.list_rows():
        name, words = grid.get_label(row)
        rows.append([_escape(f"{name} ({words})" if words else name), *map(_format_entry, entries)])
    title = f"### {_escape(grid.title)}\n\n" if grid.title else ""
    return "\n\n".join([title + _format_table(heads, rows), *map(_escape, grid.notes)])


def _format_head(column: Column, grid: Grid) -> str:
    """Return a head in one line: its title if it has one, and else its settings."""
    count = len(column.head) - len(grid.variables)
    settings = zip(grid.variables, column.head[count:], strict=True)
    changed = ", ".join(f"{name}={value}" for name, value in settings if value != "as set")
    return " ".join(column.head[:count]) or changed or "as set"


def _format_table(heads: Sequence[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def _format_entry(entry: Entry | None) -> str:
    if entry is None:
        return ""
    return (
        f"**{entry.word}**{_escape(entry.marks)}" if entry.tone == "fail" else _escape(entry.text)
    )


def format_code_block(lines: Iterable[str], language: str = "") -> str:
    """Return the lines as a code block whose fence is longer than any run of backticks in them."""
    code = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _format_prose(text: str) -> str:
    pieces = enumerate(split_code(printable(text).strip()))
    return "".join(f"`{piece}`" if index % 2 else _escape_markup(piece) for index, piece in pieces)


def _escape(text: str) -> str:
    return _escape_markup(printable(text).strip())


def _escape_markup(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", text)
    escaped = _LIST_NUMBER.sub(r"\1\\\2", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
