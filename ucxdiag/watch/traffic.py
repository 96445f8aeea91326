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


class Participant(NamedTuple):
    """A process at one end of a transfer."""

    process: Process
    end: RouteEnd
    #: How it allocated the GPU memory that it receives into or lets others access.
    target_origins: frozenset[Origin]


class Traffic(NamedTuple):
    """Messages that one process sent from the same line and kind of memory, by the same route."""

    process: Process
    row: LedgerRow
    #: The watched processes that may have been at the other end.
    peers: Sequence[Participant]
    #: Only the route of large messages from GPU to GPU can count as slow.
    is_large_gpu_to_gpu: bool
    #: The route is None where it is not known, and `reason` then says why.
    route: Route | None
    reason: str = ""

    @property
    def is_slow(self) -> bool:
        """Whether they are large GPU messages for which a faster route was possible."""
        return bool(self.is_large_gpu_to_gpu and self.route and self.route.is_slow)


@lru_cache(maxsize=1)
def list_traffic(recording: Recording) -> list[Traffic]:
    """Return what each process sent, with its route."""
    participants = [
        _describe_participant(process) for process in recording.processes if process.uses_ucx
    ]
    offered: dict[int, list[LedgerRow]] = defaultdict(list)
    received: dict[int, list[LedgerRow]] = defaultdict(list)
    receivers: dict[int, dict[int, Participant]] = defaultdict(dict)
    by_host: dict[str, list[Participant]] = defaultdict(list)
    for participant in participants:
        by_host[participant.process.host].append(participant)
        for row in participant.process.ledger:
            if Fact.INCOMING not in row.facts:
                offered[row.offer].append(row)
            elif row.offer:
                received[row.offer].append(row)
                receivers[row.offer][id(participant)] = participant
    # If a whole MPI job is on one host, so is every peer. A server's peers may be anywhere.
    is_local_job = (
        len(by_host) == 1 and bool(recording.possible_mpis) and not recording.unwatched_ranks
    )
    traffic = []
    for participant in participants:
        neighbours = [
            other for other in by_host[participant.process.host] if other is not participant
        ]
        for sent in participant.process.ledger:
            if Fact.INCOMING not in sent.facts:
                peers = [*receivers[sent.offer].values()]
                if not peers and (is_local_job or Fact.SAME_HOST in sent.facts):
                    peers = neighbours
                rows = add_receivers_facts(sent, offered[sent.offer], received[sent.offer])
                traffic += [_find_route(participant, row, peers) for row in rows]
    return traffic


def _describe_participant(process: Process) -> Participant:
    end = RouteEnd()
    for record in process.find("surroundings"):
        own = next((uuid for uuid, state in record.gpus.items() if state == "own"), "")
        visible = {uuid: state != "unreachable" for uuid, state in record.gpus.items()}
        end = RouteEnd(
            record.has_rdma, own, "MIG" in record.gpu_name, visible, record.namespaces, record.links
        )
    origins = frozenset(Origin(one.number) for one in process.find("gpu-target"))
    return Participant(process, end, origins)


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


def _find_route(sender: Participant, row: LedgerRow, peers: Sequence[Participant]) -> Traffic:
    traffic = Traffic(sender.process, row, peers, _is_large_gpu_to_gpu(row, peers), None)
    if not (mechanism := _find_mechanism(row.facts)):
        return traffic._replace(reason=_explain_unknown_route(sender.process, row))
    lanes, one_sided = sorted(row.lanes), bool(row.facts & ONE_SIDED)
    kind = name_route(mechanism, lanes, one_sided=one_sided)
    if not traffic.is_large_gpu_to_gpu:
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
    # If it is not known which peer it was, the route is slow only if it is slow for all of them.
    return traffic._replace(route=min(routes, key=lambda route: route.is_slow))


def _is_large_gpu_to_gpu(row: LedgerRow, peers: Sequence[Participant]) -> bool:
    facts = row.facts
    is_reduction = Fact.COPIED_BY_MPI in facts and Fact.SCATTERED not in facts
    if MEMORY_TYPES[row.memory] == "host" or Fact.LARGE not in facts or is_reduction:
        return False
    if facts & (Fact.HOST_AT_OTHER_END | Fact.SAME_PROCESS):
        return False
    if Fact.NO_TARGET in facts:
        return any(Origin.SCATTERED in peer.target_origins for peer in peers)
    return not peers or any(peer.target_origins for peer in peers)
