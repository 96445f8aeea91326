"""Skipped cells in a few lines, one for each reason."""

from collections.abc import Callable

from ucxdiag.model.cell import SITE_COLUMN, Cell
from ucxdiag.model.report import Report
from ucxdiag.render.columns import short_settings
from ucxdiag.render.document import counted, some
from ucxdiag.render.grid import grouped, row_name

#: Each description takes a pass over the report, and a page shows no more than this.
_MOST_DESCRIBED = 40


def _settings(cell: Cell) -> str:
    if cell.purpose == "control":
        return "the control"
    return (
        "as the site is set"
        if cell.column == SITE_COLUMN
        else f"with {short_settings(cell.settings)}"
    )


_AXES: tuple[Callable[[Cell], str], ...] = (
    lambda cell: cell.transport,
    row_name,
    lambda cell: cell.operation,
    lambda cell: cell.order,
    _settings,
)


def skipped_lines(report: Report) -> list[str]:
    ran = {_place(cell) for cell in report.cells if cell.verdict != "skipped"}
    skipped = (cell for cell in report.cells if cell.verdict == "skipped")
    lines: list[str] = []
    for reason, cells in grouped(skipped, lambda cell: cell.reason).items():
        which = _set_apart(cells, ran) if len(lines) < _MOST_DESCRIBED else []
        count = f"{counted(len(cells), 'cell')} skipped"
        what = f"{'; '.join(which)} ({count})" if which else count
        lines.append(f"{what}: {reason or 'no reason recorded'}")
    return lines


def _place(cell: Cell) -> tuple[str, ...]:
    return tuple(axis(cell) for axis in _AXES)


def _set_apart(cells: list[Cell], ran: set[tuple[str, ...]]) -> list[str]:
    """The cells' names along only those axes that tell them from the cells that ran."""
    phrases = []
    for index, names in enumerate(zip(*map(_place, cells), strict=True)):
        distinct = set(names)
        alike = {place for place in ran if place[index] in distinct}
        if alike != ran:
            phrases.append(some(names))
        ran = alike
    return phrases
