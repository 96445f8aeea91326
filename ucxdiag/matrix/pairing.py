"""Which ranks run cells together, and which GPU each of them uses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from ucxdiag.cluster.messages import Survey
from ucxdiag.model.cell import Ranks

_T = TypeVar("_T")


def pair_ranks(host_of: Mapping[int, str]) -> list[Ranks]:
    """Give every rank a partner on its own host and one on another host, where those exist."""
    ranks_on: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(host_of):
        ranks_on[host_of[rank]].append(rank)
    hosts = list(ranks_on.values())
    within = [pair for ranks in hosts for pair in _pair_within_host(ranks)]
    host_pairs = list(_pair_neighbours(hosts))
    if len(hosts) == 3:
        # Otherwise one host would be in every pair, and its faults would look like everyone's.
        host_pairs.append((hosts[0], hosts[2]))
    across = [
        (first[index % len(first)], second[index % len(second)])
        for first, second in host_pairs
        for index in range(max(len(first), len(second)))
    ]
    return within + across


def replace_lost(
    pairs: list[Ranks], lost: set[int], host_of: Callable[[int], str]
) -> list[Ranks] | None:
    """Find a new partner, on another host if possible, for each rank whose partner was lost.

    Returns all the pairs to go on with, or None if there is no new pair to run.
    """
    intact = [pair for pair in pairs if lost.isdisjoint(pair)]
    unpaired = {rank for pair in pairs if not lost.isdisjoint(pair) for rank in pair} - lost
    alive = sorted({rank for pair in intact for rank in pair} | unpaired)
    new = []
    for index, rank in enumerate(sorted(unpaired)):
        elsewhere = [other for other in alive if host_of(other) != host_of(rank)]
        if partners := elsewhere or [other for other in alive if other != rank]:
            first, second = sorted((rank, partners[index % len(partners)]))
            new.append((first, second))
    return list(dict.fromkeys([*intact, *new])) if new else None


def _pair_within_host(ranks: list[int]) -> list[Ranks]:
    """Pair neighbours, except that two pairs join the host's halves, which take another path."""
    order, half = list(ranks), len(ranks) // 2
    if half > 1:
        order[1], order[half] = order[half], order[1]
    return [(min(pair), max(pair)) for pair in _pair_neighbours(order)]


def _pair_neighbours(items: Sequence[_T]) -> Iterator[tuple[_T, _T]]:
    """The last of an odd number is paired with the one before it, which then runs twice."""
    yield from zip(items[::2], items[1::2], strict=False)
    if len(items) % 2 and len(items) > 1:
        yield items[-2], items[-1]


def assign_gpus(surveys: Mapping[int, Survey]) -> dict[int, int]:
    """Return the index of each rank's GPU: the first that it can see of those with fewest ranks.

    GPUs are told apart by UUID, since two ranks may see them in different orders. A rank is left
    out if every GPU is in exclusive-process mode and has been taken.
    """
    users: Counter[tuple[str, str]] = Counter()
    devices = {}
    # A rank that has little choice goes first.
    for rank in sorted(surveys, key=lambda rank: (len(surveys[rank].host.cuda.gpus), rank)):
        name, cuda = surveys[rank].host.name, surveys[rank].host.cuda
        choices = [
            (users[name, gpu.uuid], device)
            for device, gpu in enumerate(cuda.gpus)
            if gpu.compute_mode != "prohibited"
            if not (cuda.exclusive and gpu.compute_mode != "default" and users[name, gpu.uuid])
        ]
        if choices:
            _, devices[rank] = min(choices)
            users[name, cuda.gpus[devices[rank]].uuid] += 1
    return devices
