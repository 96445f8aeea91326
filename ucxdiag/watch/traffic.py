"""The route of each row in the ledgers, and whether a faster one was possible."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ucxdiag.model.releases import TransportOperations
from ucxdiag.model.routes import Mechanism, Route, RouteEnd, compare_with_possible, name_route
from ucxdiag.model.self_check import Interface
from ucxdiag.watch.ledger import MOVED, ONE_SIDED, Fact, LedgerRow, Origin
from ucxdiag.watch.offers import add_receivers_facts
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import MEMORY_TYPES, Process


class Party(NamedTuple):
    """A process at one end of a transfer."""

    process: Process
    end: RouteEnd
    #: The kinds of GPU memory that it receives into or lets others access.
    targets: frozenset[Origin]


class Traffic(NamedTuple):
    """Messages that one process sent alike."""

    process: Process
    row: LedgerRow
    #: The watched processes that may have been at the other end.
    peers: Sequence[Party]
    #: Whether they are large messages from GPU to GPU, for which the route matters.
    is_bulk: bool
    #: None where it is not known, and `reason` then says why.
    route: Route | None
    reason: str = ""

    @property
    def is_slow(self) -> bool:
        """Whether they are such messages, on a route that could be avoided."""
        return bool(self.is_bulk and self.route and self.route.is_slow)


@lru_cache(maxsize=1)
def list_traffic(recording: Recording) -> list[Traffic]:
    """Return what each process sent, with its route."""
    parties = [_describe_party(process) for process in recording.processes if process.uses_ucx]
    offered: dict[int, list[LedgerRow]] = defaultdict(list)
    received: dict[int, list[LedgerRow]] = defaultdict(list)
    receivers: dict[int, dict[int, Party]] = defaultdict(dict)
    by_host: dict[str, list[Party]] = defaultdict(list)
    for party in parties:
        by_host[party.process.host].append(party)
        for row in party.process.ledger:
            if Fact.INCOMING not in row.facts:
                offered[row.offer].append(row)
            elif row.offer:
                received[row.offer].append(row)
                receivers[row.offer][id(party)] = party
    # The ranks of an MPI job talk only to each other. A server's workers talk to other hosts.
    is_local_job = (
        len(by_host) == 1 and bool(recording.possible_mpis) and not recording.unwatched_ranks
    )
    traffic = []
    for party in parties:
        neighbours = [other for other in by_host[party.process.host] if other is not party]
        for sent in party.process.ledger:
            if Fact.INCOMING not in sent.facts:
                peers = [*receivers[sent.offer].values()]
                if not peers and (is_local_job or Fact.SAME_HOST in sent.facts):
                    peers = neighbours
                rows = add_receivers_facts(sent, offered[sent.offer], received[sent.offer])
                traffic += [_find_route(party, row, peers) for row in rows]
    return traffic


def _describe_party(process: Process) -> Party:
    end = RouteEnd()
    for record in process.find("surroundings"):
        own = next((uuid for uuid, state in record.gpus.items() if state == "own"), "")
        visible = {uuid: state != "unreachable" for uuid, state in record.gpus.items()}
        end = RouteEnd(
            record.has_rdma, own, "MIG" in record.gpu_name, visible, record.namespaces, record.links
        )
    return Party(process, end, frozenset(Origin(one.number) for one in process.find("gpu-target")))


def _find_mechanism(facts: Fact) -> Mechanism | None:
    if Fact.IN_MESSAGES in facts:
        return "emulation" if facts & ONE_SIDED else "copy"
    if not facts & MOVED:
        return None
    if facts & (Fact.THROUGH_BUFFERS | Fact.COPIED_BY_MPI):
        return "pipeline"
    return "remote-access" if Fact.DIRECT in facts else "copy"


def _explain_unknown_route(process: Process, row: LedgerRow) -> str:
    if Fact.NOT_BY_UCX in row.facts:
        return "MPI did not give it to UCX"
    if Fact.UNFOLLOWED in row.facts:
        for check in process.find("self-check"):
            if check.number == Interface.TRANSPORTS and check.failure:
                return f"UCX {check.version} failed the self-check, in which {check.failure}"
        return f"this UCX is older than {TransportOperations.since}, or was not seen to start"
    if Fact.OFFERED not in row.facts:
        return "no transport was seen to carry it"
    if not row.offer:
        return "the rank has too many peers and buffers to match with their receivers"
    return "only the receiver knows it, and no record of a receiver matches"


def _find_route(sender: Party, row: LedgerRow, peers: Sequence[Party]) -> Traffic:
    traffic = Traffic(sender.process, row, peers, _is_bulk(row, peers), None)
    if not (mechanism := _find_mechanism(row.facts)):
        return traffic._replace(reason=_explain_unknown_route(sender.process, row))
    lanes, one_sided = sorted(row.lanes), bool(row.facts & ONE_SIDED)
    kind = name_route(mechanism, lanes, one_sided=one_sided)
    if not traffic.is_bulk:
        return traffic._replace(route=Route(kind=kind, lanes=lanes))
    own = sender.end
    ends = [(peer.end, peer.process.host == sender.process.host) for peer in peers]
    routes = []
    for end, is_on_host in ends or [(RouteEnd(own.has_rdma, own.gpu), False)]:
        route = Route(kind=kind, lanes=lanes)
        compare_with_possible(
            route,
            (own, end),
            same_host=is_on_host or Fact.SAME_HOST in row.facts,
            one_sided=one_sided,
            suits_ipc=MEMORY_TYPES[row.memory] == "cuda",
        )
        routes.append(route)
    # Of several possible peers, the one that allows least decides.
    return traffic._replace(route=min(routes, key=lambda route: route.is_slow))


def _is_bulk(row: LedgerRow, peers: Sequence[Party]) -> bool:
    facts = row.facts
    is_reduction = Fact.COPIED_BY_MPI in facts and Fact.SCATTERED not in facts
    if MEMORY_TYPES[row.memory] == "host" or Fact.LARGE not in facts or is_reduction:
        return False
    if facts & (Fact.HOST_AT_OTHER_END | Fact.SAME_PROCESS):
        return False
    if Fact.NO_TARGET in facts:
        return any(Origin.SCATTERED in peer.targets for peer in peers)
    return not peers or any(peer.targets for peer in peers)
