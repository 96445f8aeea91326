"""The parts of a page, free of any format. Text, Markdown and HTML each lay them out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ucxdiag.model.finding import Finding
from ucxdiag.render.grid import Grid

#: What would move a cursor, start an escape sequence, reorder text, or make XML invalid.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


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


#: A plain string is a paragraph.
Block: TypeAlias = str | Items | Code | Findings | Grid


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def printable(text: str) -> str:
    """One line, with control characters spelt out as escapes."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """The same for a log, which keeps its lines."""
    return "\n".join(printable(line.expandtabs()) for line in re.split(r"\r?\n", text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], limit: int = 12) -> str:
    """Distinct names in a phrase, cut short where there are too many to read."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - limit:,} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + more


def first_items(lines: Sequence[str], limit: int = 20) -> Items:
    if len(lines) <= limit:
        return Items(lines)
    return Items([*lines[:limit], f"and {len(lines) - limit:,} more, which the JSON lists"])
