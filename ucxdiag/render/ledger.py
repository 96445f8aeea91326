"""The table of where a watched program's bytes went."""

from collections.abc import Sequence

from ucxdiag.model.routes import Route
from ucxdiag.model.watch import RouteRow
from ucxdiag.render.cells import group_by
from ucxdiag.render.document import Block, Preformatted
from ucxdiag.render.speed import describe_route
from ucxdiag.text import (
    WIDTH,
    format_amount,
    format_count,
    format_hosts,
    format_ranks,
    printable,
    shorten,
    wrap,
)

_MAX_ROWS = 8
_MAX_LINE_WIDTH = 24
_ALLOCATOR_NAMES = {"cudaMallocAsync": "pool"}


def list_ledger(routes: Sequence[RouteRow], *, is_slow: bool) -> list[Block]:
    """Return the table, summed over ranks. Slow rows are marked only if there is a warning."""
    if not routes:
        return []
    groups = group_by(routes, lambda row: (*_identify_line(row), _describe_route(row)))
    ordered = sorted(
        groups.values(),
        key=lambda rows: (not (is_slow and _is_slow(rows)), -sum(row.sent_bytes for row in rows)),
    )
    lines = group_by(routes, _identify_line)
    table = [("Line", "Memory", "Sent", "Route")]
    for rows in ordered[:_MAX_ROWS]:
        place, memory = line = _identify_line(rows[0])
        warning = "SLOW: " if is_slow and _is_slow(rows) else ""
        route = f"{warning}{_describe_route(rows[0])}{_name_senders_if_not_all(rows, lines[line])}"
        table.append((place, memory, format_amount(sum(row.sent_bytes for row in rows)), route))
    text = _lay_out(table)
    if rest := ordered[_MAX_ROWS:]:
        amount = format_amount(sum(row.sent_bytes for rows in rest for row in rows))
        text.append(f"The JSON has {format_count(len(rest), 'more row')}, with {amount}.")
    return [Preformatted(text)]


def _is_slow(rows: Sequence[RouteRow]) -> bool:
    return any(row.slow_bytes for row in rows)


def _identify_line(row: RouteRow) -> tuple[str, str]:
    memory = "host" if row.memory == "host" else "managed"
    if row.allocator:
        memory = f"GPU ({_ALLOCATOR_NAMES.get(row.allocator, row.allocator)})"
    return row.used_at[0] if row.used_at else "unknown", memory


def _describe_route(row: RouteRow) -> str:
    if row.kind == "unknown":
        return f"unknown: {row.reason}"
    route = Route(kind=row.kind, lanes=row.lanes)
    if row.memory == "host" and row.kind == "staged" and route.is_shared_memory:
        return "through shared memory"
    return describe_route(route)


def _name_senders_if_not_all(rows: Sequence[RouteRow], whole_line: Sequence[RouteRow]) -> str:
    """Name the ranks and hosts that took this route, unless every rank at this line took it."""
    ranks, hosts = {row.rank for row in rows}, {row.host for row in rows}
    if ranks == {row.rank for row in whole_line}:
        return ""
    where = (
        f" on {format_hosts(sorted(hosts))}" if hosts != {row.host for row in whole_line} else ""
    )
    return f" (only {format_ranks(ranks)}{where})"


def _lay_out(table: Sequence[tuple[str, str, str, str]]) -> list[str]:
    """Return the table's lines. The last column wraps, so that it fits the screen."""
    starts = [
        (_shorten_from_left(printable(place)), memory, sent) for place, memory, sent, _ in table
    ]
    place_width, memory_width, sent_width = (
        max(map(len, part)) for part in zip(*starts, strict=True)
    )
    lines = []
    for (place, memory, sent), (*_, route) in zip(starts, table, strict=True):
        start = f"{place:{place_width}}  {memory:{memory_width}}  {sent:>{sent_width}}  "
        lines += wrap(shorten(route, 4 * WIDTH), start, " " * len(start), break_words=True)
    return lines


def _shorten_from_left(place: str) -> str:
    return place if len(place) <= _MAX_LINE_WIDTH else f"...{place[3 - _MAX_LINE_WIDTH :]}"
