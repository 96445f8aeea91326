"""Joining a sender's row of the ledger with what its receivers saw of the same messages.

Both sides file a large message under a key from UCX's offer of it. If the messages under one key
were taken in several ways, tokens tell them apart: both sides give each message the same one, and
a row has their sum. So rows belong together if their sums are equal.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, islice
from operator import or_
from typing import TypeVar

from ucxdiag.watch.ledger import MOVED, Fact, LedgerRow

#: What a receiver's row can add to the sender's.
_RECEIVERS_FACTS = MOVED | Fact.HOST_AT_OTHER_END | Fact.NO_TARGET
_MAX_SUBSETS = 256
_Item = TypeVar("_Item")


def add_receivers_facts(
    sent: LedgerRow, with_same_key: Sequence[LedgerRow], received: Sequence[LedgerRow]
) -> Iterator[LedgerRow]:
    """Yield the row with what its receivers saw, in parts if they took it in different ways."""
    was_asked_for = Fact.ASKED_FOR in sent.facts
    ways: dict[Fact, list[LedgerRow]] = defaultdict(list)
    for row in received:
        if (Fact.ASKED_FOR in row.facts) == was_asked_for and (was_asked_for or row.facts & MOVED):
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
