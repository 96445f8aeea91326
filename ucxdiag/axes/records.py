"""The records that describe an allocator, an operation or a transport."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

_Code = TypeVar("_Code", bound=Callable[..., Any])

#: The usual values of a record's `presets`.
EVERY_PRESET = ("quick", "default", "full")
FULL_ONLY = ("full",)
WHEN_NAMED = ()

KIB, MIB = 1 << 10, 1 << 20
#: The usual message sizes. UCX sends the first inline, and copies the next two through its own
#: buffers. The last two use rendezvous: one fits in a fragment, and the other takes several
#: fragments, of which the last is tiny.
SIZES = (8, 4 * KIB, 64 * KIB, 4 * MIB, 8 * MIB + 24)


@dataclass
class Record:
    """One value of an axis. Used as a decorator, it registers itself with the decorated code."""

    _registered: ClassVar[list["Record"]] = []

    #: The name is part of cell ids, so it must never change.
    name: str
    #: The text for the manual's tables, in Markdown.
    description: str
    _: KW_ONLY
    #: The programs that a failure would affect, in a user's words: "programs that ...".
    programs: str
    #: The same in a word or two, for a row of the first screen. Rows with one label are joined.
    label: str = ""
    #: The presets that run this value without the user naming it.
    presets: tuple[str, ...] = EVERY_PRESET
    #: A Python module that must be installed, or else the presets leave this value out.
    required_module: str | None = None
    #: Other modules, any one of which can replace that module.
    alternative_modules: tuple[str, ...] = ()
    #: The decorated function or class.
    code: Callable[..., Any] = field(init=False)

    def __call__(self, code: _Code) -> _Code:
        self.code = code
        self._registered.append(self)
        return code

    @classmethod
    def by_name(cls) -> dict[str, Self]:
        """Return the registered records of this class, in the order in which they are listed."""
        records = (record for record in cls._registered if isinstance(record, cls))
        return {record.name: record for record in sorted(records, key=cls.sort_key)}

    def sort_key(self) -> tuple[int, ...]:
        """Return the key that orders an axis. Records with equal keys stay in source order."""
        return ()


@dataclass(kw_only=True)
class Allocator(Record):
    """A way to allocate a buffer.

    Its code takes an `AllocationRequest`, and returns a `Buffer` or raises `Unavailable`.
    """

    #: Whether a failure is only a warning, since no UCX hooks it properly and few programs use it.
    edge: bool = False
    #: Whether it returns GPU memory. A pass on host memory says nothing about the GPU.
    on_gpu: bool = True
    #: Whether its memory is always that of a plain cuMemAlloc, which CUDA IPC can share.
    plain_memory: bool = False
    #: Whether it needs a package that many sites lack. A run without it is still fully tested.
    optional: bool = False
    #: Whether UCX's `reloc` hooks are sure to miss it, so that it must fail in the control column.
    missed_by_reloc: bool = False
    #: Whether its cells may run in the same processes as other allocators' cells. They may not
    #: where it loads a large library that has start-up and exit code of its own.
    may_share_process: bool = True
    #: Whether its memory comes from a second process, the exporter.
    needs_exporter: bool = False
    #: The finding for transfers that are much slower with it than with other allocators.
    slow_finding: str = "slow-path"

    def sort_key(self) -> tuple[int, ...]:
        """Put the allocators of the smaller presets first, and core ones before edge ones."""
        return -len(self.presets), self.edge


class FailureSignature(NamedTuple):
    """The way an operation fails when the cause is the thing that sets it apart from `send`."""

    #: The id of the finding for such a failure.
    finding: str
    #: The stage of the cell in which it fails.
    stage: str = "transfer"
    #: The verdict that it gets, or None for any failing verdict.
    verdict: str | None = None


@dataclass(kw_only=True)
class Operation(Record):
    """Something that a cell does with its buffers.

    Its code takes an `Exercise`. The code of an operation that measures returns a list with the
    seconds per message of each timed round.
    """

    presets: tuple[str, ...] = FULL_ONLY
    #: It is given one buffer of each of these sizes.
    sizes: tuple[int, ...] = SIZES
    #: The only allocator that it runs with, whatever the plan names; None for the plan's.
    allocator: str | None = None
    #: Whether the presets run it with plain GPU memory alone, and not with several allocators.
    plain_memory_only: bool = False
    #: The MPI call that it tests, for the report's table of calls.
    mpi_call: str = ""
    #: Whether a pass counts only if each side was seen to give UCX a message during it.
    must_reach_ucx: bool = True
    #: The transports that can carry it out.
    transports: tuple[str, ...] = ("mpi", "ucx-py", "ucxx", "ucp")
    #: Whether some CUDA-aware MPI libraries do not promise it on GPU buffers, so that a failure
    #: over MPI is only a warning.
    unsupported: bool = False
    #: Whether it is a put or a get. For those, UCX may copy with the CPU although it knows that
    #: the memory is on a GPU, so a crash does not show which memory type it detected.
    one_sided: bool = False
    #: The plain operation by which its data moves, where it is a way of using one.
    moves_as: str = ""
    #: Whether it needs its hosts to itself, without even an idle pair of other workers.
    exclusive: bool = False
    #: What it measures. Such a pair starts beside other pairs, and is timed once those have ended
    #: or are waiting too.
    measures: Literal["bandwidth", "latency"] | None = None
    #: The function that times its route. This runs in place of the code, on the largest buffer.
    timing: Callable[..., list[float]] | None = None
    #: Whether CUDA is shut down before the transport, with the buffers still allocated.
    resets_context: bool = False
    #: Whether its CUDA context comes from cuCtxCreate, and the primary one is never started.
    own_context: bool = False
    #: Whether it asks MPI for MPI_THREAD_MULTIPLE.
    threads: bool = False
    #: Whether NIXL's agent has a thread pool and a progress thread, as a server's has.
    thread_pool: bool = False
    #: The failure that points to a cause of this operation's own, if it has one.
    failure_signature: FailureSignature | None = None

    @property
    def transport_options(self) -> dict[str, bool]:
        """The keyword arguments with which the `Transport` for this operation must be created."""
        options = {
            "timed": bool(self.measures),
            "threads": self.threads,
            "thread_pool": self.thread_pool,
        }
        return {name: value for name, value in options.items() if value}

    def get_buffer_sizes(self, transport: "TransportRecord", *, timed: bool) -> tuple[int, ...]:
        """Return the sizes of the buffers to allocate for this operation over a transport."""
        if timed:
            return self.sizes[-1:]
        if transport.sizes and self.name in transport.plain_operations:
            return transport.sizes
        return self.sizes

    def runs_over(self, transport: str) -> bool:
        """Whether the named transport can carry out this operation."""
        return transport in self.transports


@dataclass(kw_only=True)
class TransportRecord(Record):
    """A library through which programs reach UCX. Its code is a subclass of `Transport`."""

    #: The operations that its users ordinarily run. These are tested with every allocator, and
    #: their cells may share processes.
    plain_operations: tuple[str, ...] = ("send",)
    #: What its users call those operations, where that is not their name here.
    operation_names: dict[str, str] = field(default_factory=dict)
    #: Buffer sizes for those operations, where the usual sizes would take too long. Timed runs
    #: keep the usual sizes.
    sizes: tuple[int, ...] = ()
    #: Where its users need only a few kinds of memory, the allocators that `quick` is limited to.
    quick_allocators: tuple[str, ...] = ()
    #: Whether it calls libucp itself, so that its messages cannot bypass UCX.
    calls_libucp: bool = False
    #: Whether it may bring a UCX of its own, which is then the one to test.
    own_ucx: bool = False
    #: Whether its `ping_pong` is a loop in C.
    timed_in_c: bool = False
    #: Whether its two processes must be started by an mpiexec.
    needs_launcher: bool = False
    #: Variables that make it use the site's UCX, and not one from a wheel.
    site_ucx_variables: dict[str, str] = field(default_factory=dict)

    def sort_key(self) -> tuple[int, ...]:
        """Put MPI first, then the packages on the site's UCX, then libucp, and NIXL last."""
        return not self.needs_launcher, self.own_ucx, self.calls_libucp
