"""The settings columns of a report: their order, short heads and legend."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from ucxdiag.model.cell import SITE_COLUMN, Cell, Purpose
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Change, describe

_SHORT_NAMES = {"UCX_MEMTYPE_CACHE": "cache", "UCX_MEM_EVENTS": "events"}
_SWITCHES = ("y", "yes", "n", "no")
#: In the order of the columns: the head's word, and what the legend says after the settings.
_PURPOSES: dict[Purpose, tuple[str, str]] = {
    "site": ("site", ""),
    "fix": ("tried", ""),
    "combination": ("other", ""),
    "drop": ("drop", ", to see whether the site needs its own value"),
    "vary": ("vary", ""),
    "control": (
        "control",
        ". It provokes the bug on purpose, to show that the test can see it: crashes are expected",
    ),
}


class Column(NamedTuple):
    key: str
    position: int
    #: A line or two, of a few letters each.
    head: tuple[str, ...]
    #: Empty where the head says it all.
    legend: str

    @property
    def title(self) -> str:
        return " ".join(self.head)


def columns_of(report: Report) -> dict[str, Column]:
    """By key, in order: the site's column, then the recommended fix, then the others by purpose."""
    samples: dict[str, Cell] = {}
    for cell in report.cells:
        samples.setdefault(cell.column, cell)
    advice = report.recommendation
    fix = advice.change if advice and advice.verified and advice.change else None
    order = list(_PURPOSES)
    ordered = sorted(
        samples.values(),
        key=lambda cell: (
            cell.column != SITE_COLUMN,
            cell.settings != fix,
            order.index(cell.purpose),
        ),
    )
    numbers: Counter[str] = Counter()
    return {
        cell.column: Column(cell.column, index, *_words(cell, cell.settings == fix, numbers))
        for index, cell in enumerate(ordered)
    }


def column_legend(columns: list[Column]) -> list[str]:
    lines = [f"{column.title}: {column.legend}." for column in columns if column.legend]
    words = " ".join(f" {column.title} {column.legend}" for column in columns)
    names = [
        f"{short} stands for {name}"
        for name, short in _SHORT_NAMES.items()
        if f" {short}=" in words
    ]
    if names:
        lines.append(f"{'; '.join(names)}.")
    return lines


def short_settings(change: Mapping[str, str | None]) -> str:
    """Settings as a legend has them. The short names cannot be mistaken for a line to export."""
    return describe({_short_name(name, value): value for name, value in change.items()})


def _short_name(name: str, value: str | None) -> str:
    return name if value is None else _SHORT_NAMES.get(name, name)


def _words(cell: Cell, is_fix: bool, numbers: Counter[str]) -> tuple[tuple[str, ...], str]:
    """The head and the legend of a cell's column."""
    if cell.column == SITE_COLUMN:
        return ("site",), "your settings. They alone decide the result"
    settings = _named_settings(cell)
    if cell.purpose == "combination" and (head := _switch_head(settings)):
        return ("fix", *head) if is_fix else head, ""
    word, remark = ("fix", "") if is_fix else _PURPOSES[cell.purpose]
    numbers[word] += 1
    alone = word in ("fix", "control") and numbers[word] == 1
    title = word if alone else f"{word} {numbers[word]}"
    return (title,), short_settings(settings) + remark


def _switch_head(settings: Change) -> tuple[str, ...]:
    """`cache=n` over `events=y`, or nothing for settings that cannot be said so briefly."""
    if not all(name in _SHORT_NAMES and value in _SWITCHES for name, value in settings.items()):
        return ()
    letters = {name: str(value)[0] for name, value in settings.items()}
    return tuple(
        f"{short}={letters[name]}" for name, short in _SHORT_NAMES.items() if name in letters
    )


def _named_settings(cell: Cell) -> Change:
    """A combination's `settings` leave out what the site has set anyway; its name does not."""
    parts = [part.partition("=") for part in cell.column.split("+")]
    if cell.purpose == "combination" and all(equals for _, equals, _ in parts):
        return {name: unquote(value) for name, _, value in parts}
    return cell.settings
