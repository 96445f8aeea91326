"""A report as GitHub-flavoured Markdown, for a ticket or a merge request."""

import re
from collections.abc import Iterable, Sequence

from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.render.document import Block, Code, Findings, Items, Page, Table
from ucxdiag.render.grid import Entry, Grid
from ucxdiag.render.sections import body_sections, fix_sections, report_page
from ucxdiag.render.wording import finding_paragraphs
from ucxdiag.text import printable

_COLUMNS = 10
#: Markup anywhere in a line, then markup at its start. An underscore inside a word is plain.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def report_markdown(report: Report) -> str:
    sections = [*fix_sections(report), *body_sections(report, compact=True)]
    return page_markdown(report_page(report, sections))


def page_markdown(page: Page) -> str:
    parts = [f"# {page.headline}", *map(_text, [*page.opening, f"Next: {page.next_step}"])]
    for title, blocks in page.sections:
        parts += [f"## {title}", *map(_block, blocks)]
    return "\n\n".join(parts) + "\n"


def _block(block: Block) -> str:
    match block:
        case str():
            return _text(block)
        case Items(items):
            return "\n".join(f"- {_text(item)}" for item in items)
        case Code(lines):
            return fenced(lines)
        case Findings(findings):
            return "\n\n".join(map(_finding, findings))
        case Grid():
            return "\n\n".join(map(_table, block.bands(_COLUMNS)))
        case Table(heads, rows):
            return _ruled(heads, [list(map(_text, row)) for row in rows])


def _finding(finding: Finding) -> str:
    parts = [f"### {finding.severity.upper()}: {_text(finding.id)}"]
    parts += map(_text, finding_paragraphs(finding))
    if finding.evidence:
        parts.append(fenced(map(printable, finding.evidence)))
    return "\n\n".join(parts)


def _table(grid: Grid) -> str:
    heads = [grid.corner, *(_text(column.title) for column in grid.columns)]
    rows = [[_text(name), *map(_entry, entries)] for name, entries in grid.lines()]
    return f"### {_text(grid.title)}\n\n{_ruled(heads, rows)}"


def _ruled(heads: Sequence[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def _entry(entry: Entry | None) -> str:
    if entry is None:
        return ""
    return f"**{entry.word}**{_text(entry.marks)}" if entry.tone == "fail" else _text(entry.text)


def fenced(lines: Iterable[str], language: str = "") -> str:
    """A code block whose fence is longer than any run of backticks in it."""
    code = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    escaped = _LIST_NUMBER.sub(r"\1\\\2", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
