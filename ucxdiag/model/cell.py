"""A cell: one experiment, and what was observed when it ran."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict

from ucxdiag.axes import ALLOCATORS, OPERATIONS, TRANSPORTS
from ucxdiag.axes.cuda import MemoryType
from ucxdiag.axes.serving.restart import MEMORY_HELD
from ucxdiag.model.routes import Route
from ucxdiag.model.settings import Change, Variables, describe_variables

Verdict: TypeAlias = Literal[
    "pass",
    "misdetected",
    "segfault",
    "corrupt",
    "hang",
    "error",
    "exit-crash",
    "out-of-memory",
    "skipped",
]
#: Why a column of settings is in the matrix: the site's own, none of those, one of the four cache
#: and events combinations, the positive control, the user's, one setting left out, or a fix to try.
Purpose: TypeAlias = Literal["site", "bare", "combination", "control", "vary", "drop", "fix"]
#: These columns only show how UCX behaves, so the site's verdict does not wait for them.
EXPLORATORY_PURPOSES = ("combination", "control")
SITE_COLUMN, BARE_COLUMN = "site", "bare"
#: The stage of a cell that fails to start only because it asks for MPI_THREAD_MULTIPLE.
THREAD_LEVEL = "thread-level"
#: The stages that come before a cell's allocator or operation is used.
START_UP_STAGES = ("start", "context", "init")
#: The findings for calls that some UCX releases cannot serve, however they are configured.
RELEASE_LIMITS = ("no-cuda-context", "primary-context-needed")
#: What NIXL logs when it will not register a GPU buffer because UCX calls it host memory.
NIXL_REFUSAL = "VRAM memory is detected as host"
#: Leaving the fast path costs a factor of ten or more, and noise far less than this factor.
CLEAR_SLOWDOWN = 3
#: The two ranks that run a cell.
Ranks: TypeAlias = tuple[int, int]
#: A pair of ranks and a case. Together they identify a cell within its column.
CellKey: TypeAlias = tuple[Ranks, str]


class Crash(Struct, kw_only=True):
    """How the first process of a pair died."""

    #: "SIGSEGV", for example.
    signal: str
    #: The launcher's rank whose worker died first.
    rank: int
    address: int | None = None
    #: Whether the fault address lay in one of the cell's device buffers; None with no address.
    in_device_buffer: bool | None = None
    #: Innermost first, each as `library(symbol+offset)`.
    frames: list[str] = []


class Bandwidth(Struct, kw_only=True):
    """One-way throughput in GB/s, over several timed rounds of one message size."""

    size: int
    median: float
    low: float
    high: float


class CellSpec(Struct, kw_only=True):
    """A cell to be run. One from a newer release's report may name an unknown allocator, say."""

    #: TRANSPORT/ALLOCATOR/ORDER/OPERATION/COLUMN. It is the same in every run and release.
    id: str
    transport: str
    allocator: str
    #: The second rank's allocator, where it differs.
    peer_allocator: str | None = None
    order: str
    operation: str
    #: Whether it runs with the site's settings as they are. Only such cells decide the status.
    site: bool
    #: What the cell changed from the site's environment; null stands for unset. The entry
    #: "guard": "preloaded" is no variable, but stands for the guard in LD_PRELOAD.
    settings: Variables
    #: The last part of the id. It names the same settings whatever the site's own happen to be.
    column: str = SITE_COLUMN
    #: Why those settings are in the matrix.
    purpose: Purpose = "site"

    @property
    def change(self) -> Change:
        """What the cell changes in the site's environment, the guard included."""
        return Change.from_settings(self.settings)

    @property
    def case(self) -> str:
        """The id without its column. Cells that differ only in their settings share it."""
        return self.id.rpartition("/")[0]

    def id_with_operation(self, operation: str) -> str:
        """Return the id of the cell that differs from this one in its operation alone."""
        axes = (self.transport, self.allocator, self.peer_allocator, self.order)
        return cell_id(*axes, operation, self.column)

    @property
    def allocators(self) -> tuple[str, str]:
        """The first rank's allocator and the second's."""
        return self.allocator, self.peer_allocator or self.allocator

    @property
    def on_gpu(self) -> bool:
        """Whether either rank's buffer is GPU memory. An unknown allocator's is taken to be."""
        return any(name not in ALLOCATORS or ALLOCATORS[name].on_gpu for name in self.allocators)

    @property
    def edge(self) -> bool:
        """Whether either rank uses an edge allocator, which is one that few programs use."""
        return any(name in ALLOCATORS and ALLOCATORS[name].edge for name in self.allocators)

    @property
    def plain_memory(self) -> bool:
        """Whether both ranks' buffers are plain GPU memory, as from cudaMalloc."""
        return all(name in ALLOCATORS and ALLOCATORS[name].plain_memory for name in self.allocators)

    @property
    def transfer(self) -> str:
        """The operation that moves its data. `bandwidth` times the transport's ordinary one."""
        if self.operation == "bandwidth" and self.transport in TRANSPORTS:
            return TRANSPORTS[self.transport].plain_operations[0]
        record = OPERATIONS.get(self.operation)
        return (record and record.moves_as) or self.operation

    @property
    def measures_bandwidth(self) -> bool:
        """Whether its operation is there to measure a bandwidth."""
        return self.operation in OPERATIONS and OPERATIONS[self.operation].measures == "bandwidth"

    @property
    def plain(self) -> bool:
        """Whether its operation is the transport's ordinary one, such as a send for MPI."""
        record = TRANSPORTS.get(self.transport)
        return self.operation in (record.plain_operations if record else ("send",))

    @property
    def unsupported(self) -> bool:
        """Whether its operation is one that libraries do not promise to support on GPU memory."""
        known = self.operation in OPERATIONS
        return known and OPERATIONS[self.operation].unsupported and not self.plain

    @property
    def core(self) -> bool:
        """Whether it uses memory and a call that ordinary programs rely on."""
        return not self.edge and not self.unsupported


class Cell(CellSpec, kw_only=True):
    """A cell that has been run or skipped, with what was observed."""

    verdict: Verdict
    #: What UCX took the buffer for; null where that cannot be known.
    detected: MemoryType | None = None
    #: What the driver says that the buffer is.
    actual: MemoryType | None = None
    #: One sentence: why the cell failed or was skipped.
    reason: str = ""
    #: The id of the finding that explains a failure.
    finding: str | None = None
    #: For a failure with the site's settings, whether it was judged critical and not a warning.
    critical: bool | None = None
    #: Where a failure happened: start, context, init, thread-level, allocate, transfer or teardown.
    stage: str | None = None
    #: The size in bytes of the message that failed.
    size: int | None = None
    crash: Crash | None = None
    bandwidth: Bandwidth | None = None
    #: Half a round trip of a small host message, as the lower quartile of many rounds.
    latency_ns: int | None = None
    #: Null where UCX cannot say; `route_reason` then says why.
    route: Route | None = None
    route_reason: str = ""
    #: What was seen to carry the cell's messages: "UCX", "Open MPI's ob1".
    path: str | None = None
    #: The libucp that was seen to carry the cell's messages, and its version.
    libucp: str | None = None
    ucx_version: str | None = None
    #: Whether UCX's memory type cache really existed, whatever the settings asked for.
    cache_active: bool | None = None
    #: Whether that UCX had loaded its CUDA transports, on both ranks.
    cuda_transports: bool | None = None
    #: The line in which the guard said that it could not work as usual, if it did.
    guard_said: str = ""
    #: Whether a worker crashed in libnl as it exited. That is a finding, but not its verdict.
    crashed_in_libnl: bool = False
    #: The first rank's UCX_* variables once the transport had loaded and added its own.
    environment: dict[str, str] = {}
    ranks: list[int] = []
    #: The UUID of each rank's GPU, as nvidia-smi prints it. Empty if the cell did not run.
    gpus: list[str] = []
    #: Whether the verdict comes from a pair of processes that ran no other cell.
    isolated: bool = True
    #: How often it ran. If only some of the runs are `failures`, it is intermittent.
    runs: int = 1
    failures: int = 0
    seconds: float = 0.0
    #: The start and end of a failing pair's output.
    log: str = ""

    @property
    def pair(self) -> Ranks:
        """The ranks that ran it."""
        return self.ranks[0], self.ranks[1]

    @property
    def key(self) -> CellKey:
        """What identifies it within its column, and matches it with cells of other columns."""
        return self.pair, self.case

    @property
    def core(self) -> bool:
        """As for the spec, unless it only lacked MPI_THREAD_MULTIPLE or held a peer's memory."""
        return super().core and self.stage != THREAD_LEVEL and not self.held_memory

    @property
    def is_critical(self) -> bool:
        """Whether its failure is critical. Where a report does not say, a core cell's is."""
        return self.core if self.critical is None else self.critical

    @property
    def failed(self) -> bool:
        """Whether its verdict is a failure. A skipped cell has not failed."""
        return self.verdict not in ("pass", "skipped")

    @property
    def tested(self) -> bool:
        """Whether it got as far as a transfer."""
        return self.verdict == "pass" or (self.failed and self.stage in ("transfer", "teardown"))

    @property
    def found_gpu_full(self) -> bool:
        """Whether it ran out of memory before any transfer, as when other jobs fill the GPU."""
        return self.verdict == "out-of-memory" and not self.tested

    @property
    def ended_at_start_up(self) -> bool:
        """Whether it ended at start-up, before its allocator or operation could matter."""
        allocated = self.order == "alloc-first" and self.stage == "init" and self.on_gpu
        return self.stage in START_UP_STAGES and not allocated

    @property
    def shows_its_cause(self) -> bool:
        """Whether one run shows the failure's mechanism, so that chance is no explanation."""
        touched = bool(self.crash and self.crash.in_device_buffer)
        return self.verdict == "misdetected" or touched or self.refused_by_nixl or self.held_memory

    @property
    def held_memory(self) -> bool:
        """Whether its data arrived, but a killed peer's GPU memory did not come back."""
        return self.verdict == "error" and self.reason.endswith(MEMORY_HELD)

    @property
    def refused_by_nixl(self) -> bool:
        """Whether NIXL would not register the buffer, because UCX called it host memory."""
        return self.verdict == "error" and NIXL_REFUSAL in self.log

    @property
    def has_slow_route(self) -> bool:
        """Whether its GPU data arrives intact, but by a slow route that could be avoided."""
        if not (self.route and self.verdict == "pass" and self.actual not in (None, "host")):
            return False
        return self.route.is_slow

    @property
    def has_gpu_bandwidth(self) -> bool:
        """Whether it times GPU memory, and got as far as a measurement."""
        return self.on_gpu and self.measures_bandwidth and self.bandwidth is not None

    @property
    def intermittent(self) -> bool:
        """Whether it failed in some of its runs, but not in all."""
        return 0 < self.failures < self.runs


def skipped_cell(spec: CellSpec, reason: str) -> Cell:
    """Return the result for a cell that was not run."""
    return Cell(
        **asdict(spec),
        verdict="skipped",
        reason=reason,
        route_reason="the test did not run",
        runs=0,
    )


def column_name(settings: Mapping[str, str | None]) -> str:
    """Return a stable name for a cell's settings, which is safe in a shell and has no slash."""
    parts = (
        f"{name}-unset" if value is None else f"{name}={quote(value, safe=',:', errors='replace')}"
        for name, value in sorted(settings.items())
    )
    return "+".join(parts) or SITE_COLUMN


def cell_id(
    transport: str, allocator: str, peer: str | None, order: str, operation: str, column: str
) -> str:
    """Return a cell's id, such as `mpi/driver+host/after-traffic/send/site`."""
    allocators = f"{allocator}+{peer}" if peer else allocator
    return f"{transport}/{allocators}/{order}/{operation}/{column}"


def get_median_bandwidth(cell: Cell) -> float:
    """Return a cell's median bandwidth in GB/s, or 0 if it was not timed."""
    return cell.bandwidth.median if cell.bandwidth else 0.0


def is_much_slower(
    slow: Bandwidth | None, fast: Bandwidth | None, factor: float = CLEAR_SLOWDOWN
) -> bool:
    """Whether both were measured, and the first is slower by far more than noise explains."""
    if not (slow and fast):
        return False
    return slow.median * factor < fast.median and slow.high < fast.low


def turns_into_wrong_data(before: Cell, after: Cell) -> bool:
    """Whether a transfer that failed visibly before now delivers wrong data, with no error."""
    return before.failed and before.tested and after.verdict == "corrupt" != before.verdict


def gpu_transfers_work(cells: Iterable[Cell]) -> bool | None:
    """Whether ordinary GPU transfers pass, calls without a context aside. None if none ran."""
    tested = [
        cell
        for cell in cells
        if cell.on_gpu and cell.core and cell.tested and cell.finding not in RELEASE_LIMITS
    ]
    return not any(cell.failed for cell in tested) if tested else None


def describe_settings(cell: CellSpec) -> str:
    """Return a cell's settings as a phrase that follows "with"."""
    is_bare = cell.column == BARE_COLUMN
    return "none of the site's variables" if is_bare else describe_variables(cell.settings)


def name_allocators(cells: Iterable[Cell]) -> str:
    """Return the cells' allocators as a phrase: `driver-dlsym, cupy and vmm`."""
    present = {cell.allocator for cell in cells}
    *most, last = (name for name in ALLOCATORS if name in present)
    return f"{', '.join(most)} and {last}" if most else last
