"""The route of each row in the ledgers, from the sender's account and the receiver's together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, islice
from operator import or_
from typing import NamedTuple, TypeVar

from ucxdiag.model.releases import TransportOperations
from ucxdiag.model.routes import Mechanism, Route, RouteEnd, compare_with_possible, name_route
from ucxdiag.watch.ledger import Fact, LedgerRow
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import MEMORY_TYPES, Process

_MOVED = Fact.DIRECT | Fact.THROUGH_BUFFERS | Fact.IN_MESSAGES | Fact.COPIED_IN
#: What a receiver's row can add to the sender's.
_RECEIVERS_FACTS = _MOVED | Fact.HOST_AT_OTHER_END
_ONE_SIDED = Fact.PUT | Fact.GET
_MAX_SUBSETS = 256
_Item = TypeVar("_Item")


class Traffic(NamedTuple):
    """Messages that one process sent alike."""

    process: Process
    row: LedgerRow
    #: The watched processes that may have been at the other end.
    peers: Sequence[Process]
    #: None where it is not known, and `reason` then says why.
    route: Route | None
    reason: str = ""

    @property
    def is_slow(self) -> bool:
        """Whether these are large messages between GPUs, on a route that could be avoided."""
        return bool(self.route and self.route.is_slow and _could_go_directly(self.row, self.peers))


class _Arrival(NamedTuple):
    """A receiver's account of some messages that it was offered."""

    process: Process
    row: LedgerRow


def list_traffic(recording: Recording) -> list[Traffic]:
    """Return what each process sent, with its route."""
    arrivals: dict[int, list[_Arrival]] = defaultdict(list)
    offered: dict[int, list[LedgerRow]] = defaultdict(list)
    by_host: dict[str, list[Process]] = defaultdict(list)
    for process in recording.processes:
        if process.uses_ucx:
            by_host[process.host].append(process)
        for row in process.ledger:
            if Fact.INCOMING not in row.facts:
                offered[row.offer].append(row)
            elif row.offer:
                arrivals[row.offer].append(_Arrival(process, row))
    is_one_host = len(by_host) == 1 and not recording.unwatched_ranks
    traffic = []
    for process in recording.processes:
        neighbours = [other for other in by_host[process.host] if other is not process]
        for sent in process.ledger:
            if Fact.INCOMING in sent.facts:
                continue
            accounts = arrivals.get(sent.offer, [])
            peers = list({id(one.process): one.process for one in accounts}.values())
            if not peers and (is_one_host or Fact.SAME_HOST in sent.facts):
                peers = neighbours
            for row in _add_receivers_facts(sent, offered[sent.offer], accounts):
                traffic.append(_find_route(process, row, peers))
    return traffic


def _add_receivers_facts(
    sent: LedgerRow, with_same_key: Sequence[LedgerRow], accounts: Sequence[_Arrival]
) -> Iterator[LedgerRow]:
    """Yield the row with what its receivers saw, in parts if they took it in different ways."""
    was_asked_for = Fact.ASKED_FOR in sent.facts
    ways: dict[Fact, list[LedgerRow]] = defaultdict(list)
    for _, row in accounts:
        if (Fact.ASKED_FOR in row.facts) == was_asked_for and (was_asked_for or row.facts & _MOVED):
            ways[row.facts & _RECEIVERS_FACTS].append(row)

    def join(facts: Fact) -> LedgerRow:
        lanes = reduce(or_, (row.lanes for row in ways[facts]), sent.lanes)
        return sent._replace(facts=sent.facts | facts, lanes=lanes)

    if len(ways) <= 1:
        yield join(*ways) if ways else sent
    elif whole := [facts for facts in ways if _is_part_of(sent, with_same_key, ways[facts])]:
        yield join(whole[0])
    elif parts := _find_subset(list(ways.items()), lambda way: _add_tokens(way[1]), sent.tokens):
        for facts, rows in parts:
            messages, size = sum(row.messages for row in rows), sum(row.size for row in rows)
            yield join(facts)._replace(messages=messages, size=size)
    else:
        # If it may have ended in host memory, its route is not held against it.
        yield sent._replace(facts=sent.facts | reduce(or_, ways) & Fact.HOST_AT_OTHER_END)


def _add_tokens(rows: Iterable[LedgerRow]) -> int:
    return sum(row.tokens for row in rows)


def _is_part_of(sent: LedgerRow, all_sent: Sequence[LedgerRow], way: Sequence[LedgerRow]) -> bool:
    """Whether the row, with some of the others that have its key, makes up a receiver's rows."""
    others = [row for row in all_sent if row is not sent]
    return _find_subset(others, lambda row: row.tokens, _add_tokens(way) - sent.tokens) is not None


def _find_subset(
    items: Sequence[_Item], get_tokens: Callable[[_Item], int], total: int
) -> Sequence[_Item] | None:
    """Return some of the items whose tokens add up to the total in 64 bits, or None."""
    subsets = (subset for size in range(len(items) + 1) for subset in combinations(items, size))
    for subset in islice(subsets, _MAX_SUBSETS):
        if (sum(map(get_tokens, subset)) - total) % 2**64 == 0:
            return subset
    return None


def _find_mechanism(facts: Fact) -> Mechanism | None:
    if Fact.IN_MESSAGES in facts:
        return "emulation" if facts & _ONE_SIDED else "copy"
    if not facts & _MOVED:
        return None
    if facts & (Fact.THROUGH_BUFFERS | Fact.COPIED_BY_MPI):
        return "pipeline"
    return "remote-access" if Fact.DIRECT in facts else "copy"


def _explain_unknown_route(facts: Fact) -> str:
    if Fact.NOT_BY_UCX in facts:
        return "MPI did not give it to UCX"
    if Fact.UNFOLLOWED in facts:
        return (
            f"only the transports of known UCX releases from {TransportOperations.since} are read"
        )
    if Fact.OFFERED in facts:
        return "its receiver chooses the route, and was not seen to take it in one way"
    return "no transport was seen to carry it"


def _find_route(process: Process, row: LedgerRow, peers: Sequence[Process]) -> Traffic:
    if not (mechanism := _find_mechanism(row.facts)):
        return Traffic(process, row, peers, None, _explain_unknown_route(row.facts))
    lanes, one_sided = sorted(row.lanes), bool(row.facts & _ONE_SIDED)
    route = Route(kind=name_route(mechanism, lanes, one_sided=one_sided), lanes=lanes)
    if not _could_go_directly(row, peers):
        return Traffic(process, row, peers, route)
    own = _describe_end(process)
    # Of several possible peers, the one that allows least decides.
    routes: list[Route] = []
    ends = [(_describe_end(peer), peer.host == process.host) for peer in peers]
    for end, is_on_host in ends or [(RouteEnd(own.has_rdma, own.gpu), False)]:
        routes.append(candidate := Route(kind=route.kind, lanes=lanes))
        compare_with_possible(
            candidate,
            (own, end),
            same_host=is_on_host or Fact.SAME_HOST in row.facts,
            one_sided=one_sided,
            suits_ipc=MEMORY_TYPES[row.memory] == "cuda",
        )
    return Traffic(process, row, peers, min(routes, key=lambda one: one.is_slow))


def _could_go_directly(row: LedgerRow, peers: Sequence[Process]) -> bool:
    """Whether they are large messages from GPU to GPU, which MPI itself has no need to copy."""
    facts = row.facts
    is_reduction = Fact.COPIED_BY_MPI in facts and Fact.SCATTERED not in facts
    if MEMORY_TYPES[row.memory] == "host" or Fact.LARGE not in facts or is_reduction:
        return False
    if facts & (Fact.HOST_AT_OTHER_END | Fact.SAME_PROCESS) and Fact.SCATTERED not in facts:
        return False
    # A receiver's datatype hides its buffer from UCX, as the sender's does.
    return not peers or Fact.SCATTERED in facts or any(peer.find("gpu-target") for peer in peers)


def _describe_end(process: Process) -> RouteEnd:
    for record in process.find("surroundings"):
        own = next((uuid for uuid, state in record.gpus.items() if state == "own"), "")
        visible = {uuid: state != "unreachable" for uuid, state in record.gpus.items()}
        return RouteEnd(record.has_rdma, own, "MIG" in record.gpu_name, visible, record.namespaces)
    return RouteEnd()
