"""Reading the ledger: the file in which libwatch counts a process's messages by line and route.

native/routes/ledger.c writes it.
"""

import struct
from enum import IntEnum, IntFlag, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

SUFFIX = ".ledger"
_LANE_COUNT = 64
_HEADER = struct.Struct("=Q" + "64s" * _LANE_COUNT)
_ROW = struct.Struct("=QQQIHHqqQ")


class Fact(IntFlag):
    """What is known of a row's messages. `enum fact` in native/routes/routes.h describes each."""

    LARGE = auto()
    PUT = auto()
    GET = auto()
    DIRECT = auto()
    THROUGH_BUFFERS = auto()
    IN_MESSAGES = auto()
    OFFERED = auto()
    INCOMING = auto()
    ASKED_FOR = auto()
    HOST_AT_OTHER_END = auto()
    SAME_HOST = auto()
    SAME_PROCESS = auto()
    COPIED_BY_MPI = auto()
    SCATTERED = auto()
    NOT_BY_UCX = auto()
    UNFOLLOWED = auto()
    COPIED_IN = auto()
    NO_TARGET = auto()


#: With any of these, a transport was seen to carry the data.
MOVED = Fact.DIRECT | Fact.THROUGH_BUFFERS | Fact.IN_MESSAGES | Fact.COPIED_IN
ONE_SIDED = Fact.PUT | Fact.GET


class Origin(IntEnum):
    """How GPU memory was allocated, numbered as in libwatch."""

    PLAIN = 0
    POOL = 1
    MAPPED = 2
    #: This is no allocator. It marks a process that receives GPU data with a derived datatype.
    SCATTERED = 3


class LedgerRow(NamedTuple):
    """The count of a process's messages that share a line, a kind of memory and a route."""

    #: The key of the record that has the line's stack, or 0.
    line: int
    #: For rendezvous messages, a key made from their RTS header, which the receiver's rows have
    #: too. It is 0 for other messages. offers.py joins the two sides' rows by it.
    offer: int
    lanes: frozenset[str]
    facts: Fact
    memory: int
    origin: Origin
    messages: int
    size: int
    #: The sum of its messages' tokens. A token is a hash that both sides compute for one message.
    tokens: int


def read_ledger(path: Path) -> list[LedgerRow]:
    """Return the rows that count any message. The process may still be adding to them."""
    data = path.read_bytes() if path.exists() else b""
    if len(data) < _HEADER.size:
        return []
    row_count, *padded_names = _HEADER.unpack_from(data)
    names = [name.partition(b"\0")[0].decode(errors="replace") for name in padded_names]
    row_count = min(row_count, (len(data) - _HEADER.size) // _ROW.size)
    rows = _ROW.iter_unpack(data[_HEADER.size : _HEADER.size + row_count * _ROW.size])

    @cache
    def name_lanes(bits: int) -> frozenset[str]:
        return frozenset(name for bit, name in enumerate(names) if bits >> bit & 1)

    return [
        LedgerRow(
            line,
            offer,
            name_lanes(lanes),
            Fact(facts),
            memory,
            Origin(origin),
            messages,
            size,
            tokens,
        )
        for line, offer, lanes, facts, memory, origin, messages, size, tokens in rows
        if messages > 0
    ]
