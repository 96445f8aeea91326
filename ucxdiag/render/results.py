"""The sections of a report that show its cells: the grids, their notes, and what was skipped."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

from ucxdiag.axes import OPERATIONS
from ucxdiag.model.cell import SITE_COLUMN, Cell, describe_settings
from ucxdiag.model.report import Report
from ucxdiag.model.routes import ROUTE_KINDS, RouteKind
from ucxdiag.render.cells import group_by, name_row, summarise_cells
from ucxdiag.render.document import Block, Items, Section, Table, limit_items
from ucxdiag.render.grid import (
    MARKS,
    ORDERS_DISAGREE,
    Entry,
    Grid,
    abbreviate_settings,
    build_columns,
    build_grid,
    build_verdict_grids,
    explain_columns,
)
from ucxdiag.text import format_count, format_size, join_names

#: Naming a group of skipped cells takes a pass over the report, and a page shows no more groups.
_MAX_SKIPS_NAMED = 40
_ROUTE_MEANINGS: dict[RouteKind, str] = {
    "zero-copy": "the largest message went straight from buffer to buffer",
    "staged": "it was copied through UCX's own buffers",
    "software": "it was emulated with messages",
}


def build_results_section(report: Report, *, compact: bool) -> Section:
    """Return the section with the grids of verdicts and their legend."""
    columns = build_columns(report)
    grids = build_verdict_grids(report, columns, compact=compact)
    if not grids:
        return Section("Results", [])
    blocks: list[Block] = []
    for grid in grids:
        blocks.append(grid)
        if notes := _list_site_notes(grid):
            blocks.append(limit_items(notes, 8))
    drawn = {column.key for grid in grids for column in grid.columns}
    legend = explain_columns([column for key, column in columns.items() if key in drawn])
    blocks.append(Items([*legend, *_explain_entries(grids)]))
    return Section("Results", blocks)


def build_routes_section(report: Report, *, compact: bool) -> Section:
    """Return the section with the routes that passing cells took.

    A compact page has only the plain operations, with the site's settings, none, and the fix.
    """
    fix = report.verified_variables
    cells = [cell for cell in report.cells if cell.verdict == "pass"]
    if compact:
        cells = [
            cell
            for cell in cells
            if cell.purpose in ("site", "bare") or (fix and cell.settings == fix)
        ]
        cells = [cell for cell in cells if cell.plain] or cells
    routed = [cell for cell in cells if cell.route]
    columns = build_columns(report)
    by_transfer = group_by(routed, lambda cell: f"{cell.transport} {cell.operation}")
    blocks: list[Block] = [
        build_grid(title, group, columns, _fold_to_slowest_route)
        for title, group in by_transfer.items()
    ]
    by_kind = group_by(routed, lambda cell: cell.route and cell.route.kind)
    notes = [
        f"{kind}: {meaning}{_name_lanes(by_kind[kind])}."
        for kind, meaning in _ROUTE_MEANINGS.items()
        if kind in by_kind
    ]
    unknown = group_by(
        (cell for cell in cells if cell.route_reason), lambda cell: cell.route_reason
    )
    notes += [
        f"No route for {format_count(len(group), 'test')}: {why}." for why, group in unknown.items()
    ]
    return Section("Routes", [*blocks, limit_items(notes)] if notes else [])


def _fold_to_slowest_route(cells: list[Cell]) -> Entry:
    kind = max((cell.route.kind for cell in cells if cell.route), key=ROUTE_KINDS.index)
    is_slow = any(cell.has_slow_route for cell in cells)
    return Entry(kind, "", "aside" if is_slow else "figure", cells)


def _name_lanes(cells: list[Cell]) -> str:
    lanes = join_names(lane for cell in cells if cell.route for lane in cell.route.lanes)
    return f"; here over {lanes}" if lanes else ""


def build_bandwidth_section(report: Report) -> Section:
    """Return the section with a grid of bandwidths for each transport and message size."""
    measured = group_by(
        report.cells, lambda cell: (cell.transport, cell.bandwidth and cell.bandwidth.size)
    )
    columns = build_columns(report)
    grids = [
        build_grid(
            f"{transport}, GB/s with messages of {format_size(size)}",
            cells,
            columns,
            _fold_to_bandwidth,
        )
        for (transport, size), cells in measured.items()
        if isinstance(size, int)
    ]
    return Section("Bandwidth", grids)


def build_calls_section(report: Report) -> Section:
    """Return the table of which MPI calls work on plain GPU memory, if the run tried several."""
    tried = (
        cell
        for cell in report.cells
        if cell.site and cell.transport == "mpi" and cell.plain_memory
        if cell.operation in OPERATIONS and OPERATIONS[cell.operation].mpi_call
    )
    by_call = group_by(tried, lambda cell: OPERATIONS[cell.operation].mpi_call)
    rows = [
        [call, join_names(cell.verdict for cell in cells)]
        for call, cells in sorted(by_call.items())
    ]
    table = [Table(["Call", "Result"], rows)] if len(rows) > 1 else []
    return Section("MPI calls on GPU memory", table)


def build_latency_section(report: Report) -> Section:
    """Return the section with a grid of latencies for each transport."""
    measured = group_by(
        (cell for cell in report.cells if cell.latency_ns), lambda cell: cell.transport
    )
    grids = [
        build_grid(
            f"{transport}, ns for an 8-byte host message",
            cells,
            build_columns(report),
            _fold_to_latency,
        )
        for transport, cells in measured.items()
    ]
    return Section("Latency", grids)


def _fold_to_latency(cells: list[Cell]) -> Entry:
    return Entry(f"{min(cell.latency_ns or 0 for cell in cells):,}", "", "figure", cells)


def _fold_to_bandwidth(cells: list[Cell]) -> Entry:
    speed = median(cell.bandwidth.median for cell in cells if cell.bandwidth)
    return Entry(f"{speed:.1f}", "", "figure", cells)


def _list_site_notes(grid: Grid) -> list[str]:
    """Return the details of the site's failures that are lost when cells share an entry."""
    failing = {
        row: entry
        for column in grid.columns
        for row, entry in grid.entries[column.key].items()
        if any(cell.site and cell.failed for cell in entry.cells)
    }
    if grid.row_axis == "operation":
        return summarise_cells(
            cell for entry in failing.values() for cell in entry.cells if cell.failed
        )
    rows: dict[str, list[str]] = {}
    for row, entry in failing.items():
        if ORDERS_DISAGREE in entry.marks:
            rows.setdefault(_describe_by_order(entry), []).append(row)
    notes = [f"{join_names(names)}: {orders}" for orders, names in rows.items()]
    return notes + [
        f"{row}, {cell.order}: failed in {cell.failures} of {cell.runs} runs"
        for row, entry in failing.items()
        for cell in entry.cells
        if cell.intermittent
    ]


def _describe_by_order(entry: Entry) -> str:
    verdicts = group_by(entry.cells, lambda cell: cell.verdict)
    return "; ".join(
        f"{verdict} in {join_names(cell.order for cell in cells)}"
        for verdict, cells in verdicts.items()
    )


def _explain_entries(grids: Sequence[Grid]) -> Iterator[str]:
    entries = [
        entry for grid in grids for column in grid.entries.values() for entry in column.values()
    ]
    marks = "".join({entry.marks for entry in entries})
    yield from (f"{mark} marks {meaning}." for mark, meaning in MARKS.items() if mark in marks)
    count_columns = [
        column for grid in grids if grid.row_axis == "operation" for column in grid.entries.values()
    ]
    if any(
        entry.tone in ("fail", "aside") for column in count_columns for entry in column.values()
    ):
        yield "2/5 fail: two of the five tests that ran failed."
    if any(entry.passed_slowly for entry in entries):
        yield "slow: it passes, but GPU memory takes a slower route than it could."
    if any(entry.partly_run for entry in entries):
        yield "partial: some of its tests passed and the others were skipped."
    if any(len(column) < len(grid.rows) for grid in grids for column in grid.entries.values()):
        yield "A blank was not run."


def _name_settings(cell: Cell) -> str:
    if cell.purpose == "control":
        return "the control"
    if cell.column == SITE_COLUMN:
        return "with the site's settings"
    if cell.purpose == "bare":
        return f"with {describe_settings(cell)}"
    return f"with {abbreviate_settings(cell.settings)}"


_AXES: tuple[Callable[[Cell], str], ...] = (
    lambda cell: cell.transport,
    name_row,
    lambda cell: cell.operation,
    lambda cell: cell.order,
    _name_settings,
)


def list_skips(report: Report) -> list[str]:
    """Return a line for each reason for which cells were skipped, which says what they were."""
    ran = {_name_on_each_axis(cell) for cell in report.cells if cell.verdict != "skipped"}
    skipped = (cell for cell in report.cells if cell.verdict == "skipped")
    lines: list[str] = []
    for reason, cells in group_by(skipped, lambda cell: cell.reason).items():
        which = _name_distinctly(cells, ran) if len(lines) < _MAX_SKIPS_NAMED else []
        count = f"{format_count(len(cells), 'test')} skipped"
        what = f"{'; '.join(which)} ({count})" if which else count
        lines.append(f"{what}: {reason or 'no reason recorded'}")
    return lines


def _name_on_each_axis(cell: Cell) -> tuple[str, ...]:
    return tuple(axis(cell) for axis in _AXES)


def _name_distinctly(cells: list[Cell], ran: set[tuple[str, ...]]) -> list[str]:
    """Name the cells along only those axes that tell them from the cells that ran."""
    phrases = []
    for index, names in enumerate(zip(*map(_name_on_each_axis, cells), strict=True)):
        distinct = set(names)
        alike = {place for place in ran if place[index] in distinct}
        if alike != ran:
            phrases.append(join_names(names))
        ran = alike
    return phrases
