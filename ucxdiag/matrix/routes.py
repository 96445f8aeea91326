"""The route of a cell's largest message, from the protocol tables that UCX printed.

UCX prints a table when it first needs it, and never again. A sender's row for a rendezvous is
only its guess at what the receiver will choose; the receiver prints a table of its own where the
facts differ from such a guess. So the last table in that chain is the one that was used.
"""

import re
from typing import NamedTuple

from ucxdiag.model.cell import ROUTE_KINDS, CellSpec, Route, RouteKind
from ucxdiag.model.worker_protocol import Record, Row, Table, Traffic

_TITLES = {"put": "remote memory write", "get": "remote memory read"}
_SEND, _FETCH, _DATA = "tagged message", "rendezvous data fetch", "rendezvous data send"
_LOCAL_MEMORY = re.compile(r" (?:from|into) ([\w-]+)")
_LANE = re.compile(r"\w+/[\w:.@-]+")
_GUESS, _RENDEZVOUS = "(?) ", re.compile(r"^(\(\?\) )?(rendezvous|rndv using) ")
_THROUGH_BUFFERS = re.compile(r"pipeline|cuda_cop|gdr_cop|frag (host|cuda)|copy to attached")
_DIRECT = re.compile(r"(read from|write to|mapped) remote")
_PRINTING = re.compile(r"ucp_proto_select_elem_(trace|info)")
_SHARED_MEMORY = ("self/", "sysv/", "posix/", "xpmem/")


class _Side(NamedTuple):
    traffic: Traffic
    #: Those that UCX had printed by the end of the cell.
    tables: list[Table]
    #: The cells that had the same kind of memory, and whose keys the same transports took.
    alike: set[str]

    def fitting(self, title: str, *, to_self: bool) -> list[Table]:
        return [
            table
            for table in self.tables
            if title in table.title and (to_self or " self cfg" not in table.title)
            if (memory := _LOCAL_MEMORY.search(table.title)) and memory[1] == self.traffic.memory
        ]

    def used(self, title: str, *, to_self: bool) -> list[Table]:
        """The likeliest last. Only a tagged send's table is the same whatever the peer's memory."""
        fitting = self.fitting(title, to_self=to_self)
        if used := [table for table in fitting if table.cell in self.alike]:
            return used
        # Those for host memory were printed at start-up, with each of the optional flags.
        earlier = [table for table in fitting if title == _SEND or table.cell is None]
        return sorted(earlier, key=lambda table: not re.search(r"\(\w", table.title))


def route_of(spec: CellSpec, records: list[Record]) -> Route | str:
    """The slower of the directions that UCX accounts for, or why UCX cannot say."""
    first, second = (_side(spec.id, record) for record in records)
    if not (first and second):
        return "the cell did not get as far as its largest message"
    if not any(record.tables for record in records):
        return "this UCX prints no protocols: it is older than 1.16, or UCX_PROTO_ENABLE is off"
    if not (first.traffic.size or second.traffic.size):
        return "UCX was given copies of the buffers, and not the buffers themselves"
    to_self = spec.operation == "self"
    pairs = [(first, first), (second, second)] if to_self else [(first, second), (second, first)]
    routes = [_one_way(spec, *sides, to_self) for sides in pairs if sides[0].traffic.size]
    return _slowest(routes) or "UCX's protocol tables do not show which one it took"


def crashed_printing_routes(record: Record) -> bool:
    """Such a crash is the question's doing, and no verdict."""
    return any(_PRINTING.search(frame) for frame in record.frames)


def _side(cell: str, record: Record) -> _Side | None:
    cells = [one.cell for one in record.traffic]
    if cell not in cells:
        return None
    *_, own = so_far = record.traffic[: cells.index(cell) + 1]
    earlier = {None, *cells[: len(so_far)]}
    alike = {one.cell for one in so_far if (one.memory, one.keys) == (own.memory, own.keys)}
    return _Side(own, [table for table in record.tables if table.cell in earlier], alike)


def _one_way(spec: CellSpec, initiator: _Side, other: _Side, to_self: bool) -> Route | None:
    size, title = initiator.traffic.size, _TITLES.get(spec.operation, _SEND)

    def rows(tables: list[Table]) -> list[Row]:
        fitting = (
            [row for row in one.rows if row.most is None or size <= row.most] for one in tables
        )
        return [few[0] for few in fitting if few]

    first = initiator.used(title, to_self=to_self)[-1:]
    if not (chosen := rows(first)):
        return None
    if not _RENDEZVOUS.match(chosen[0].protocol):
        return _route(chosen[0], one_sided=title != _SEND)
    sender, receiver = (other, initiator) if spec.operation == "get" else (initiator, other)
    fetched = rows(receiver.used(_FETCH, to_self=to_self)[-1:])
    # Otherwise the guess held, or another cell's table served. It is no matter if they agree.
    others = [] if fetched else rows(receiver.fitting(_FETCH, to_self=to_self))
    if any(_route(row, one_sided=False) != _route(chosen[0], one_sided=False) for row in others):
        return None
    chosen = fetched or chosen
    if chosen[0].protocol.startswith(_GUESS) and not _THROUGH_BUFFERS.search(chosen[0].protocol):
        # The receiver asked for the whole message. Fragments always have the flag "multi".
        whole = "multi" in first[0].title or title != _SEND
        tables = sender.used(_DATA, to_self=to_self)
        chosen = rows([one for one in tables if whole or "multi" not in one.title]) or chosen
    return _slowest([_route(row, one_sided=False) for row in chosen])


def _slowest(routes: list[Route | None]) -> Route | None:
    known = [route for route in routes if route]
    return max(known, key=lambda one: ROUTE_KINDS.index(one.kind), default=None)


def _route(row: Row, *, one_sided: bool) -> Route | None:
    protocol = _RENDEZVOUS.sub("", row.protocol).removeprefix(_GUESS)
    lanes = _LANE.findall(row.lanes)
    kind = _kind(protocol, lanes, one_sided=one_sided)
    return kind and Route(kind=kind, lanes=lanes, protocol=protocol)


def _kind(protocol: str, lanes: list[str], *, one_sided: bool) -> RouteKind | None:
    if "software emulation" in protocol:
        return "software"
    if _THROUGH_BUFFERS.search(protocol):
        # TCP has no remote writes. It emulates those of a pipeline with messages.
        over_tcp = lanes and all(lane.startswith("tcp/") for lane in lanes)
        return "software" if over_tcp else "staged"
    if _DIRECT.search(protocol) or (one_sided and "zero-copy" in protocol):
        return "zero-copy"
    if not re.search(r"copy|short", protocol):
        return None
    # What is left travels in UCX's own buffers: shared ones, or messages on a network.
    local = all(lane.startswith(_SHARED_MEMORY) for lane in lanes)
    return "staged" if local or one_sided else "software"
