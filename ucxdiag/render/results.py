"""The sections of a report that show its cells: the grids, their notes, and what was skipped."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

from ucxdiag.model.cell import ROUTE_KINDS, SITE_COLUMN, Cell, RouteKind
from ucxdiag.model.report import Report
from ucxdiag.render.document import Block, Items, Section, first_items
from ucxdiag.render.grid import (
    DISAGREES,
    MARKS,
    Entry,
    Grid,
    column_legend,
    columns_of,
    grid_of,
    grouped,
    row_name,
    short_settings,
    verdict_grids,
)
from ucxdiag.render.wording import cell_groups
from ucxdiag.text import counted, size_words, some

#: Each description takes a pass over the report, and a page shows no more than this.
_MOST_DESCRIBED = 40
_ROUTE_MEANINGS: dict[RouteKind, str] = {
    "zero-copy": "the largest message went straight from buffer to buffer",
    "staged": "it was copied through UCX's own buffers",
    "software": "it was emulated with messages",
}


def results_section(report: Report, *, compact: bool) -> Section:
    columns = columns_of(report)
    grids = verdict_grids(report, columns, compact=compact)
    if not grids:
        return Section("Results", [])
    blocks: list[Block] = []
    for grid in grids:
        blocks.append(grid)
        if notes := _site_notes(grid):
            blocks.append(first_items(notes, 8))
    drawn = {column.key for grid in grids for column in grid.columns}
    legend = column_legend([column for key, column in columns.items() if key in drawn])
    blocks.append(Items([*legend, *_entry_legend(grids)]))
    return Section("Results", blocks)


def routes_section(report: Report, *, compact: bool) -> Section:
    """A compact page has the plain operations, as the site is set and with the fix."""
    change = report.verified_variables
    cells = [cell for cell in report.cells if cell.verdict == "pass"]
    if compact:
        cells = [cell for cell in cells if cell.site or (change and cell.settings == change)]
        cells = [cell for cell in cells if cell.plain] or cells
    routed, columns = [cell for cell in cells if cell.route], columns_of(report)
    ways = grouped(routed, lambda cell: f"{cell.transport} {cell.operation}")
    blocks: list[Block] = [grid_of(way, few, columns, _route) for way, few in ways.items()]
    by_kind = grouped(routed, lambda cell: cell.route and cell.route.kind)
    notes = [
        f"{kind}: {meaning}{_lanes(by_kind[kind])}."
        for kind, meaning in _ROUTE_MEANINGS.items()
        if kind in by_kind
    ]
    unknown = grouped((cell for cell in cells if cell.route_reason), lambda cell: cell.route_reason)
    notes += [f"No route for {counted(len(few), 'cell')}: {why}." for why, few in unknown.items()]
    return Section("Routes", [*blocks, first_items(notes)] if notes else [])


def _route(cells: list[Cell]) -> Entry:
    kind = max((cell.route.kind for cell in cells if cell.route), key=ROUTE_KINDS.index)
    return Entry(
        kind, "", "aside" if any(cell.has_slow_route for cell in cells) else "figure", cells
    )


def _lanes(cells: list[Cell]) -> str:
    lanes = some(lane for cell in cells if cell.route for lane in cell.route.lanes)
    return f"; here over {lanes}" if lanes else ""


def bandwidth_section(report: Report) -> Section:
    measured = grouped(
        report.cells, lambda cell: (cell.transport, cell.bandwidth and cell.bandwidth.size)
    )
    columns = columns_of(report)
    grids = [
        grid_of(f"{transport}, GB/s with messages of {size_words(size)}", cells, columns, _speed)
        for (transport, size), cells in measured.items()
        if isinstance(size, int)
    ]
    return Section("Bandwidth", grids)


def latency_section(report: Report) -> Section:
    measured = grouped((cell for cell in report.cells if cell.latency_ns), lambda c: c.transport)
    grids = [
        grid_of(f"{transport}, ns for an 8-byte host message", cells, columns_of(report), _delay)
        for transport, cells in measured.items()
    ]
    return Section("Latency", grids)


def _delay(cells: list[Cell]) -> Entry:
    return Entry(f"{min(cell.latency_ns or 0 for cell in cells):,}", "", "figure", cells)


def _speed(cells: list[Cell]) -> Entry:
    speed = median(cell.bandwidth.median for cell in cells if cell.bandwidth)
    return Entry(f"{speed:.1f}", "", "figure", cells)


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
        if DISAGREES in entry.marks:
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
    counts = [one for grid in grids if grid.corner == "operation" for one in grid.entries.values()]
    if any(entry.tone in ("fail", "aside") for column in counts for entry in column.values()):
        yield "2/5 fail: two of the five cells that ran failed."
    if any(entry.word == "slow" for entry in entries):
        yield "slow: it passes, but GPU memory takes a software route."
    if any(entry.partly_run for entry in entries):
        yield "partial: some of its cells passed and the others were skipped."
    if any(len(column) < len(grid.rows) for grid in grids for column in grid.entries.values()):
        yield "A blank was not run."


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
