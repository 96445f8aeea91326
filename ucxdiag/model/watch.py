"""What `watch` saw inside a program, and what it concluded."""

from typing import Literal, TypeAlias

from msgspec import Struct

from ucxdiag.axes.cuda import MemoryType
from ucxdiag.model.finding import Finding, Status

#: What is wrong with a buffer. The first three are UCX's fault, and the rest the program's.
Problem: TypeAlias = Literal[
    "taken-for-host",
    "taken-for-gpu",
    "not-looked-up",
    "unmapped",
    "read-only",
    "overrun",
    "wrong-type",
    "mixed-types",
    "freed-in-flight",
]


class NamedBuffer(Struct, kw_only=True):
    """A buffer that was given to UCX, what is wrong with it, and where the program used it."""

    rank: int
    host: str
    address: str
    size: int
    #: The type according to the driver. It is "host" for any address that the driver does not know.
    actual: MemoryType
    problem: Problem
    #: The kind of memory, in words.
    kind: str
    #: The MPI or UCX function that was given the buffer.
    call: str
    #: The program's own frames, innermost first: `file:line`, or a function where there is no line.
    used_at: list[str]
    #: The program's line that allocated it and the CUDA function that it called, if they were seen.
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
    #: These two have the form of a buffer's `used_at` and `stack`.
    at: list[str]
    stack: list[str]


class WatchResult(Struct, kw_only=True):
    """The verdict on one watched run, with what was seen in it."""

    command: list[str]
    status: Status
    #: The verdict in one sentence, with which `summary` begins. It is not in the JSON.
    headline: str
    summary: str
    findings: list[Finding]
    #: The command's exit status. It is negative for a signal, and null if the command was stopped.
    program_exit: int | None
    ranks_watched: int
    buffers_checked: int
    gpu_buffers_checked: int
    buffers: list[NamedBuffer]
    stacks: list[RankStack]
    #: For the buffers that UCX got wrong: what to change in the code, and what to set until then.
    advice: list[str] = []
