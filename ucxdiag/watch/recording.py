"""Putting libwatch into a run, and collecting what it saw there."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from ucxdiag.model.settings import Variables, describe
from ucxdiag.model.trial import Ending
from ucxdiag.native import preloading
from ucxdiag.process.delivery import PRELOAD
from ucxdiag.watch.records import Process, Record, read_processes
from ucxdiag.watch.source_lines import SourceLines

CURE: Variables = {"UCXDIAG_WATCH_CURE": "1"}
TIME_DETECTION: Variables = {"UCXDIAG_WATCH_TIME": "1"}


class Seen(NamedTuple):
    process: Process
    record: Record


class Recording(NamedTuple):
    """Everything that one run's processes wrote."""

    processes: list[Process]

    def of(self, *types: str) -> list[Seen]:
        return [Seen(one, record) for one in self.processes for record in one.of(*types)]

    @property
    def ranks(self) -> set[int]:
        return {process.rank for process in self.processes if process.is_watched}

    @property
    def unwatched_ranks(self) -> list[int]:
        size = max((one.place.size for one in self.processes if one.is_watched), default=0)
        return sorted(set(range(size)) - self.ranks)

    def count(self, name: str) -> int:
        """At least so many: a process that is killed cannot give its last figures."""
        return sum(max(getattr(one, name) for one in each.records) for each in self.processes)

    @property
    def unknown_releases(self) -> list[str]:
        return sorted({seen.record.version for seen in self.of("ucx") if not seen.record.known})

    @property
    def is_whole(self) -> bool:
        """Whether what it did not see in UCX did not happen there."""
        return bool(self.count("buffers")) and not (self.unwatched_ranks or self.unknown_releases)

    @property
    def progress(self) -> int:
        """How far the program got: 1 to UCX's start, 2 to a message, 3 to a GPU buffer."""
        return sum(map(bool, (self.ranks, self.count("buffers"), self.count("on_gpu"))))

    @property
    def detection_ns(self) -> int | None:
        return min((seen.record.number for seen in self.of("cost")), default=None)

    def failure(self, ending: Ending) -> str | None:
        """How the run failed, in words. A script may hide that from its exit status."""
        if ending.status != 0:
            return str(ending)
        if self.of("signal"):
            return "exit status 0, but a process died"
        statuses = [seen.record.number for seen in self.of("exit") if seen.record.number]
        return f"exit status 0, but a process exited with {statuses[0]}" if statuses else None

    def overrides(self, change: Variables) -> list[str]:
        """For each of a change's settings that some UCX did not get, what it read."""
        found: dict[str, str] = {}
        for process, ucx in self.of("ucx"):
            for name, value in ucx.disobeys(change):
                read = f"no {name}" if value is None else f"{name}={value}"
                given = describe({name: change[name]})
                found.setdefault(name, f"With {given}, the UCX of rank {process.rank} read {read}.")
        return list(found.values())


class Watcher:
    def __init__(self, shared: Path) -> None:
        self._shared, self._runs = shared, 0
        self._lines = SourceLines()

    def prepare(self, change: Variables, timeout: float | None) -> Variables:
        """The change for the next run, with what watches it."""
        self._runs += 1
        self._folder.mkdir(parents=True)
        watching: Variables = {
            # A guard on trial goes first, so that it is its own code which is tried.
            PRELOAD: ":".join(filter(None, [change.get(PRELOAD), preloading("watch", None)])),
            "UCXDIAG_WATCH_DIR": str(self._folder),
        }
        if timeout:
            watching["UCXDIAG_WATCH_DEADLINE"] = str(round((time.time() + timeout) * 1000))
        return {**change, **watching}

    async def collect(self) -> Recording:
        recording = Recording(read_processes(self._folder))
        shutil.rmtree(self._folder, ignore_errors=True)
        await self._lines.add_to(
            frame
            for process in recording.processes
            for record in process.records
            for frame in [*record.frames, *record.allocated_at]
        )
        return recording

    @property
    def _folder(self) -> Path:
        return self._shared / f"run-{self._runs}"
