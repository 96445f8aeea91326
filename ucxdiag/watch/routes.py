"""The `routes` in the result of `watch`: a row for each rank, line, kind of memory and route."""

from collections.abc import Iterable

from ucxdiag.model.settings import use_plain_pytorch_memory
from ucxdiag.model.watch import RouteRow
from ucxdiag.watch.frames import find_user_locations
from ucxdiag.watch.ledger import Origin
from ucxdiag.watch.records import MEMORY_TYPES
from ucxdiag.watch.traffic import Traffic

_ALLOCATORS = {
    Origin.PLAIN: "cudaMalloc",
    Origin.POOL: "cudaMallocAsync",
    Origin.MAPPED: "cuMemMap",
}


def add_up_routes(traffic: Iterable[Traffic]) -> list[RouteRow]:
    """Return the rows, with the most bytes first."""
    rows: dict[object, RouteRow] = {}
    places: dict[int, dict[int, list[str]]] = {}
    for one in traffic:
        process, route, memory = one.process, one.route, MEMORY_TYPES[one.row.memory]
        if id(process) not in places:
            # Only the innermost line is known to be the same for all of a row's messages.
            lines = process.find("line")
            places[id(process)] = {line.key: find_user_locations(line.frames)[:1] for line in lines}
        row = RouteRow(
            rank=process.rank,
            host=process.host,
            used_at=places[id(process)].get(one.row.line, []),
            memory=memory,
            allocator=_name_allocator(one) if memory == "cuda" else None,
            kind=route.kind if route else "unknown",
            lanes=route.lanes if route else [],
            reason=one.reason,
        )
        key = (row.rank, row.host, *row.used_at, memory, row.allocator, row.kind, *row.lanes)
        row = rows.setdefault((*key, row.reason), row)
        row.sent_bytes += one.row.size
        row.messages += one.row.messages
        row.slow_bytes += one.row.size if one.is_slow else 0
    return sorted(rows.values(), key=lambda row: -row.sent_bytes)


def _name_allocator(traffic: Traffic) -> str:
    is_mapped = traffic.row.origin == Origin.MAPPED
    if is_mapped and use_plain_pytorch_memory(traffic.process.pytorch_variables):
        return "expandable"
    return _ALLOCATORS[traffic.row.origin]
