"""The files that libwatch writes, one for each process. native/watch/records.c has the form."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ucxdiag.axes.cuda import MemoryType
from ucxdiag.cluster.ranks import Place, place_in_job
from ucxdiag.errors import UserError
from ucxdiag.model.settings import Variables
from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.watch.source_lines import Frame, native_frame, python_frame

MEMORY_TYPES: tuple[MemoryType, ...] = ("host", "cuda", "cuda-managed")
READS, WRITES, REGISTERS = range(3)
_CACHE = "UCX_MEMTYPE_CACHE"


class Record(Struct, kw_only=True):
    type: str
    #: The process's counts so far.
    buffers: int
    on_gpu: int
    opaque: int
    largest_receive: int
    #: The size of the tagged send that was its latest call; 0 if that was another.
    sending: int
    #: A signal, an exit status or nanoseconds, by type.
    number: int = 0

    # A buffer, and the allocation that holds it.
    call: str = ""
    use: int = READS
    address: int = 0
    size: int = 0
    memory: int = 0
    base: int = 0
    allocated: int = 0
    pooled: bool = False
    has_context: bool = False
    in_drivers_range: bool = False
    start_is_cached: bool = False
    allocator: str | None = None
    allocated_at: list[Frame] = []
    frames: list[Frame] = []

    # The address of a crash.
    fault: int | None = None
    fault_memory: int = 0
    fault_readable: bool = False

    # A UCX that started.
    library: str = ""
    version: str = ""
    known: bool = True
    takes_cuda: bool | None = None
    has_cuda_module: bool = True
    setting: dict[str, str] = {}
    variable: dict[str, str] = {}

    # In a process's first record.
    host: str = ""
    started: int = 0

    def holds(self, address: int | None) -> bool:
        return address is not None and 0 <= address - self.address < self.size

    @property
    def allows_cuda(self) -> bool:
        return allows_cuda_copy(self.setting.get("UCX_TLS", "all"))

    @property
    def is_blind(self) -> bool:
        """Whether this UCX takes everything for host memory."""
        return not (self.has_cuda_module and self.allows_cuda and self.takes_cuda is not False)

    def disobeys(self, change: Variables) -> Iterator[tuple[str, str | None]]:
        """The UCX settings of a change that this UCX did not get, with what it got instead."""
        for name, wanted in change.items():
            if name == _CACHE and wanted and (read := self.setting.get(name)):
                # UCX ignores a value that is set too late, or that it cannot parse.
                if _is_off(read) != _is_off(wanted):
                    yield name, read
            elif name.startswith("UCX_") and self.variable.get(name) != wanted:
                yield name, self.variable.get(name)


def _is_off(value: str) -> bool:
    return value.lower() in ("n", "no", "off", "0")


class Process(NamedTuple):
    place: Place
    host: str
    started: int
    records: list[Record]

    @property
    def rank(self) -> int:
        return self.place.rank

    def of(self, *types: str) -> list[Record]:
        return [record for record in self.records if record.type in types]

    @property
    def is_watched(self) -> bool:
        return bool(self.of("ucx", "first"))


def read_processes(folder: Path) -> list[Process]:
    processes = []
    with suppress(FileNotFoundError):
        for path in list(folder.iterdir()):
            *texts, _unfinished = path.read_text(errors="replace").split("\n\n")
            if records := [record for text in texts if (record := _record(text))]:
                first = next((record for record in records if record.host), records[0])
                processes.append(
                    Process(_place(first.variable), first.host, first.started, records)
                )
    return sorted(processes, key=lambda process: (process.rank, process.started))


def _record(text: str) -> Record | None:
    fields: dict[str, Any] = {"frames": [], "allocated_at": [], "setting": {}, "variable": {}}
    for line in text.split("\n"):
        key, _, value = line.partition(" ")
        if key in ("frame", "allocated_at"):
            fields["frames" if key == "frame" else key] += filter(None, [native_frame(value)])
        elif key in ("setting", "variable"):
            name, _, fields[key][name] = value.partition("=")
        elif not key:
            fields["frames"] += filter(None, [python_frame(value)])
        elif re.fullmatch("[a-z_]+", key):
            fields[key] = value
    try:
        return msgspec.convert(fields, Record, strict=False)
    except msgspec.ValidationError:  # The disk was full, or the process was killed meanwhile.
        return None


def _place(variables: dict[str, str]) -> Place:
    with suppress(UserError, KeyError, ValueError):
        by_mpi = variables.keys() & {"OMPI_COMM_WORLD_RANK", "PMI_RANK"}
        if "RANK" in variables and not by_mpi:  # torchrun, which srun may have started.
            return Place(int(variables["RANK"]), int(variables["WORLD_SIZE"]))
        return place_in_job(variables)
    return Place()
