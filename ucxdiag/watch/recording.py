"""Everything that libwatch recorded in one run, and how much of the run that covers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ucxdiag.model.self_check import Interface
from ucxdiag.model.settings import Variables, describe_variables
from ucxdiag.model.trial import Ending, RunFailure
from ucxdiag.watch.records import Process, Record, RecordType


class Event(NamedTuple):
    """A record, with the process that wrote it."""

    process: Process
    record: Record


@dataclass(eq=False)
class Recording:
    """The records of all the processes of one run."""

    processes: list[Process]
    #: Whether some record could not be written, as on a full disk.
    has_losses: bool = False

    def find(self, *types: RecordType) -> list[Event]:
        """Return the records of these types, in the order of their ranks."""
        return [
            Event(process, record) for process in self.processes for record in process.find(*types)
        ]

    @property
    def watched_ranks(self) -> set[int]:
        """The ranks that were seen to use UCX."""
        return {process.rank for process in self.processes if process.uses_ucx}

    @property
    def unwatched_ranks(self) -> list[int]:
        """The other ranks of the job, whose size is known from the watched ones."""
        size = max(
            (process.rank_info.size for process in self.processes if process.uses_ucx), default=0
        )
        return sorted(set(range(size)) - self.watched_ranks)

    @property
    def buffer_count(self) -> int:
        """How many buffers were checked. MPI's count only if it was seen to use UCX for any."""
        if not self._total(lambda record: record.buffers + record.opaque):
            return 0
        return self._total(lambda record: record.buffers + record.mpi_buffers)

    @property
    def gpu_buffer_count(self) -> int:
        """How many of the checked buffers were GPU memory."""
        on_gpu = self._total(lambda record: record.on_gpu + record.mpi_on_gpu)
        return on_gpu if self.buffer_count else 0

    @property
    def opaque_buffer_count(self) -> int:
        """How many buffers had derived datatypes, in an MPI whose calls could not be seen."""
        return sum(
            max(record.opaque for record in process.records)
            for process in self.processes
            if not any(record.mpi_buffers for record in process.records)
        )

    @property
    def race_check_count(self) -> int:
        """How many transfers of GPU memory were checked for races."""
        return self._total(lambda record: record.race_checks)

    @property
    def has_final_counts(self) -> bool:
        """Whether every process that used UCX wrote its counts as it exited."""
        return all(process.find("exit") for process in self.processes if process.uses_ucx)

    def _total(self, counter: Callable[[Record], int]) -> int:
        """Add up a counter. A killed process cannot write its last value, so this is a minimum."""
        return sum(max(map(counter, process.records)) for process in self.processes)

    @property
    def possible_mpis(self) -> list[str]:
        """The MPI libraries that the ranks' launcher belongs to. Empty if it does not show."""
        names = {
            name for one in self.processes for record in one.records for name in record.variable
        }
        if "OMPI_COMM_WORLD_RANK" in names:
            return ["Open MPI"]
        return ["MPICH", "Cray MPICH", "MVAPICH", "Intel MPI"] if "PMI_RANK" in names else []

    @property
    def unknown_releases(self) -> list[str]:
        """The versions of UCX in this run whose look-ups libwatch could not see."""
        started = {ucx.version for _, ucx in self.find("ucx") if not ucx.known}
        return sorted(started | self.find_self_check_failures(Interface.CACHE).keys())

    def find_self_check_failures(self, interface: Interface) -> dict[str, str]:
        """Return how this interface failed the self-check in any process, by UCX's version."""
        checks = (record for _, record in self.find("self-check") if record.number == interface)
        return {check.version: check.failure for check in checks if check.failure}

    @property
    def has_gaps(self) -> bool:
        """Whether some rank, record or look-up is known to be missing."""
        return bool(self.has_losses or self.unwatched_ranks or self.unknown_releases)

    @property
    def is_complete(self) -> bool:
        """Whether all ranks were watched, so that a fault in UCX would have left a record."""
        return bool(self.buffer_count) and not self.has_gaps

    @property
    def progress(self) -> int:
        """How far the program got: 1 to UCX's start, 2 to a message, 3 to a GPU buffer."""
        return sum(map(bool, (self.watched_ranks, self.buffer_count, self.gpu_buffer_count)))

    @property
    def detection_ns(self) -> int | None:
        """The time that UCX took to find the type of a host buffer, in the fastest rank."""
        return min((cost.number for _, cost in self.find("cost")), default=None)

    def find_failure(self, ending: Ending) -> RunFailure | None:
        """Return how the run failed, even if a script hid that from the command's exit status."""
        if ending.status != 0:
            return RunFailure("command-failed", ending.status)
        if self.find("signal"):
            return RunFailure("process-died")
        for _, record in self.find("exit"):
            if record.number:
                return RunFailure("process-failed", process_status=record.number)
        return None

    def describe_overrides(self, variables: Variables) -> list[str]:
        """Return a sentence for each of these UCX variables that some rank's UCX did not get."""
        sentences: dict[str, str] = {}
        for process, ucx in self.find("ucx"):
            for name, value in _find_overrides(ucx, variables):
                given = describe_variables({name: variables[name]})
                read = f"no {name}" if value is None else f"{name}={value}"
                sentence = f"With {given}, the UCX of rank {process.rank} read {read}."
                sentences.setdefault(name, sentence)
        return list(sentences.values())


def _find_overrides(ucx: Record, variables: Variables) -> Iterator[tuple[str, str | None]]:
    """Yield the name of each UCX variable that this UCX did not get, and what it got instead."""
    for name, wanted in variables.items():
        if name == "UCX_MEMTYPE_CACHE" and wanted and (in_use := ucx.setting.get(name)):
            # UCX ignores a value that is set too late, or that it cannot parse.
            if is_off(in_use) != is_off(wanted):
                yield name, in_use
        elif name.startswith("UCX_") and ucx.variable.get(name) != wanted:
            yield name, ucx.variable.get(name)


def is_off(value: str) -> bool:
    """Whether UCX reads a variable's value as "no"."""
    return value.lower() in ("n", "no", "off", "0")
