"""Cells arranged as allocators against settings, with each column's head and legend."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from ucxdiag.findings.failures import counts_against_site
from ucxdiag.model.cell import SITE_COLUMN, Cell, Purpose, Verdict, column_name, describe_settings
from ucxdiag.model.report import Report
from ucxdiag.model.settings import COMBINATIONS, Variables, describe_variables
from ucxdiag.render.cells import group_by, name_row

_SHORT_NAMES = {"UCX_MEMTYPE_CACHE": "cache", "UCX_MEM_EVENTS": "events"}
COMBINATION_SETTINGS = {column_name(change.variables): change.variables for change in COMBINATIONS}
_SWITCHES = ("y", "yes", "n", "no")
#: For each purpose, the word in its column's head and what its legend says after the settings.
#: The columns stand in this order.
_PURPOSES: dict[Purpose, tuple[str, str]] = {
    "site": ("as set", ""),
    "bare": ("nothing set", ""),
    "fix": ("change", ", which was tried as a fix"),
    "combination": ("change", ""),
    "drop": ("change", ", to see whether the site needs its own value"),
    "vary": ("change", ""),
    "control": (
        "control",
        ". It provokes the bug on purpose, to show that the test can see it: crashes are expected",
    ),
}
#: What a grid's rows are.
RowAxis: TypeAlias = Literal["allocator", "operation"]
#: How an entry is coloured, and its class in HTML. "fail" counts against the site. "aside" is a
#: slow route or a failure that does not count, "untested" is no result, and "figure" is neutral.
Tone: TypeAlias = Literal["pass", "fail", "aside", "untested", "figure"]
WORST_VERDICT_FIRST: tuple[Verdict, ...] = (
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
ORDERS_DISAGREE, _INTERMITTENT, _KNOWN = "*", "~", "^"
MARKS = {
    ORDERS_DISAGREE: "the worst result of start-up orders that disagree",
    _INTERMITTENT: "a failure in some runs only",
    _KNOWN: "a known failure, which the plan or the baseline accepts",
}
#: With more operations than this, a compact page counts failures for all but the first.
_MAX_FULL_GRIDS = 2


class Column(NamedTuple):
    """One column of a grid, which stands for one set of settings."""

    key: str
    position: int
    #: The head has a line or two, of a few letters each.
    head: tuple[str, ...]
    #: The legend is empty if the head says it all.
    legend: str
    #: The settings that the head or the legend spells out.
    settings: Variables

    @property
    def title(self) -> str:
        """The head in one line."""
        return " ".join(self.head)


class Entry(NamedTuple):
    """One place in a grid, with the cells that are folded into it."""

    word: str
    marks: str
    tone: Tone
    cells: Sequence[Cell]
    #: Whether some of its cells passed and the others were skipped.
    partly_run: bool = False
    #: Whether all of its cells passed, but some by a slow route.
    passed_slowly: bool = False

    @property
    def text(self) -> str:
        """The entry as it is printed."""
        return self.word + self.marks


@dataclass
class Grid:
    """A table of results, with a column for each set of settings."""

    title: str
    #: The words above the names of the rows.
    row_axis: str
    #: Each row's position.
    rows: Mapping[str, int]
    columns: Sequence[Column]
    #: The entries by column key and then by row. A place where nothing was planned has no entry.
    entries: Mapping[str, Mapping[str, Entry]]
    #: For a row that is not shown by its key: its name, and what it stands for in plain words.
    labels: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    #: The variables whose values are in the last lines of the columns' heads, a line for each.
    variables: Sequence[str] = ()
    #: Sentences that stand under the grid.
    notes: Sequence[str] = ()

    def get_label(self, row: str) -> tuple[str, str]:
        """Return a row's name, and its plain words if it has any."""
        return self.labels.get(row, (row, ""))

    def list_rows(self) -> Iterator[tuple[str, list[Entry | None]]]:
        """Yield the name and the entries of each row that has an entry in one of the columns."""
        used = {row for column in self.columns for row in self.entries[column.key]}
        for row in sorted(used, key=self.rows.__getitem__):
            yield row, [self.entries[column.key].get(row) for column in self.columns]

    def split(self, room: int, width: Callable[[Column], int] = lambda _: 1) -> Iterator["Grid"]:
        """Yield the grid in pieces, each with as many columns as fit into `room` side by side."""
        piece: list[Column] = []
        title, left = self.title, room
        for column in self.columns:
            if piece and width(column) > left:
                yield replace(self, title=title, columns=piece)
                piece, title, left = [], f"{self.title}, continued", room
            piece.append(column)
            left -= width(column)
        yield replace(self, title=title, columns=piece)


def build_verdict_grids(
    report: Report, columns: Mapping[str, Column], *, compact: bool
) -> list[Grid]:
    """Return a grid of verdicts for each transport and operation.

    A compact page leaves out transports and columns in which nothing ran.
    """
    grids = []
    for transport, planned in group_by(report.cells, lambda cell: cell.transport).items():
        kept = {cell.column for cell in planned if not compact or cell.verdict != "skipped"}
        if kept:
            kept.add(SITE_COLUMN)
        cells = [cell for cell in planned if cell.column in kept]
        operations = list(group_by(cells, _get_operation).items())
        shown = 1 if compact and len(operations) > _MAX_FULL_GRIDS else len(operations)
        for name, group in operations[:shown]:
            grids.append(
                build_grid(f"{transport} {name}", group, columns, partial(_fold_to_worst, report))
            )
        if rest := [cell for _, group in operations[shown:] for cell in group]:
            title = f"{transport}, other operations"
            grids.append(
                build_grid(title, rest, columns, partial(_fold_to_count, report), "operation")
            )
    return grids


def build_grid(
    title: str,
    cells: list[Cell],
    columns: Mapping[str, Column],
    fold: Callable[[list[Cell]], Entry],
    row_axis: RowAxis = "allocator",
) -> Grid:
    """Arrange cells by row and column. `fold` makes one entry of the cells that share a place."""
    row = name_row if row_axis == "allocator" else _get_operation
    entries = {
        key: {name: fold(group) for name, group in group_by(column, row).items()}
        for key, column in group_by(cells, _get_column).items()
    }
    rows = {name: index for index, name in enumerate(dict.fromkeys(map(row, cells)))}
    present = sorted((columns[key] for key in entries), key=lambda column: column.position)
    return Grid(title, row_axis, rows, present, entries)


def _get_column(cell: Cell) -> str:
    return cell.column


def _get_operation(cell: Cell) -> str:
    return cell.operation


def _fold_to_worst(report: Report, cells: list[Cell]) -> Entry:
    verdicts = {cell.verdict for cell in cells}
    # An accepted failure must not hide one that counts.
    counting = {cell.verdict for cell in cells if counts_against_site(cell, report)}
    word: str = min(counting or verdicts, key=WORST_VERDICT_FIRST.index)
    if verdicts == {"pass", "skipped"}:
        return Entry("partial", "", "untested", cells, partly_run=True)
    return _build_entry(
        word, ORDERS_DISAGREE if len(verdicts - {"skipped"}) > 1 else "", cells, report
    )


def _fold_to_count(report: Report, cells: list[Cell]) -> Entry:
    failed = sum(cell.failed for cell in cells)
    if not failed:
        return _fold_to_worst(report, cells)
    ran = sum(cell.verdict != "skipped" for cell in cells)
    return _build_entry(f"{failed}/{ran} fail", "", cells, report)


def _build_entry(word: str, marks: str, cells: list[Cell], report: Report) -> Entry:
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
        return Entry("slow", marks, "aside", cells, passed_slowly=True)
    return Entry(word, marks, "pass" if passed else "untested", cells)


def build_columns(report: Report) -> dict[str, Column]:
    """Return the columns by key: first the site's, then the fix's, then the others by purpose."""
    samples: dict[str, Cell] = {}
    for cell in report.cells:
        samples.setdefault(cell.column, cell)
    fix = report.recommendation
    fix_variables = fix.variables if fix and fix.verified and fix.variables else None
    order = list(_PURPOSES)
    ordered = sorted(
        samples.values(),
        key=lambda cell: (
            cell.column != SITE_COLUMN,
            cell.purpose == "bare" or cell.settings != fix_variables,
            order.index(cell.purpose),
        ),
    )
    numbers: Counter[str] = Counter()
    return {
        cell.column: _build_column(cell, index, cell.settings == fix_variables, numbers)
        for index, cell in enumerate(ordered)
    }


def explain_columns(columns: list[Column]) -> list[str]:
    """Return the lines of the legend that say what these columns stand for."""
    lines = [f"{column.title}: {column.legend}." for column in columns if column.legend]
    names = [
        f"{short} stands for {name}"
        for name, short in _SHORT_NAMES.items()
        if any(column.settings.get(name) is not None for column in columns)
    ]
    if names:
        lines.append(f"{'; '.join(names)}.")
    return lines


def abbreviate_settings(change: Mapping[str, str | None]) -> str:
    """Return settings for a legend, with short names that nobody would try to export."""
    return describe_variables(
        {_abbreviate_name(name, value): value for name, value in change.items()}
    )


def _abbreviate_name(name: str, value: str | None) -> str:
    return name if value is None else _SHORT_NAMES.get(name, name)


def _build_column(cell: Cell, position: int, is_fix: bool, numbers: Counter[str]) -> Column:
    """Return the cell's column. `numbers` counts the columns so far that have each head's word."""
    column = partial(Column, cell.column, position)
    if cell.column == SITE_COLUMN:
        return column(("as set",), "the site's own settings. They alone decide the result", {})
    if cell.purpose == "bare":
        return column(("nothing", "set"), f"the same stack with {describe_settings(cell)}", {})
    settings = cell.settings
    if cell.change.guard:
        variables = cell.change.variables
        also = f", and {abbreviate_settings(variables)}" if variables else ""
        return column(("guard",), f"the guard preloaded{also}", variables)
    if cell.purpose == "combination":
        # The cell's own settings leave out what the site has set anyway.
        settings = COMBINATION_SETTINGS.get(cell.column, settings)
        if head := _build_switch_head(settings):
            return column(("fix", *head) if is_fix else head, "", settings)
    word, remark = ("fix", "") if is_fix else _PURPOSES[cell.purpose]
    numbers[word] += 1
    is_only_one = (is_fix or cell.purpose == "control") and numbers[word] == 1
    title = word if is_only_one else f"{word} {numbers[word]}"
    return column((title,), abbreviate_settings(settings) + remark, settings)


def _build_switch_head(settings: Variables) -> tuple[str, ...]:
    """Return a head such as `cache=n` over `events=y`, or none if there is no such short form."""
    if not all(name in _SHORT_NAMES and value in _SWITCHES for name, value in settings.items()):
        return ()
    letters = {name: str(value)[0] for name, value in settings.items()}
    return tuple(
        f"{short}={letters[name]}" for name, short in _SHORT_NAMES.items() if name in letters
    )
