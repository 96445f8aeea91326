"""Joining a sender's row of the ledger with what its receivers saw of the same messages.

A large message goes by rendezvous: the sender offers it with a "ready to send" (RTS) header, and
the receiver chooses the route. Both sides count it under a key that they make from that header.

Many messages share a key, and may have taken different routes. So both sides also give each message
the same hash, its token, and a row holds the sum of its messages' tokens. A set of the sender's
rows has the same messages as a set of the receiver's if the two sums are equal.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, islice
from operator import or_
from typing import TypeVar

from ucxdiag.watch.ledger import MOVED, Fact, LedgerRow

#: The facts that a receiver's row can add to the sender's.
_RECEIVERS_FACTS = MOVED | Fact.HOST_AT_OTHER_END | Fact.NO_TARGET
#: The search for rows whose tokens add up gives up after trying this many sets.
_MAX_SUBSETS = 256
_Item = TypeVar("_Item")


def add_receivers_facts(
    sent: LedgerRow, with_same_key: Sequence[LedgerRow], received: Sequence[LedgerRow]
) -> Iterator[LedgerRow]:
    """Yield the row with what its receivers saw, split if they used different routes."""
    was_asked_for = Fact.ASKED_FOR in sent.facts
    by_route: dict[Fact, list[LedgerRow]] = defaultdict(list)
    for row in received:
        if (Fact.ASKED_FOR in row.facts) == was_asked_for and (was_asked_for or row.facts & MOVED):
            by_route[row.facts & _RECEIVERS_FACTS].append(row)

    def join(facts: Fact) -> LedgerRow:
        lanes = reduce(or_, (row.lanes for row in by_route[facts]), sent.lanes)
        return sent._replace(facts=sent.facts | facts, lanes=lanes)

    if len(by_route) <= 1:
        yield join(*by_route) if by_route else sent
    elif matches := [
        facts for facts in by_route if _is_contained_in(sent, with_same_key, by_route[facts])
    ]:
        yield join(matches[0])
    elif parts := _find_subset(
        list(by_route.items()), lambda item: _add_tokens(item[1]), sent.tokens
    ):
        for facts, rows in parts:
            messages, size = sum(row.messages for row in rows), sum(row.size for row in rows)
            yield join(facts)._replace(messages=messages, size=size)
    else:
        # The route stays unknown. That is no gap if the data may have been going to host memory.
        yield sent._replace(facts=sent.facts | reduce(or_, by_route) & Fact.HOST_AT_OTHER_END)


def _add_tokens(rows: Iterable[LedgerRow]) -> int:
    return sum(row.tokens for row in rows)


def _is_contained_in(
    sent: LedgerRow, all_sent: Sequence[LedgerRow], route_rows: Sequence[LedgerRow]
) -> bool:
    """Whether all the messages of a sender's row are among those of these receivers' rows."""
    others = [row for row in all_sent if row is not sent]
    return (
        _find_subset(others, lambda row: row.tokens, _add_tokens(route_rows) - sent.tokens)
        is not None
    )


def _find_subset(
    items: Sequence[_Item], get_tokens: Callable[[_Item], int], total: int
) -> Sequence[_Item] | None:
    """Return some of the items whose tokens add up to the total in 64 bits, or None."""
    subsets = (subset for size in range(len(items) + 1) for subset in combinations(items, size))
    for subset in islice(subsets, _MAX_SUBSETS):
        if (sum(map(get_tokens, subset)) - total) % 2**64 == 0:
            return subset
    return None
