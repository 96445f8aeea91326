"""The grid of the first screen: kinds of memory and calls against settings, in a few rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from ucxdiag.axes import ALLOCATORS, OPERATIONS
from ucxdiag.model.cell import Cell, Verdict
from ucxdiag.render.cells import group_by, name_operation
from ucxdiag.render.grid import WORST_VERDICT_FIRST, Column, Entry, Grid
from ucxdiag.text import join_names

_WORDS: dict[Verdict, str] = {
    "segfault": "crash",
    "exit-crash": "crash",
    "out-of-memory": "no memory",
}
_MAX_NAMES = 8


class Detail(IntEnum):
    """How many rows the grid may take. Rows are only ever joined if their results are equal."""

    EVERY_KIND = 0
    JOIN_PASSING = 1
    JOIN_ALL = 2


class ColumnResults(NamedTuple):
    """A column of the grid, with its cells."""

    head: tuple[str, ...]
    cells: Sequence[Cell]
    #: Whether a cell's failure or slowness decides the verdict, and so is shown in capitals.
    counts: Callable[[Cell], bool] = lambda cell: False
    is_slow: Callable[[Cell], bool] = lambda cell: cell.has_slow_route


class _Case(NamedTuple):
    """What a row stands for: one allocator in a transfer, or one call with any allocator."""

    transport: str
    operation: str
    allocator: str | None

    @property
    def name(self) -> str:
        return self.allocator or self.operation

    @property
    def label(self) -> str:
        if self.allocator:
            return ALLOCATORS[self.allocator].label if self.allocator in ALLOCATORS else ""
        operation = OPERATIONS.get(self.operation)
        return (operation.label or operation.mpi_call) if operation else ""


#: For each case, the word that each column has for it. It is empty where the case did not run.
_Results: TypeAlias = dict[_Case, tuple[str, ...]]


def build_overview_grid(
    columns: Sequence[ColumnResults],
    detail: Detail,
    *,
    variables: Sequence[str] = (),
    only_differences: bool = False,
) -> Grid | None:
    """Return the grid for these columns, or None if it would have no row.

    The first column decides which rows there are, unless `only_differences` asks for those in which
    the columns differ.
    """
    operations = {cell.operation for column in columns for cell in column.cells}
    by_case = [_sort_into_cases(column.cells, len(operations) == 1) for column in columns]
    results: _Results = {}
    for case in dict.fromkeys(case for cases in by_case for case in cases):
        words = tuple(
            _fold(cases[case], column).word if case in cases else ""
            for cases, column in zip(by_case, columns, strict=True)
        )
        if only_differences:
            is_shown = len({word.lower() for word in words} - {""}) > 1 or words[-1].isupper()
        else:
            is_shown = bool(words[0]) and not (case.name == "host" and _passes_everywhere(words))
        if is_shown:
            results[case] = words
    if not results:
        return None
    alike = _find_transports_like_first(results)
    results = {case: words for case, words in results.items() if case.transport not in alike}
    rows = _join_rows(results, detail)
    heads = [Column(str(index), index, one.head, "", {}) for index, one in enumerate(columns)]
    entries = {
        head.key: {
            str(number): _fold(cells, column)
            for number, row in enumerate(rows)
            if (cells := [cell for case in row for cell in cases.get(case, [])])
        }
        for head, cases, column in zip(heads, by_case, columns, strict=True)
    }
    labels = {str(number): _name_row(row, results) for number, row in enumerate(rows)}
    notes = [f"The same tests pass and fail over {join_names(alike)}."] if alike else []
    if any(word.lower() == "misdetected" for words in results.values() for word in words):
        notes.append("misdetected: the data arrived, but UCX took it for another kind of memory.")
    positions = {key: int(key) for key in labels}
    return Grid("", "GPU memory from", positions, heads, entries, labels, variables, notes)


def _passes_everywhere(words: Iterable[str]) -> bool:
    return set(words) <= {"ok", ""}


def _find_transports_like_first(results: _Results) -> list[str]:
    """Return the transports that need no rows, since each case fares as it does over the first."""
    first, *others = dict.fromkeys(case.transport for case in results)

    def is_alike(case: _Case) -> bool:
        twin = results.get(case._replace(transport=first))
        return twin is not None and all(
            not word or (word == "ok", word.isupper()) == (other == "ok", other.isupper())
            for word, other in zip(results[case], twin, strict=True)
        )

    return [
        name for name in others if all(is_alike(case) for case in results if case.transport == name)
    ]


def _sort_into_cases(cells: Sequence[Cell], has_one_operation: bool) -> dict[_Case, list[Cell]]:
    """Return the cells of each case that ran. No call is blamed for memory that cannot be sent."""
    ran = [cell for cell in cells if cell.verdict != "skipped"]
    broken = {(cell.transport, cell.allocator) for cell in ran if cell.plain and cell.failed}
    cases = defaultdict(list)
    for cell in ran:
        if cell.plain or cell.operation == "bandwidth" or has_one_operation:
            cases[_Case(cell.transport, cell.transfer, cell.allocator)].append(cell)
        elif (cell.transport, cell.allocator) not in broken:
            cases[_Case(cell.transport, cell.operation, None)].append(cell)
    for cell in cells:
        if (
            cell.verdict == "skipped"
            and (case := _Case(cell.transport, cell.operation, cell.allocator)) in cases
        ):
            cases[case].append(cell)
    return cases


def name_verdict(verdict: Verdict) -> str:
    """Return the word for a verdict in a grid or a table."""
    return _WORDS.get(verdict, verdict)


def _fold(cells: list[Cell], column: ColumnResults) -> Entry:
    """Return the worst result of some cells. One that is accepted never hides one that counts."""
    faulty = [cell for cell in cells if cell.failed or column.is_slow(cell)]
    if not faulty:
        if any(cell.verdict == "skipped" for cell in cells):
            return Entry("partly run", "", "untested", cells)
        return Entry("ok", "", "pass", cells)
    counted = list(filter(column.counts, faulty))
    worst = min(counted or faulty, key=lambda cell: WORST_VERDICT_FIRST.index(cell.verdict))
    word = name_verdict(worst.verdict) if worst.failed else "slow"
    if worst.held_memory:
        word = "leak"
    if worst.failed and all(cell.intermittent for cell in counted or faulty):
        word = "flaky"
    return Entry(word.upper(), "", "fail", cells) if counted else Entry(word, "", "aside", cells)


def _join_rows(results: _Results, detail: Detail) -> list[list[_Case]]:
    """Return the cases of each row: by transport, and kinds of memory before calls."""
    transports = list(dict.fromkeys(case.transport for case in results))

    def is_untroubled(case: _Case) -> bool:
        return results[case][0] == "ok" and not any(word.isupper() for word in results[case])

    def is_joined(case: _Case) -> bool:
        if detail == Detail.JOIN_ALL or (detail and case.transport != transports[0]):
            return True
        return is_untroubled(case) and bool(detail or not case.allocator)

    def find_group(case: _Case) -> object:
        label = None if is_joined(case) else case.label or case.name
        return case.transport, case.allocator and case.operation, results[case], label

    def find_position(row: list[_Case]) -> tuple[int, bool, bool]:
        first = row[0]
        is_the_rest = len(row) > 1 and is_joined(first) and is_untroubled(first)
        return transports.index(first.transport), not first.allocator, is_the_rest

    return sorted(group_by(results, find_group).values(), key=find_position)


def _name_row(cases: list[_Case], results: _Results) -> tuple[str, str]:
    """Return a row's name, and what it stands for in plain words."""
    first, labels = cases[0], {case.label for case in cases}
    name = join_names((case.name for case in cases), _MAX_NAMES)
    words = first.label if len(labels) == 1 else ""
    same_sort = [
        case
        for case in results
        if case.transport == first.transport and bool(case.allocator) == bool(first.allocator)
    ]
    if len(labels) > 1 and _passes_everywhere(results[first]):
        other = "other " if len(same_sort) > len(cases) or not first.allocator else ""
        name = f"{len(cases)} {other}{'kinds' if first.allocator else 'calls'}"
        words = f"such as {first.label if first.allocator else first.name}"
    prefix = [] if first.transport == next(iter(results)).transport else [first.transport]
    if first.allocator and {case.operation for case in same_sort} != {"send"}:
        prefix.append(name_operation(first.transport, first.operation))
    return f"{' '.join(prefix)}: {name}" if prefix else name, words
