"""The route of a cell's largest message, from the protocol tables that UCX printed.

UCX prints a table when it first needs it, and never again. A sender's row for a rendezvous is
only its guess at what the receiver will choose; the receiver prints a table of its own where the
facts differ from such a guess. So the last table in that chain is the one that was used.
"""

import re
from typing import NamedTuple

from ucxdiag.model.cell import CellSpec
from ucxdiag.model.releases import ProtocolTables
from ucxdiag.model.routes import ROUTE_KINDS, Mechanism, Route, name_route
from ucxdiag.model.worker_protocol import ProtocolRow, ProtocolTable, Traffic, WorkerRecord

_TITLES = {"put": "remote memory write", "get": "remote memory read"}
_SEND, _FETCH, _DATA = "tagged message", "rendezvous data fetch", "rendezvous data send"
_LOCAL_MEMORY = re.compile(r" (?:from|into) ([\w-]+)")
_LANE = re.compile(r"\w+/[\w:.@-]+")
_GUESS, _RENDEZVOUS = "(?) ", re.compile(r"^(\(\?\) )?(rendezvous|rndv using) ")
_THROUGH_BUFFERS = re.compile(r"pipeline|cuda_cop|gdr_cop|frag (host|cuda)|copy to attached")
_DIRECT = re.compile(r"(read from|write to|mapped) remote")
_PRINTING = re.compile(r"ucp_proto_select_elem_(trace|info)")


class _WorkerTables(NamedTuple):
    """One worker's traffic in a cell, and the tables that might describe it."""

    traffic: Traffic
    #: The tables that UCX had printed by the end of the cell.
    tables: list[ProtocolTable]
    #: The cells that had the same kind of memory, and whose keys the same transports took.
    similar_cells: set[str]

    def matching(self, title: str, *, to_self: bool) -> list[ProtocolTable]:
        """Return the tables for this operation and this worker's type of memory."""
        return [
            table
            for table in self.tables
            if title in table.title and (to_self or " self cfg" not in table.title)
            if (memory := _LOCAL_MEMORY.search(table.title)) and memory[1] == self.traffic.memory
        ]

    def probably_used(self, title: str, *, to_self: bool) -> list[ProtocolTable]:
        """Return the matching tables that the cell may have used, the likeliest last."""
        matching = self.matching(title, to_self=to_self)
        if used := [table for table in matching if table.cell in self.similar_cells]:
            return used
        # Another cell's table serves only for a tagged send, where the peer's memory does not
        # matter. Tables for host memory were printed at start-up, once for each optional flag.
        earlier = [table for table in matching if title == _SEND or table.cell is None]
        return sorted(earlier, key=lambda table: not re.search(r"\(\w", table.title))


def find_route(spec: CellSpec, records: list[WorkerRecord]) -> Route | str:
    """Return the route of the slower of the two directions, or a clause that says why not."""
    first, second = (_tables_for_cell(spec.id, record) for record in records)
    if not (first and second):
        return "the test did not get as far as its largest message"
    if not any(record.tables for record in records):
        causes = f"it is older than {ProtocolTables.since}, or UCX_PROTO_ENABLE is off"
        return f"this UCX prints no protocols: {causes}"
    if not (first.traffic.size or second.traffic.size):
        return "UCX was given copies of the buffers, and not the buffers themselves"
    to_self = spec.operation == "self"
    pairs = [(first, first), (second, second)] if to_self else [(first, second), (second, first)]
    routes = [
        _find_one_way_route(spec, *sides, to_self) for sides in pairs if sides[0].traffic.size
    ]
    return _slowest(routes) or "UCX's protocol tables do not show which one it took"


def crashed_printing_routes(record: WorkerRecord) -> bool:
    """Whether UCX crashed while printing its tables. We caused that, so it is no verdict."""
    return any(_PRINTING.search(frame) for frame in record.frames)


def _tables_for_cell(cell: str, record: WorkerRecord) -> _WorkerTables | None:
    cells = [traffic.cell for traffic in record.traffic]
    if cell not in cells:
        return None
    so_far = record.traffic[: cells.index(cell) + 1]
    own = so_far[-1]
    earlier = {None, *cells[: len(so_far)]}
    similar_cells = {
        other.cell
        for other in so_far
        if (other.memory, other.rkey_masks) == (own.memory, own.rkey_masks)
    }
    return _WorkerTables(
        own, [table for table in record.tables if table.cell in earlier], similar_cells
    )


def _find_one_way_route(
    spec: CellSpec, initiator: _WorkerTables, other: _WorkerTables, to_self: bool
) -> Route | None:
    size, title = initiator.traffic.size, _TITLES.get(spec.transfer, _SEND)

    def rows(tables: list[ProtocolTable]) -> list[ProtocolRow]:
        """Return each table's row for a message of this size."""
        large_enough = (
            [row for row in table.rows if row.max_size is None or size <= row.max_size]
            for table in tables
        )
        return [found[0] for found in large_enough if found]

    first = initiator.probably_used(title, to_self=to_self)[-1:]
    if not (chosen := rows(first)):
        return None
    if not _RENDEZVOUS.match(chosen[0].protocol):
        return _parse_row(chosen[0], one_sided=title != _SEND)
    sender, receiver = (other, initiator) if spec.transfer == "get" else (initiator, other)
    fetched = rows(receiver.probably_used(_FETCH, to_self=to_self)[-1:])
    # If the receiver printed no table, then the sender's guess held or another cell's table was
    # used. The route is known only if all of those agree.
    others = [] if fetched else rows(receiver.matching(_FETCH, to_self=to_self))
    if any(
        _parse_row(row, one_sided=False) != _parse_row(chosen[0], one_sided=False) for row in others
    ):
        return None
    chosen = fetched or chosen
    if chosen[0].protocol.startswith(_GUESS) and not _THROUGH_BUFFERS.search(chosen[0].protocol):
        # The receiver asked for the whole message. Fragments always have the flag "multi".
        any_flag = "multi" in first[0].title or title != _SEND
        tables = sender.probably_used(_DATA, to_self=to_self)
        tables = [table for table in tables if any_flag or "multi" not in table.title]
        # A table for another destination is for a smaller message, which the receiver staged.
        destination = re.compile(rf" to {receiver.traffic.memory}\b")
        to_buffer = [table for table in tables if destination.search(table.title)]
        chosen = rows(to_buffer or tables) or chosen
    return _slowest([_parse_row(row, one_sided=False) for row in chosen])


def _slowest(routes: list[Route | None]) -> Route | None:
    known = [route for route in routes if route]
    return max(known, key=lambda route: ROUTE_KINDS.index(route.kind), default=None)


def _parse_row(row: ProtocolRow, *, one_sided: bool) -> Route | None:
    protocol = _RENDEZVOUS.sub("", row.protocol).removeprefix(_GUESS)
    lanes = _LANE.findall(row.lanes)
    if not (mechanism := _read_mechanism(protocol, one_sided=one_sided)):
        return None
    kind = name_route(mechanism, lanes, one_sided=one_sided)
    return Route(kind=kind, lanes=lanes, protocol=protocol)


def _read_mechanism(protocol: str, *, one_sided: bool) -> Mechanism | None:
    if "software emulation" in protocol:
        return "emulation"
    if _THROUGH_BUFFERS.search(protocol):
        return "pipeline"
    if _DIRECT.search(protocol) or (one_sided and "zero-copy" in protocol):
        return "remote-access"
    return "copy" if re.search(r"copy|short", protocol) else None
