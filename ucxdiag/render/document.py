"""The parts of a page, free of any format. Text, Markdown and HTML each lay them out.

Every command's result has one shape: what was looked at, a picture of what happened, a few facts,
the verdict, and then the cause, the fix, its cost and the next step.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ucxdiag.findings.advice import COMMAND
from ucxdiag.findings.catalogue import CATALOGUE
from ucxdiag.model.finding import Finding, Status
from ucxdiag.render.grid import Grid

#: The words with which the commands in ucxdiag's own sentences begin.
_PROGRAMS = {
    command.partition(" ")[0]
    for entry in CATALOGUE.values()
    for command in COMMAND.findall(entry.next_step)
}
_QUOTED = re.compile(r"(?<![^ (])`([^`]+)`(?![^ ).,;:])")
_OPTION_OR_SETTING = re.compile(r"--?\w|/\w|[A-Z]\w+(=| unset)")


@dataclass
class Items:
    """A bulleted list."""

    lines: Sequence[str]


@dataclass
class Code:
    """Commands to copy, one on each line."""

    lines: Sequence[str]


@dataclass
class Preformatted:
    """Lines that are laid out already."""

    lines: Sequence[str]


@dataclass
class Findings:
    """Findings in full, each with its evidence and its next step."""

    findings: Sequence[Finding]


@dataclass
class Table:
    """A table of plain text."""

    heads: Sequence[str]
    rows: Sequence[Sequence[str]]


#: A plain string is a paragraph.
Block: TypeAlias = str | Items | Code | Preformatted | Findings | Grid | Table


class Section(NamedTuple):
    """A title and what stands under it."""

    title: str
    blocks: Sequence[Block]


class Row(NamedTuple):
    """Paragraphs and commands behind a label of one short word, such as "Cause"."""

    label: str
    parts: Sequence[str | Code]


class Page(NamedTuple):
    """A command's whole result."""

    #: What was looked at, in a line.
    subject: str
    picture: Sequence[Block]
    facts: Sequence[Row]
    status: Status
    #: The verdict, which begins with the status in capitals.
    headline: str
    conclusion: Sequence[Row]
    #: What a reader may want to look up, beyond the first screen.
    details: Sequence[Section] = ()


def make_rows(label: str, parts: Iterable[str | Code]) -> list[Row]:
    """Return a row with the parts that are not empty, or no row if all of them are."""
    kept = [part for part in parts if (part.lines if isinstance(part, Code) else part)]
    return [Row(label, kept)] if kept else []


def limit_items(lines: Sequence[str], limit: int = 20) -> Items:
    """Return a list of the first lines, with a count of any that are left out."""
    if len(lines) <= limit:
        return Items(lines)
    return Items([*lines[:limit], f"and {len(lines) - limit:,} more, which the JSON lists"])


def split_code(text: str) -> list[str]:
    """Split a sentence at the backticks around our commands: prose, code, prose and so on.

    Other backticks may come from a user's value or from a log, so they stay in the prose.
    """
    pieces, start = [], 0
    for quoted in _QUOTED.finditer(text):
        if quoted[1].partition(" ")[0] in _PROGRAMS or _OPTION_OR_SETTING.match(quoted[1]):
            pieces += [text[start : quoted.start()], quoted[1]]
            start = quoted.end()
    return [*pieces, text[start:]]
