"""Parsing the files that libwatch writes, one for each process.

A record is lines of "key value", followed by an empty line. native/watch/records.c writes them.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from ucxdiag.axes.cuda import MemoryType
from ucxdiag.cluster.ranks import RankInfo, read_rank_info
from ucxdiag.errors import UserError
from ucxdiag.model.gpus import Link
from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.model.watch import Access, RaceEvidence
from ucxdiag.watch.frames import Frame
from ucxdiag.watch.ledger import SUFFIX, LedgerRow, read_ledger

RecordType: TypeAlias = Literal[
    # How far the process got.
    "ucx",  # It created a UCP context.
    "self-check",  # It tried out an interface of a UCX that is newer than libwatch knows.
    "first",  # It gave UCX its first buffer.
    "first-on-gpu",  # It gave UCX its first GPU buffer.
    "cost",  # libwatch timed UCX's memory type detection.
    # What is wrong with a buffer.
    "missed",  # It is GPU memory, and UCX's memory type cache has no entry for it.
    "stale",  # It is host memory, and the cache still has it as GPU memory.
    "unmapped",  # Neither the CPU nor the driver has memory at its start.
    "read-only",  # UCX is to write it, and the CPU can only read it.
    "overrun",  # It reaches beyond the end of its memory.
    "wrong-type",  # The caller told UCX that GPU memory is host memory, or the reverse.
    "mixed-types",  # It is a piece of a list whose first piece is another type of memory.
    "freed",  # It was GPU memory when it was given, and was freed before UCX had done with it.
    "no-context",  # It is GPU memory, and the calling thread has no CUDA context.
    "own-context",  # It is GPU memory, and the GPU's primary context is not active.
    "more",  # Further buffers were wrong, beyond libwatch's limits on records.
    # Races between the GPU's work and a transfer.
    "race",
    "race-again",  # It has only the key of an earlier one.
    "unchecked",  # A transfer could not be checked for races.
    "checked-later",  # The place with this key has been checked since.
    # What the ledger needs beside its rows.
    "line",  # The stack of a line that sends.
    "surroundings",  # The process's GPUs, namespaces and RDMA.
    "gpu-target",  # It receives into or registers GPU memory, whose origin is the number.
    # How the process ended.
    "exit",  # It called exit.
    "signal",  # It got a fatal signal. This is written first, since unwinding may hang.
    "crash",  # The same signal, with the stack and the faulting address.
    "stuck",  # It was still running at the deadline.
]
#: Why a transfer could not be checked for races. checks/races.py has the words for each.
GapReason: TypeAlias = Literal[
    "calls-unseen",
    "mpi-unseen",
    "old-driver",
    "still-running",
    "finished-unseen",
    "maybe-signalled",
    "capturing",
    "datatype",
    "too-many-requests",
]

#: In the order of libwatch's `enum memory_type`.
MEMORY_TYPES: tuple[MemoryType, ...] = ("host", "cuda", "cuda-managed")
#: A process that cannot write a record deletes this file, which it can do on a full disk too.
_INTACT_MARKER = "intact"
#: This leads to the ledgers of the processes on ucxdiag's own host.
_LOCAL_LINK = "local"
#: These keys may come many times, each with a value of the form "name=value".
_MAPPINGS = ("setting", "variable", "sends", "receives", "gpus", "links", "namespaces")
_NATIVE_FRAME = re.compile(r"(?P<offset>[0-9a-f]+) (?P<function>\S+) (?P<library>.+)")
_PYTHON_FRAME = re.compile(r'\s*File "(?P<file>.+)", line (?P<line>\d+) in (?P<function>.+)')
#: Python's faulthandler writes what is not ASCII in this way.
_ESCAPED_CHARACTER = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")


class Use(IntEnum):
    """What a call does with its buffer, numbered as in libwatch."""

    READS = 0
    WRITES = 1
    REGISTERS = 2


class Record(Struct, kw_only=True):
    """One event in a watched process. The fields are named for the keys in the file."""

    type: RecordType
    #: How many buffers the process has given to UCX so far, and how many were GPU memory.
    buffers: int
    on_gpu: int
    #: How many more had a datatype that only MPI can read.
    opaque: int
    #: If the latest call was a tagged send, this is its size but at least 1. Otherwise it is 0.
    sending: int
    #: How many buffers were checked as MPI was given them, and how many were GPU memory.
    mpi_buffers: int = 0
    mpi_on_gpu: int = 0
    #: How many transfers of GPU memory have been checked for races.
    race_checks: int = 0
    #: The signal for "signal" and "crash", the status for "exit", nanoseconds for "cost", and the
    #: `Interface` for "self-check".
    number: int = 0
    frames: list[Frame] = []
    #: For "stuck", the number of tagged sends and receives so far, by the bit length of their size.
    sends: dict[int, int] = {}
    receives: dict[int, int] = {}

    # A buffer, and the UCX call that was given it.
    call: str = ""
    use: Use = Use.READS
    address: int = 0
    size: int = 0
    memory: int = 0

    # A race with the transfer of that buffer. `Race` describes most of these.
    #: It is the same in each record about one race, or about one place that was not checked.
    key: int = 0
    access: Access = "writes"
    evidence: RaceEvidence = "ordering"
    work_type: str = ""
    work: str = ""
    work_frames: list[Frame] = []
    queued_first: bool = False
    stream: int = 0
    gap_reason: GapReason = "calls-unseen"

    # The driver's allocation that holds the buffer.
    base: int = 0
    #: The allocation's size.
    allocated: int = 0
    #: Whether it comes from a stream-ordered memory pool.
    pooled: bool = False
    #: Whether the address lies in a range that the driver has reserved, allocated or not.
    in_drivers_range: bool = False
    #: Whether UCX's memory type cache has an entry for `base`.
    start_is_cached: bool = False
    #: The CUDA function that allocated it, and the stack of that call.
    allocator: str | None = None
    allocated_at: list[Frame] = []

    # The address on which a process crashed, and what is there.
    fault: int | None = None
    fault_memory: int = 0
    fault_readable: bool = False

    # The UCX in which a context was created.
    library: str = ""
    version: str = ""
    #: Whether libwatch can rely on this release's memory type cache.
    known: bool = True
    #: For "self-check", which check failed and how. It is empty if all passed.
    failure: str = ""
    #: Whether the context supports CUDA memory. It is None where UCX is too old to say.
    takes_cuda: bool | None = None
    has_cuda_module: bool = True
    #: The values of UCX_TLS and UCX_MEMTYPE_CACHE that UCX is using.
    setting: dict[str, str] = {}
    #: The environment's UCX variables and, in a process's first record, those that give its rank.
    variable: dict[str, str] = {}

    # The process's surroundings.
    #: By UUID, whether each visible GPU is its "own", or is "reachable" or "unreachable" from that.
    gpus: dict[str, str] = {}
    #: The link from its own GPU to each other GPU that NVML shows.
    links: dict[str, Link] = {}
    gpu_name: str = ""
    namespaces: dict[str, int] = {}
    has_rdma: bool = False

    # Only a process's first record has these.
    host: str = ""
    #: When the process started, in nanoseconds since the epoch.
    started: int = 0

    @property
    def memory_type(self) -> MemoryType:
        """What the driver says that the buffer is."""
        return MEMORY_TYPES[self.memory]

    @property
    def fault_memory_type(self) -> MemoryType:
        """What the driver says is at the address of the crash."""
        return MEMORY_TYPES[self.fault_memory]

    def buffer_contains(self, address: int | None) -> bool:
        """Whether an address lies in the record's buffer."""
        return address is not None and 0 <= address - self.address < self.size

    @property
    def tls_allows_cuda_copy(self) -> bool:
        """Whether this UCX's UCX_TLS includes cuda_copy."""
        return allows_cuda_copy(self.setting.get("UCX_TLS", "all"))

    @property
    def supports_cuda(self) -> bool:
        """Whether this UCX can recognise GPU memory. If not, it takes everything for the host's."""
        return self.has_cuda_module and self.tls_allows_cuda_copy and self.takes_cuda is not False


class Process(NamedTuple):
    """One watched process, with its records in the order in which it wrote them."""

    rank_info: RankInfo
    host: str
    started: int
    records: list[Record]
    ledger: Sequence[LedgerRow] = ()

    @property
    def rank(self) -> int:
        """The process's rank in its job. A wrapper script has the same rank as its child."""
        return self.rank_info.rank

    @property
    def uses_ucx(self) -> bool:
        """Whether the process was seen to start UCX or to give it a buffer."""
        return bool(self.find("ucx", "first"))

    @property
    def pytorch_variables(self) -> dict[str, str]:
        """The variables that configure PyTorch, if the process has sent or received GPU memory."""
        return next((record.variable for record in self.find("surroundings")), {})

    def find(self, *types: RecordType) -> list[Record]:
        """Return the process's records of these types."""
        return [record for record in self.records if record.type in types]


def read_processes(folder: Path) -> list[Process]:
    """Return the processes that left records in a folder, ordered by rank and then by start."""
    processes = []
    with suppress(FileNotFoundError):
        for path in [path for path in folder.iterdir() if _is_process_file(path)]:
            # The ledger is read first, so that the records have each line that it names.
            name = path.name + SUFFIX
            ledger = read_ledger(folder / _LOCAL_LINK / name) or read_ledger(folder / name)
            *texts, _unfinished = path.read_text(errors="replace").split("\n\n")
            if records := [record for text in texts if (record := _parse_record(text))]:
                first = next((record for record in records if record.host), records[0])
                rank_info = _read_rank_info(first.variable)
                processes.append(Process(rank_info, first.host, first.started, records, ledger))
    return sorted(processes, key=lambda process: (process.rank, process.started))


def _is_process_file(path: Path) -> bool:
    return path.suffix != SUFFIX and path.name != _LOCAL_LINK


def prepare_folder(folder: Path, local_folder: Path) -> None:
    """Create the folder for one run's records, and one for the ledgers of this host's processes."""
    folder.mkdir(parents=True)
    with suppress(OSError):  # On a full disk, the missing file will be right.
        (folder / _INTACT_MARKER).touch()
        local_folder.mkdir()
        (folder / _LOCAL_LINK).symlink_to(local_folder)


def has_lost_records(folder: Path) -> bool:
    """Whether some process could not write a record."""
    return not (folder / _INTACT_MARKER).exists()


def _parse_record(text: str) -> Record | None:
    fields: dict[str, Any] = {"allocated_at": [], **{key: {} for key in _MAPPINGS}}
    frames: list[Frame] = []
    fields["frames"] = frames
    for line in text.split("\n"):
        key, _, value = line.partition(" ")
        if key == "frame":
            frames += _parse_native_frame(value)
        elif line == "section work":  # The frames from here on are of the GPU work's launch.
            frames = fields["work_frames"] = []
        elif key == "allocated_at":
            fields[key] += _parse_native_frame(value)
        elif key in _MAPPINGS:
            name, _, assigned = value.partition("=")
            fields[key][name] = assigned
        elif not key:  # Python's traceback is indented, so its lines have no key.
            frames += _parse_python_frame(value)
        elif re.fullmatch("[a-z_]+", key):
            fields[key] = value
    try:
        return msgspec.convert(fields, Record, strict=False)
    except msgspec.ValidationError:  # The disk was full, or the process was killed while writing.
        return None


def _parse_native_frame(text: str) -> list[Frame]:
    """Return the frame on a line, or no frame if the line is damaged."""
    if not (match := _NATIVE_FRAME.fullmatch(text)):
        return []
    function = match["function"].strip("-")  # A dash stands for an address with no symbol.
    return [Frame(offset=int(match["offset"], 16), function=function, library=match["library"])]


def _parse_python_frame(text: str) -> list[Frame]:
    """Return the frame on a line of Python's traceback, or no frame if it has none."""
    if not (match := _PYTHON_FRAME.fullmatch(text)):
        return []
    file = _ESCAPED_CHARACTER.sub(lambda escape: chr(int(escape[1][1:], 16)), match["file"])
    # A name that is not UTF-8 holds surrogates, which JSON cannot.
    file = file.encode(errors="replace").decode()
    return [Frame(file=file, line=int(match["line"]), function=match["function"])]


def _read_rank_info(variables: dict[str, str]) -> RankInfo:
    with suppress(UserError, KeyError, ValueError):
        started_by_mpi = variables.keys() & {"OMPI_COMM_WORLD_RANK", "PMI_RANK"}
        # torchrun's variables win over Slurm's, since srun may have started torchrun.
        if "RANK" in variables and not started_by_mpi:
            return RankInfo(int(variables["RANK"]), int(variables["WORLD_SIZE"]))
        return read_rank_info(variables)
    return RankInfo()
