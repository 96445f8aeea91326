"""What `watch` saw inside a program, and what it concluded."""

from typing import Literal, TypeAlias

from msgspec import Struct

from ucxdiag.axes.cuda import MemoryType
from ucxdiag.model.finding import Finding, Status

#: The first three are UCX's doing, and the rest the program's.
Problem: TypeAlias = Literal[
    "taken-for-host", "taken-for-gpu", "not-looked-up", "unmapped", "read-only", "overrun"
]


class NamedBuffer(Struct, kw_only=True):
    rank: int
    host: str
    address: str
    size: int
    #: What the driver says. Memory that it does not know, or that is not there, is "host".
    actual: MemoryType
    problem: Problem
    #: The kind of memory, in words.
    kind: str
    #: The MPI or UCX function that was given it.
    call: str
    #: The program's own frames, innermost first: `file:line`, or a function where there is no line.
    used_at: list[str]
    allocated_at: list[str] = []
    allocator: str | None = None
    #: Every frame: `function (file:line)`, or `function (library)`.
    stack: list[str] = []


class RankStack(Struct, kw_only=True):
    """Where a rank was when its time ran out."""

    rank: int
    host: str
    #: The MPI or UCX function that it was in, if any.
    call: str | None
    #: As a buffer's `used_at` and `stack`.
    at: list[str]
    stack: list[str]


class Watched(Struct, kw_only=True):
    command: list[str]
    status: Status
    summary: str
    findings: list[Finding]
    #: Negative for a signal; null where the program was stopped.
    program_exit: int | None
    ranks_watched: int
    buffers_checked: int
    gpu_buffers_checked: int
    buffers: list[NamedBuffer]
    stacks: list[RankStack]
    #: For the buffers that UCX got wrong: what to change in the code, and what to set until then.
    advice: list[str] = []
