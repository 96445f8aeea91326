"""A report as GitHub-flavoured Markdown, for a ticket or a merge request."""

import re
from collections.abc import Iterable, Sequence

from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.render.document import Block, Code, Findings, Items, Page, Table
from ucxdiag.render.findings import list_finding_paragraphs
from ucxdiag.render.fix_sections import build_fix_sections
from ucxdiag.render.grid import Entry, Grid
from ucxdiag.render.sections import build_body_sections, build_report_page
from ucxdiag.text import printable

_MAX_COLUMNS = 10
#: Matches markup anywhere in a line, and at its start. An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def render_report_as_markdown(report: Report) -> str:
    """Return a report as Markdown, with the fix first."""
    sections = [*build_fix_sections(report), *build_body_sections(report, compact=True)]
    return render_page_as_markdown(build_report_page(report, sections))


def render_page_as_markdown(page: Page) -> str:
    """Return a page as Markdown."""
    parts = [f"# {page.headline}", *map(_escape, page.opening_with_next_step)]
    for title, blocks in page.sections:
        parts += [f"## {title}", *map(_format_block, blocks)]
    return "\n\n".join(parts) + "\n"


def _format_block(block: Block) -> str:
    match block:
        case str():
            return _escape(block)
        case Items(items):
            return "\n".join(f"- {_escape(item)}" for item in items)
        case Code(lines):
            return format_code_block(lines)
        case Findings(findings):
            return "\n\n".join(map(_format_finding, findings))
        case Grid():
            return "\n\n".join(map(_format_grid, block.split(_MAX_COLUMNS)))
        case Table(heads, rows):
            return _format_table(heads, [list(map(_escape, row)) for row in rows])


def _format_finding(finding: Finding) -> str:
    parts = [f"### {finding.severity.upper()}: {_escape(finding.id)}"]
    parts += map(_escape, list_finding_paragraphs(finding))
    if finding.evidence:
        parts.append(format_code_block(map(printable, finding.evidence)))
    return "\n\n".join(parts)


def _format_grid(grid: Grid) -> str:
    heads = [grid.row_axis, *(_escape(column.title) for column in grid.columns)]
    rows = [[_escape(name), *map(_format_entry, entries)] for name, entries in grid.list_rows()]
    return f"### {_escape(grid.title)}\n\n{_format_table(heads, rows)}"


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


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    escaped = _LIST_NUMBER.sub(r"\1\\\2", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
