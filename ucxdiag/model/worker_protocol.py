"""The messages between a supervisor and its worker, and the record that is kept of them.

Each line is one JSON document. The first to the worker is a WorkOrder; later ones are
PeerData. The worker sends Events. native/crash.c writes Signal and Frame by hand.
"""

import re
from typing import Literal, TypeAlias

from msgspec import Struct

from ucxdiag.axes import OPERATIONS
from ucxdiag.axes.cuda import MemoryType
from ucxdiag.model.cell import Bandwidth, Verdict

StageName: TypeAlias = Literal["start", "context", "init", "allocate", "transfer", "teardown"]
#: The variable that makes UCX print its protocol tables.
PROTO_INFO_VARIABLE = "UCX_PROTO_INFO"
#: How long UCX waits for other threads as it patches each function that it hooks.
HOOK_WAIT_VARIABLE = "UCX_MEM_BISTRO_GRACE_DURATION"
#: The worker prints this and a cell's id among UCX's tables, where that cell's transfers begin.
CELL_MARK = b"UCXDIAG_CELL "
#: Frames in a wheel's renamed libnl, which the dynamic loader itself has called.
_LIBNL_DESTRUCTOR = re.compile(r"libnl\S*-[0-9a-f]{8}\.so\S*unregister\S* (libnl\S* )*ld-linux")


class Task(Struct):
    """One cell of a work order, and the allocator that this side uses for it."""

    cell: str
    allocator: str


class SlurmStep(Struct):
    """A Slurm step: srun's MPI plug-in, and each side's node."""

    plugin: str
    nodes: list[str]


class WorkOrder(Struct, kw_only=True):
    """What one worker is to do: some cells that share a transport, an order and an operation."""

    #: 0 or 1: which of the pair this worker is.
    side: int
    transport: str
    #: The start-up order.
    order: str
    operation: str
    tasks: list[Task]
    #: Makes this pair's byte patterns unlike any other's.
    seed: str
    #: Which of the visible GPUs to use, modulo their number.
    device: int = 0
    #: The path of the CUDA runtime that the survey found.
    cudart: str | None = None
    #: The libucp under test. Messages carried by another one prove nothing.
    libucp: str | None = None
    #: False where MPI is left to choose its own path.
    require_ucx: bool = True
    #: Whether other pairs may be starting on the same GPU.
    shares_gpu: bool = False
    #: Whether to run the operation's `timing` in place of its usual code.
    timed: bool = False
    #: Whether UCX is to print its protocols.
    print_protocols: bool = False
    #: Whether to shorten UCX's waits as it installs its hooks.
    shortens_hook_wait: bool = False
    #: The worker's descriptor for its rank's shared exporter, if it is to use that.
    exporter: int | None = None
    #: The Slurm step to start the pair in. With None, mpiexec starts it.
    step: SlurmStep | None = None

    @property
    def measures(self) -> str | None:
        """What the run measures, "bandwidth" or "latency"; None if it is not timed."""
        return OPERATIONS[self.operation].measures or ("bandwidth" if self.timed else None)


class Stage(Struct, tag=True):
    """What the worker is about to do. A crash or a hang is put down to the last one sent."""

    name: StageName
    cell: str | None = None
    #: The size of the next message, during the transfers.
    size: int | None = None


class UsedGpu(Struct, tag=True):
    """The GPU on which the worker has made its context."""

    uuid: str


class Connected(Struct, tag=True, kw_only=True):
    """A host message has made the round trip, and this is what carried it."""

    #: "UCX", or what carried it instead.
    path: str
    libucp: str | None = None
    ucx_version: str | None = None
    cache_active: bool | None = None
    cuda_transports: bool | None = None
    environment: dict[str, str] = {}


class Segments(Struct, tag=True):
    """Files in /dev/shm that the worker has mapped, and would leak if it were killed."""

    paths: list[str]


class Allocation(Struct, tag=True):
    """A buffer, as the driver and UCX see it. A later report of the same address replaces it."""

    cell: str
    address: int
    size: int
    actual: MemoryType
    detected: MemoryType | None


class Traffic(Struct, tag=True):
    """The facts about a cell's messages that decide which of UCX's protocol tables it used."""

    cell: str
    #: The most bytes of its buffers that this side gave UCX at once.
    size: int
    #: What UCX takes the largest buffer for.
    memory: MemoryType | None
    #: For each of the last messages, a bit for each transport that took a memory key.
    rkey_masks: list[int]


class ProtocolRow(Struct, array_like=True):
    """One row of a protocol table: the protocol and lanes for a range of message sizes."""

    #: The upper end of the range; None for no limit.
    max_size: int | None
    protocol: str
    lanes: str


class ProtocolTable(Struct, array_like=True):
    """The protocols that UCX has chosen for one operation and kind of memory."""

    #: The cell that was running when it was printed.
    cell: str | None
    title: str
    rows: list[ProtocolRow]


class Outcome(Struct, tag=True):
    """One side's own verdict on a cell."""

    #: The cell's id, or None if the verdict applies to every cell in the work order.
    cell: str | None
    verdict: Verdict
    reason: str = ""
    bandwidth: Bandwidth | None = None
    latency_ns: int | None = None


class Deferred(Struct, tag=True):
    """Other cells in this process could change this one's verdict, so it was not run."""

    cell: str


class Ready(Struct, tag=True):
    """The worker begins or ends its timed rounds, and sleeps until it gets an empty PeerData."""


class PeerData(Struct, tag=True):
    """Bytes for the other worker of the pair, which the supervisors relay."""

    data: bytes


class Signal(Struct, tag=True):
    """A fatal signal, with the faulting address if it has one."""

    number: int
    address: int | None


class Frame(Struct, tag=True):
    """One frame of the backtrace that follows a Signal, innermost first."""

    text: str


Event: TypeAlias = (
    Stage
    | UsedGpu
    | Connected
    | Segments
    | Allocation
    | Traffic
    | Outcome
    | Deferred
    | Ready
    | PeerData
    | Signal
    | Frame
)


class WorkerRecord(Struct, kw_only=True):
    """All that a supervisor learnt about one worker: its events, its output and its end."""

    rank: int
    stage: Stage
    #: The UUID of its GPU, once it has a context.
    gpu: str = ""
    connected: Connected | None = None
    allocations: list[Allocation] = []
    traffic: list[Traffic] = []
    tables: list[ProtocolTable] = []
    outcomes: list[Outcome] = []
    deferred: list[str] = []
    signal: Signal | None = None
    frames: list[str] = []
    #: As subprocess has it: negative for a signal. None where it never started or never ended.
    exit_code: int | None = None
    timed_out: bool = False
    #: Whether the supervisor ended it because of its peer.
    stopped_for_peer: bool = False
    #: Why the worker could not be started, or could not go on.
    problem: str | None = None
    #: Whether that was the supervisor's own lack of processes, descriptors or space.
    lacked_resources: bool = False
    #: The message that the guard printed, if any.
    guard_said: str = ""
    #: The output of the worker and its launcher. It is kept only after a failure.
    log: str = ""

    @property
    def ended_cleanly(self) -> bool:
        """Whether the worker finished its teardown, and exited with status 0 or in libnl."""
        return self.stage.name == "teardown" and (self.exit_code == 0 or self.crashed_in_libnl)

    @property
    def crashed_in_libnl(self) -> bool:
        """Whether it crashed in a destructor of libnl, which runs once the program has ended."""
        return bool(_LIBNL_DESTRUCTOR.match(" ".join(self.frames)))

    @property
    def faulted_in_device_buffer(self) -> bool | None:
        """Whether the crash's address is in a cell's GPU buffer; None if there is no address."""
        if self.signal is None or self.signal.address is None:
            return None
        # A vectorised copy may begin at the aligned address just before the buffer.
        return any(
            buffer.actual != "host"
            and buffer.address & ~63 <= self.signal.address < buffer.address + buffer.size
            for buffer in self.allocations
        )

    def add_event(self, event: Event) -> None:
        """Update the record with one of the worker's events."""
        match event:
            case Stage():
                self.stage = event
            case UsedGpu():
                self.gpu = event.uuid
            case Connected():
                self.connected = event
            case Allocation():
                self.allocations = [old for old in self.allocations if old.address != event.address]
                self.allocations.append(event)
            case Traffic():
                self.traffic.append(event)
            case Outcome():
                self.outcomes.append(event)
            case Deferred():
                self.deferred.append(event.cell)
            case Signal():
                self.signal = self.signal or event
            case Frame():
                self.frames.append(event.text)
