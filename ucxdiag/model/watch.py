"""What `watch` saw inside a program, and what it concluded."""

from typing import Literal, TypeAlias

from msgspec import Struct

from ucxdiag.axes.cuda import MemoryType
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.routes import RouteKind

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
RaceKind: TypeAlias = Literal["sent-early", "received-early", "used-in-flight", "freed-in-flight"]
#: What GPU work does with a buffer. A kernel that changes none of it is only known to be given it.
Access: TypeAlias = Literal["writes", "reads", "is-given", "frees"]
#: What shows a race: the buffer changed, a blocking copy or a free ended before the request did, or
#: only that the program's calls put the two in no order.
RaceEvidence: TypeAlias = Literal["changed-bytes", "finished-call", "ordering"]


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


class Race(Struct, kw_only=True):
    """GPU work and a transfer that use the same memory, in an order that is left to chance."""

    rank: int
    host: str
    kind: RaceKind
    #: Whether it was seen to happen. If not, it is a warning.
    proved: bool
    evidence: RaceEvidence
    #: How often it was seen. Only some passes are checked, so it may have happened more often.
    times: int = 1
    #: The MPI or UCX function, the bytes that it was given, and the program's lines.
    call: str
    size: int
    used_at: list[str]
    #: The work is a "kernel", "copy", "fill", "graph" or "free". Its name is the kernel's, or that
    #: of the driver's function.
    work_type: str
    work: str
    work_at: list[str]
    access: Access
    #: Whether the work was queued before the transfer began.
    queued_first: bool
    #: Streams are counted from 1 in the order of their first use. A default stream is 0.
    stream: int


class RouteRow(Struct, kw_only=True):
    """What one rank sent from one line and one kind of memory, by one route."""

    rank: int
    host: str
    #: The program's innermost line, if it is known.
    used_at: list[str]
    memory: MemoryType
    #: For GPU memory: "cudaMalloc", "cudaMallocAsync" for any pool, "cuMemMap", or "expandable"
    #: for PyTorch's use of that.
    allocator: str | None
    kind: RouteKind | Literal["unknown"]
    #: Each as `transport/device`.
    lanes: list[str]
    #: Why the route is unknown, as a clause.
    reason: str = ""
    #: The program's payload, counted at the rank that sends, puts or gets it.
    sent_bytes: int = 0
    messages: int = 0
    #: How much of that was in large messages that could have had a faster route.
    slow_bytes: int = 0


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
    #: Whether the command is still running, so that this is only what has been seen so far.
    running: bool
    ranks_watched: int
    buffers_checked: int
    gpu_buffers_checked: int
    #: How many transfers of GPU memory were checked for races.
    race_checks: int
    buffers: list[NamedBuffer]
    races: list[Race]
    routes: list[RouteRow]
    stacks: list[RankStack]
    #: For the buffers that UCX got wrong: what to change in the code, and what to set until then.
    advice: list[str] = []
