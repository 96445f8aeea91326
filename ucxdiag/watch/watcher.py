"""Preloading libwatch into a run, and collecting what it recorded there."""

import shutil
import time
from pathlib import Path

from ucxdiag.model.settings import Variables
from ucxdiag.native import build_ld_preload, join_ld_preload
from ucxdiag.process.delivery import PRELOAD
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import has_lost_records, prepare_folder, read_processes
from ucxdiag.watch.source_lines import SourceLines

#: With this, libwatch makes UCX ask the driver about each buffer that it would get wrong.
CORRECT_UCX: Variables = {"UCXDIAG_WATCH_CURE": "1"}
#: With this, libwatch looks for races, which changes the timing of the GPU's work.
CHECK_RACES: Variables = {"UCXDIAG_WATCH_RACES": "1"}
#: With this, libwatch times how long UCX takes to find the type of a host buffer.
TIME_DETECTION: Variables = {"UCXDIAG_WATCH_TIME": "1"}


class Watcher:
    """Watches one run after another: call `prepare` before each, and `collect` after it."""

    def __init__(self, shared_folder: Path, scratch: Path) -> None:
        self._shared_folder, self._scratch = shared_folder, scratch
        self._run_number = 0
        self._source_lines = SourceLines()

    def prepare(self, variables: Variables, timeout: float | None) -> Variables:
        """Return the variables for the next run, with those that preload and configure libwatch.

        With a timeout, each rank that is still running then records its stack.
        """
        self._run_number += 1
        prepare_folder(self._run_folder, self._local_folder)
        # A guard that is being tested goes first, so that UCX calls its code and not libwatch's.
        libraries = [variables.get(PRELOAD), build_ld_preload("watch")]
        watching: Variables = {
            PRELOAD: join_ld_preload(libraries),
            "UCXDIAG_WATCH_DIR": str(self._run_folder),
        }
        if timeout:
            watching["UCXDIAG_WATCH_DEADLINE"] = str(round((time.time() + timeout) * 1000))
        return {**variables, **watching}

    async def collect(self) -> Recording:
        """Return the records of the run that has just ended, and delete their files."""
        recording = await self.read_so_far()
        for folder in (self._run_folder, self._local_folder):
            shutil.rmtree(folder, ignore_errors=True)
        return recording

    async def read_so_far(self) -> Recording:
        """Return the records of the latest run, which may still be going on."""
        recording = Recording(read_processes(self._run_folder), has_lost_records(self._run_folder))
        await self._source_lines.add_to(
            frame
            for process in recording.processes
            for record in process.records
            for frame in [*record.frames, *record.allocated_at, *record.work_frames]
        )
        return recording

    @property
    def _run_folder(self) -> Path:
        return self._shared_folder / f"run-{self._run_number}"

    @property
    def _local_folder(self) -> Path:
        return self._scratch / f"ledgers-{self._run_number}"
