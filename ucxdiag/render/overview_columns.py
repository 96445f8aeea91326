"""Which of a report's settings get a column on the first screen, and how each is headed."""

from typing import NamedTuple

from ucxdiag.findings.failures import counts_against_site
from ucxdiag.findings.fixes import VerifiedFix, get_guard_fix, get_settings_fix
from ucxdiag.findings.speed import list_slow_cell_ids
from ucxdiag.model.cell import BARE_COLUMN, Cell
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Variables
from ucxdiag.render.cells import group_by
from ucxdiag.render.grid import COMBINATION_SETTINGS, Grid
from ucxdiag.render.overview import ColumnResults, Detail, build_overview_grid
from ucxdiag.text import shorten

_MAX_VALUE_LENGTH = 24


class _Choice(NamedTuple):
    #: What the column is, unless its settings say it all.
    title: str
    settings: Variables
    cells: list[Cell]


def build_report_overview(report: Report, detail: Detail) -> Grid | None:
    """Return the first screen's grid, or None if no cell ran with the site's settings."""
    explored = _list_explored(report)
    variables = list(dict.fromkeys(name for choice in explored for name in choice.settings))
    choices = [*_list_own_settings(report), *_list_cures(report, explored), *explored]
    has_titles = not variables or sum(bool(choice.title) for choice in choices) > 1
    slow = list_slow_cell_ids(report)
    open_ids = {cell_id for finding in report.open_findings for cell_id in finding.cells}

    def counts(cell: Cell) -> bool:
        if cell.failed:
            return counts_against_site(cell, report)
        return cell.site and (cell.id in open_ids or not report.baseline)

    def is_slow(cell: Cell) -> bool:
        return cell.has_slow_route or cell.id in slow

    columns = []
    for title, settings, cells in choices:
        if variables and title == "as set":
            title = "now"
        values = (_show_value(settings.get(name, "as set")) for name in variables)
        head = (title, *values) if has_titles else tuple(values)
        columns.append(ColumnResults(head, cells, counts, is_slow))
    return build_overview_grid(columns, detail, variables=variables) if columns else None


def _show_value(value: str | None) -> str:
    return "unset" if value is None else shorten(value or '""', _MAX_VALUE_LENGTH)


def _list_own_settings(report: Report) -> list[_Choice]:
    """Return the columns with the site's settings, and the bare stack's if only that helps."""
    site = [cell for cell in report.cells if cell.site and cell.verdict != "skipped"]
    default_path = report.site_mpi.cells if report.site_mpi else []
    choices = [_Choice("over UCX" if default_path else "as set", {}, site)] if site else []
    if default_path:
        choices.append(_Choice("MPI's default", {}, default_path))
    faulty = {cell.case for cell in site if cell.failed or cell.has_slow_route}
    bare = [cell for cell in report.cells if cell.column == BARE_COLUMN]
    sound = {cell.case for cell in bare if cell.verdict == "pass" and not cell.has_slow_route}
    if faulty & sound and not report.verified_variables:
        choices.append(_Choice("nothing set", bare[0].settings, bare))
    return choices


def _list_cures(report: Report, explored: list[_Choice]) -> list[_Choice]:
    choices = []
    for title, fix in (("fix", get_settings_fix(report)), ("guard", get_guard_fix(report))):
        if fix is None or not (cells := _find_cells_with(fix, report)):
            continue
        variables = fix.change.variables
        if fix.has_guard or not any(variables.items() <= one.settings.items() for one in explored):
            choices.append(_Choice(title if explored else f"with the {title}", variables, cells))
    return choices


def _find_cells_with(fix: VerifiedFix, report: Report) -> list[Cell]:
    """Return the cells that ran with a fix. Those over UCX lack any part that only selects UCX."""
    change = fix.change
    columns = group_by((cell for cell in report.cells if not cell.site), lambda cell: cell.column)
    fitting = (
        cells
        for cells in columns.values()
        if cells[0].purpose != "bare" and cells[0].change.guard == change.guard
        if cells[0].change and change.includes(cells[0].change)
    )
    return max(fitting, key=lambda cells: len(cells[0].settings), default=[])


def _list_explored(report: Report) -> list[_Choice]:
    """Return the columns that switch UCX's cache and hooks, and those that the user asked for."""
    cells = (
        cell
        for cell in report.cells
        if cell.purpose in ("combination", "vary") and cell.verdict != "skipped"
    )
    return [
        _Choice("", dict(sorted(COMBINATION_SETTINGS.get(name, group[0].settings).items())), group)
        for name, group in group_by(cells, lambda cell: cell.column).items()
    ]
