"""The section of a report that shows the grids and explains them."""

from collections.abc import Iterator, Sequence

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.render.columns import column_legend, columns_of
from ucxdiag.render.document import Block, Items, Section, first_items, some
from ucxdiag.render.grid import MARKS, Entry, Grid, grids_of, grouped, row_name
from ucxdiag.render.wording import cell_groups


def results_section(report: Report, *, compact: bool) -> Section:
    columns = columns_of(report)
    grids = grids_of(report, columns, compact=compact)
    if not grids:
        return Section("Results", [])
    blocks: list[Block] = []
    for grid in grids:
        blocks.append(grid)
        if notes := _site_notes(grid):
            blocks.append(first_items(notes, 8))
    blocks.append(Items([*column_legend(columns), *_entry_legend(grids)]))
    return Section("Results", blocks)


def skipped_lines(report: Report) -> list[str]:
    """A line for each reason, naming only the axes that set its cells apart from the rest."""
    titles = {column.key: column.title for column in columns_of(report)}
    totals = [len(set(names)) for names in _axes(report.cells, titles)]
    skipped = (cell for cell in report.cells if cell.verdict == "skipped")
    lines = []
    for reason, cells in grouped(skipped, lambda cell: cell.reason).items():
        axes = zip(_axes(cells, titles), totals, strict=True)
        which = "; ".join(some(names) for names, total in axes if len(set(names)) < total)
        lines.append(f"{which or 'all'} ({len(cells):,} skipped): {reason or 'no reason recorded'}")
    return lines


def _axes(cells: Sequence[Cell], titles: dict[str, str]) -> list[list[str]]:
    return [
        [cell.transport for cell in cells],
        [row_name(cell) for cell in cells],
        [cell.operation for cell in cells],
        [cell.order for cell in cells],
        [f"column {titles[cell.column]}" for cell in cells],
    ]


def _site_notes(grid: Grid) -> list[str]:
    """What folding hides about the site's own failures."""
    failing = {
        row: entry
        for column in grid.columns
        for row, entry in grid.entries[column.key].items()
        if any(cell.site and cell.failed for cell in entry.cells)
    }
    if grid.corner == "operation":
        return cell_groups(
            cell for entry in failing.values() for cell in entry.cells if cell.failed
        )
    rows: dict[str, list[str]] = {}
    for row, entry in failing.items():
        if "*" in entry.marks:
            rows.setdefault(_by_order(entry), []).append(row)
    notes = [f"{some(names)}: {orders}" for orders, names in rows.items()]
    return notes + [
        f"{row}, {cell.order}: failed in {cell.failures} of {cell.runs} runs"
        for row, entry in failing.items()
        for cell in entry.cells
        if cell.intermittent
    ]


def _by_order(entry: Entry) -> str:
    verdicts = grouped(entry.cells, lambda cell: cell.verdict)
    return "; ".join(
        f"{verdict} in {some(cell.order for cell in cells)}" for verdict, cells in verdicts.items()
    )


def _entry_legend(grids: Sequence[Grid]) -> Iterator[str]:
    entries = [
        entry for grid in grids for column in grid.entries.values() for entry in column.values()
    ]
    marks = "".join({entry.marks for entry in entries})
    yield from (f"{mark} marks {meaning}." for mark, meaning in MARKS.items() if mark in marks)
    if any(entry.word == "partial" for entry in entries):
        yield "partial: some of its cells passed and the others were skipped."
    if any(len(column) < len(grid.rows) for grid in grids for column in grid.entries.values()):
        yield "A blank was not run."
