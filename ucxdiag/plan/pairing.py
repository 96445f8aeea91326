"""Which ranks run cells together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def pair_ranks(host_of: Mapping[int, str]) -> list[tuple[int, int]]:
    """Every rank gets a partner on its own host and one on another, wherever there is one."""
    ranks_on: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(host_of):
        ranks_on[host_of[rank]].append(rank)
    hosts = list(ranks_on.values())
    within = [pair for ranks in hosts for pair in _couples(ranks)]
    neighbours = list(_couples(hosts))
    if len(hosts) == 3:
        # Otherwise one host would be in every pair, and its faults would look like everyone's.
        neighbours.append((hosts[0], hosts[2]))
    across = [
        (first[index % len(first)], second[index % len(second)])
        for first, second in neighbours
        for index in range(max(len(first), len(second)))
    ]
    return within + across


def replace_lost(
    pairs: list[tuple[int, int]], lost: set[int], host_of: Callable[[int], str]
) -> list[tuple[int, int]] | None:
    """A rank whose partner was lost is still owed its test, across hosts if possible.

    Returns the pairs to go on with, or None where no new pair can be made.
    """
    whole = [pair for pair in pairs if lost.isdisjoint(pair)]
    widowed = {rank for pair in pairs if not lost.isdisjoint(pair) for rank in pair} - lost
    living = sorted({rank for pair in whole for rank in pair} | widowed)
    new = []
    for index, rank in enumerate(sorted(widowed)):
        elsewhere = [one for one in living if host_of(one) != host_of(rank)]
        if others := elsewhere or [one for one in living if one != rank]:
            first, second = sorted((rank, others[index % len(others)]))
            new.append((first, second))
    return list(dict.fromkeys([*whole, *new])) if new else None


def _couples(items: Sequence[_T]) -> Iterator[tuple[_T, _T]]:
    """The last of an odd number is paired with the one before it, which then runs twice."""
    yield from zip(items[::2], items[1::2], strict=False)
    if len(items) % 2 and len(items) > 1:
        yield items[-2], items[-1]
