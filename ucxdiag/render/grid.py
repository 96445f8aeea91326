"""Cells arranged as allocators against settings, with each column's head and legend."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from ucxdiag.model.cell import SITE_COLUMN, Cell, Purpose, Verdict, column_name
from ucxdiag.model.report import Report
from ucxdiag.model.settings import COMBINATIONS, Variables, describe

_SHORT_NAMES = {"UCX_MEMTYPE_CACHE": "cache", "UCX_MEM_EVENTS": "events"}
_COMBINATIONS = {column_name(change.variables): change.variables for change in COMBINATIONS}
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
K = TypeVar("K")
T = TypeVar("T")
#: What a grid's rows are.
Corner: TypeAlias = Literal["allocator", "operation"]
#: "fail" counts against the site, "aside" is a failure that does not, "untested" is no result.
Tone: TypeAlias = Literal["pass", "fail", "aside", "untested", "figure"]
_WORST_FIRST: tuple[Verdict, ...] = (
    "corrupt",
    "segfault",
    "hang",
    "error",
    "exit-crash",
    "out-of-memory",
    "misdetected",
    "skipped",
    "pass",
)
DISAGREES, _INTERMITTENT, _KNOWN = "*", "~", "^"
MARKS = {
    DISAGREES: "the worst result of start-up orders that disagree",
    _INTERMITTENT: "a failure in some runs only",
    _KNOWN: "a known failure, which the plan accepts",
}
#: With more operations than this, a compact page counts failures for all but the first.
_FULL_GRIDS = 2


class Column(NamedTuple):
    key: str
    position: int
    #: A line or two, of a few letters each.
    head: tuple[str, ...]
    #: Empty where the head says it all.
    legend: str
    #: The settings that the head or the legend spells out.
    settings: Variables

    @property
    def title(self) -> str:
        return " ".join(self.head)


class Entry(NamedTuple):
    """One place in a grid, with the cells that are folded into it."""

    word: str
    marks: str
    tone: Tone
    cells: Sequence[Cell]
    #: Some of its cells passed, and the others were skipped.
    partly_run: bool = False

    @property
    def text(self) -> str:
        return self.word + self.marks


@dataclass
class Grid:
    title: str
    corner: Corner
    #: Each row's position.
    rows: Mapping[str, int]
    columns: Sequence[Column]
    #: By column key, then by row. A place where nothing was planned has no entry.
    entries: Mapping[str, Mapping[str, Entry]]

    def lines(self) -> Iterator[tuple[str, list[Entry | None]]]:
        """The rows that have an entry in one of the columns."""
        used = {row for column in self.columns for row in self.entries[column.key]}
        for row in sorted(used, key=self.rows.__getitem__):
            yield row, [self.entries[column.key].get(row) for column in self.columns]

    def bands(self, room: int, width: Callable[[Column], int] = lambda _: 1) -> Iterator["Grid"]:
        """The grid cut into pieces whose columns fit side by side."""
        band: list[Column] = []
        title, left = self.title, room
        for column in self.columns:
            if band and width(column) > left:
                yield replace(self, title=title, columns=band)
                band, title, left = [], f"{self.title}, continued", room
            band.append(column)
            left -= width(column)
        yield replace(self, title=title, columns=band)


def verdict_grids(report: Report, columns: Mapping[str, Column], *, compact: bool) -> list[Grid]:
    """A grid for each transport and operation.

    A compact page leaves out transports and columns in which nothing ran.
    """
    grids = []
    for transport, planned in grouped(report.cells, lambda cell: cell.transport).items():
        ran = {cell.column for cell in planned if not compact or cell.verdict != "skipped"}
        cells = [one for one in planned if one.column in ran or (ran and one.column == SITE_COLUMN)]
        operations = list(grouped(cells, _operation).items())
        shown = 1 if compact and len(operations) > _FULL_GRIDS else len(operations)
        for name, few in operations[:shown]:
            grids.append(grid_of(f"{transport} {name}", few, columns, partial(_worst, report)))
        if rest := [cell for _, few in operations[shown:] for cell in few]:
            title = f"{transport}, other operations"
            grids.append(grid_of(title, rest, columns, partial(_tally, report), "operation"))
    return grids


def grid_of(
    title: str,
    cells: list[Cell],
    columns: Mapping[str, Column],
    fold: Callable[[list[Cell]], Entry],
    corner: Corner = "allocator",
) -> Grid:
    """Cells by row and column, with `fold` to make an entry of those that share a place."""
    row = row_name if corner == "allocator" else _operation
    entries = {
        key: {name: fold(few) for name, few in grouped(column, row).items()}
        for key, column in grouped(cells, _column).items()
    }
    rows = {name: index for index, name in enumerate(dict.fromkeys(map(row, cells)))}
    present = sorted((columns[key] for key in entries), key=lambda column: column.position)
    return Grid(title, corner, rows, present, entries)


def _column(cell: Cell) -> str:
    return cell.column


def _operation(cell: Cell) -> str:
    return cell.operation


def _worst(report: Report, cells: list[Cell]) -> Entry:
    verdicts = {cell.verdict for cell in cells}
    # An accepted failure must not hide one that counts.
    counting = {cell.verdict for cell in cells if counts_against_site(cell, report)}
    word: str = min(counting or verdicts, key=_WORST_FIRST.index)
    if verdicts == {"pass", "skipped"}:
        return Entry("partial", "", "untested", cells, partly_run=True)
    return _entry(word, DISAGREES if len(verdicts - {"skipped"}) > 1 else "", cells, report)


def _tally(report: Report, cells: list[Cell]) -> Entry:
    failed = sum(cell.failed for cell in cells)
    if not failed:
        return _worst(report, cells)
    ran = sum(cell.verdict != "skipped" for cell in cells)
    return _entry(f"{failed}/{ran} fail", "", cells, report)


def _entry(word: str, marks: str, cells: list[Cell], report: Report) -> Entry:
    failed = [cell for cell in cells if cell.failed]
    if any(cell.intermittent for cell in cells):
        marks += _INTERMITTENT
    if any(counts_against_site(cell, report) for cell in failed):
        return Entry(word.upper(), marks, "fail", cells)
    if failed:
        known = any(cell.id in report.known_failures for cell in failed)
        return Entry(word, marks + _KNOWN if known else marks, "aside", cells)
    passed = all(cell.verdict == "pass" for cell in cells)
    if passed and any(cell.has_slow_route for cell in cells):
        return Entry("slow", marks, "aside", cells)
    return Entry(word, marks, "pass" if passed else "untested", cells)


def columns_of(report: Report) -> dict[str, Column]:
    """By key, in order: the site's column, then the recommended fix, then the others by purpose."""
    samples: dict[str, Cell] = {}
    for cell in report.cells:
        samples.setdefault(cell.column, cell)
    advice = report.recommendation
    fix = advice.variables if advice and advice.verified and advice.variables else None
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
        cell.column: _column_of(cell, index, cell.settings == fix, numbers)
        for index, cell in enumerate(ordered)
    }


def column_legend(columns: list[Column]) -> list[str]:
    lines = [f"{column.title}: {column.legend}." for column in columns if column.legend]
    names = [
        f"{short} stands for {name}"
        for name, short in _SHORT_NAMES.items()
        if any(column.settings.get(name) is not None for column in columns)
    ]
    if names:
        lines.append(f"{'; '.join(names)}.")
    return lines


def short_settings(change: Mapping[str, str | None]) -> str:
    """Settings as a legend has them. The short names cannot be mistaken for a line to export."""
    return describe({_short_name(name, value): value for name, value in change.items()})


def _short_name(name: str, value: str | None) -> str:
    return name if value is None else _SHORT_NAMES.get(name, name)


def _column_of(cell: Cell, position: int, is_fix: bool, numbers: Counter[str]) -> Column:
    column = partial(Column, cell.column, position)
    if cell.column == SITE_COLUMN:
        return column(("site",), "your settings. They alone decide the result", {})
    settings = cell.settings
    if cell.change.guard:
        rest = cell.change.variables
        also = f", and {short_settings(rest)}" if rest else ""
        return column(("guard",), f"the guard preloaded{also}", rest)
    if cell.purpose == "combination":
        # The cell's own settings leave out what the site has set anyway.
        settings = _COMBINATIONS.get(cell.column, settings)
        if head := _switch_head(settings):
            return column(("fix", *head) if is_fix else head, "", settings)
    word, remark = ("fix", "") if is_fix else _PURPOSES[cell.purpose]
    numbers[word] += 1
    alone = (is_fix or cell.purpose == "control") and numbers[word] == 1
    title = word if alone else f"{word} {numbers[word]}"
    return column((title,), short_settings(settings) + remark, settings)


def _switch_head(settings: Variables) -> tuple[str, ...]:
    """`cache=n` over `events=y`, or nothing for settings that cannot be said so briefly."""
    if not all(name in _SHORT_NAMES and value in _SWITCHES for name, value in settings.items()):
        return ()
    letters = {name: str(value)[0] for name, value in settings.items()}
    return tuple(
        f"{short}={letters[name]}" for name, short in _SHORT_NAMES.items() if name in letters
    )


def counts_against_site(cell: Cell, report: Report) -> bool:
    return cell.site and cell.failed and cell.id not in report.known_failures


def row_name(cell: Cell) -> str:
    return f"{cell.allocator}+{cell.peer_allocator}" if cell.peer_allocator else cell.allocator


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
