"""The parts of a page, free of any format. Text, Markdown and HTML each lay them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ucxdiag.model.finding import Finding, Status
from ucxdiag.render.grid import Grid


@dataclass
class Items:
    lines: Sequence[str]


@dataclass
class Code:
    """Lines to copy, which must never be wrapped."""

    lines: Sequence[str]


@dataclass
class Findings:
    findings: Sequence[Finding]


@dataclass
class Table:
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]


#: A plain string is a paragraph.
Block: TypeAlias = str | Items | Code | Findings | Grid | Table


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


class Page(NamedTuple):
    status: Status
    headline: str
    opening: Sequence[str]
    sections: Sequence[Section]
    next_step: str = ""


def first_items(lines: Sequence[str], limit: int = 20) -> Items:
    if len(lines) <= limit:
        return Items(lines)
    return Items([*lines[:limit], f"and {len(lines) - limit:,} more, which the JSON lists"])
