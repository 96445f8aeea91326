"""The parts of a page, free of any format. Text, Markdown and HTML each lay them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ucxdiag.model.finding import Finding, Status
from ucxdiag.render.grid import Grid


@dataclass
class Items:
    """A bulleted list."""

    lines: Sequence[str]


@dataclass
class Code:
    """Lines to copy, which must never be wrapped."""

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
Block: TypeAlias = str | Items | Code | Findings | Grid | Table


class Section(NamedTuple):
    """A title and what stands under it."""

    title: str
    blocks: Sequence[Block]


class Page(NamedTuple):
    """A whole output: a headline, opening paragraphs, sections and the next step."""

    status: Status
    headline: str
    opening: Sequence[str]
    sections: Sequence[Section]
    next_step: str = ""

    @property
    def opening_with_next_step(self) -> list[str]:
        """The opening paragraphs for a format that puts the next step at the top."""
        return [*self.opening, f"Next: {self.next_step}"] if self.next_step else [*self.opening]


def limit_items(lines: Sequence[str], limit: int = 20) -> Items:
    """Return a list of the first lines, with a count of any that are left out."""
    if len(lines) <= limit:
        return Items(lines)
    return Items([*lines[:limit], f"and {len(lines) - limit:,} more, which the JSON lists"])
