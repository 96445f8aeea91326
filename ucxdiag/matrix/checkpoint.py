"""Keeps the --json file a valid report from the first moment of a run to the last.

Two runs may be given the same file. A run that finds that the other has written to it stops saving
snapshots, and at its end never puts an older report over a newer one.
"""

import asyncio
import glob
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ucxdiag.errors import UserError
from ucxdiag.files.report_file import encode_json, read_report_or_none
from ucxdiag.files.writing import back_up, check_writable, is_stream, write_atomic
from ucxdiag.model.report import Report
from ucxdiag.process.stopping import default_signals
from ucxdiag.text import print_message

#: Saving takes at most about a tenth of the run, however large the report grows.
_PAUSE_FACTOR = 10
_QUICK_SECONDS = 0.02


class Checkpoint:
    """The file in which a run saves its report, and the copy of what that file held before."""

    def __init__(self, path: Path, *, resumed: bool) -> None:
        """`resumed` says that the file is the one whose cells this run takes over."""
        check_writable(path)
        self._path, self._resumed = path, resumed
        # What is written to a pipe cannot be taken back, so it gets the last report only.
        self._is_file = self._takes_snapshots = not is_stream(path)
        #: What the file holds unless another run has written to it.
        self._expected = self._content() if resumed and self._is_file else b""
        self._backup: Path | None = None
        self._has_begun = resumed
        self._not_before = 0.0
        self._pending: asyncio.TimerHandle | None = None
        self._has_failed = False

    @property
    def path(self) -> Path | None:
        """The file, unless it is a pipe or a device, from which the report cannot be read back."""
        return self._path if self._is_file else None

    def begin(self, report: Report) -> None:
        """Put this run's first snapshot in the file, and keep a copy of what was there.

        An earlier report must not be taken for this run's, nor be lost if this run fails.
        """
        if self._resumed or not self._is_file:
            return
        if self._path.exists() and self._path.stat().st_size:
            self._backup = self._backup_path(time.time_ns())
            try:
                self._backup.touch(0o600)  # The copy gets the file's own permissions only last.
                shutil.copy2(self._path, self._backup)
            except OSError as error:
                self._discard_backup()
                raise UserError(f"cannot keep a copy of {self._path}: {error.strerror}") from None
        try:
            self._save(report)
        except UserError:
            self._discard_backup()
            raise
        self._has_begun = True

    def update(self, snapshot: Callable[[], Report]) -> None:
        """Save a snapshot: now, or after a pause if saving has been taking long."""
        if self._pending or not self._takes_snapshots:
            return
        began = time.monotonic()
        if began < self._not_before:
            loop = asyncio.get_running_loop()
            self._pending = loop.call_later(self._not_before - began, self._update_late, snapshot)
            return
        try:
            if self._is_unchanged_by_others():
                self._save(snapshot())
        except UserError as error:
            if not self._has_failed:
                print_message(f"{error}; the run goes on")
            self._has_failed = True
        spent = time.monotonic() - began
        self._not_before = began + spent * _PAUSE_FACTOR if spent > _QUICK_SECONDS else 0.0

    def _update_late(self, snapshot: Callable[[], Report]) -> None:
        self._pending, self._not_before = None, 0.0
        self.update(snapshot)

    def finish(self, report: Report) -> None:
        """Save the final report, unless that would replace a more useful one of another run's.

        A run that tested nothing is saved too, since monitoring must not read an earlier night's
        result as tonight's. The earlier report then stays beside it.
        """
        if self._pending:
            self._pending.cancel()
        self._takes_snapshots = False
        if not self._is_file:
            with default_signals():  # The reader may keep this process waiting for ever.
                write_atomic(self._path, encode_json(report))
            return
        if not self._has_begun:
            self.begin(report)
        other = None if self._is_unchanged_by_others() else read_report_or_none(self._path)
        if _is_empty(report) and (self._resumed or other):
            if other and other.complete:
                self._retire_backup()
            print_message(f"nothing was tested, so {self._path} is left as it is")
            self._mention_backup()
            return
        try:
            if other and _should_keep(other, report):
                other_path = self._backup_path(time.time_ns())
                write_atomic(other_path, encode_json(report))
                print_message(
                    f"another run has saved {self._path}, so this run's report is {other_path}"
                )
            else:
                self._save(report)
            if report.complete and not _is_empty(report):
                self._retire_backup()
                self._discard_older_backups(report)
            earlier = self._backup and read_report_or_none(self._backup)
            if earlier and _is_empty(earlier):  # Many nights with no GPU must not pile up copies.
                self._discard_backup()
        finally:
            self._mention_backup()

    def _save(self, report: Report) -> None:
        data = encode_json(report)
        write_atomic(self._path, data)
        self._expected = data

    def _is_unchanged_by_others(self) -> bool:
        return self._content() in (self._expected, b"")

    def _content(self) -> bytes:
        with suppress(OSError):
            return self._path.read_bytes()
        return b""

    def _backup_path(self, number: int) -> Path:
        return self._path.with_name(f"{self._path.name[:200]}.{number}.previous")

    def _mention_backup(self) -> None:
        if self._backup:
            print_message(f"the earlier report is kept as {self._backup}")

    def _retire_backup(self) -> None:
        """Delete the copy if it is a report, which this run supersedes. Keep anything else."""
        if self._backup and self._backup.exists() and read_report_or_none(self._backup) is None:
            back_up(self._path, b"", copy=self._backup)
        self._discard_backup()

    def _discard_backup(self) -> None:
        if self._backup:
            self._backup.unlink(missing_ok=True)
            self._backup = None

    def _discard_older_backups(self, report: Report) -> None:
        """Delete the copies that an interrupted run left, once it has been resumed and finished."""
        pattern = f"{glob.escape(self._path.name[:200])}.{'[0-9]' * 19}.previous"
        for path in self._path.parent.glob(pattern) if self._resumed else []:
            if (earlier := read_report_or_none(path)) and earlier.started <= report.started:
                with suppress(OSError):
                    path.unlink()


def _is_empty(report: Report) -> bool:
    return report.own_status == "unknown" and not any(cell.tested for cell in report.cells)


def _should_keep(other: Report, own: Report) -> bool:
    """Another run's finished result is kept if this run is unfinished, or began before it."""
    has_result = other.complete and other.status != "unknown"
    return has_result and (other.started > own.started or not own.complete)
