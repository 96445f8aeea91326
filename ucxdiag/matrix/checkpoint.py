"""Keeps the --json file a valid report from the first moment of a run to the last."""

import asyncio
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ucxdiag.errors import UserError
from ucxdiag.files.report_file import encode_report
from ucxdiag.files.writing import check_writable, is_stream, write_atomic
from ucxdiag.model.report import Report

#: Saving takes at most about a tenth of the run, however large the report grows.
_REST_FACTOR = 10
_QUICK_SECONDS = 0.02


class Checkpoint:
    def __init__(self, path: Path, *, resumed: bool) -> None:
        """`resumed` says that the file is the one whose cells this run takes over."""
        check_writable(path)
        self._path, self._resumed = path, resumed
        # What is written to a pipe cannot be taken back, so it gets the last report only.
        self._is_file = not is_stream(path)
        self._backup: Path | None = None
        self._not_before = 0.0
        self._pending: asyncio.TimerHandle | None = None
        self._has_failed = False

    def begin(self, report: Report) -> None:
        """An earlier report must not pass for this run's, nor be lost if this run fails."""
        if self._resumed or not self._is_file:
            return
        if self._path.exists() and self._path.stat().st_size:
            self._backup = self._path.with_name(
                f"{self._path.name[:200]}.{time.time_ns()}.previous"
            )
            try:
                shutil.copy2(self._path, self._backup)
            except OSError as error:
                self._discard_backup()
                raise UserError(f"cannot keep a copy of {self._path}: {error.strerror}") from None
        try:
            write_atomic(self._path, encode_report(report))
        except UserError:
            self._discard_backup()
            raise

    def update(self, snapshot: Callable[[], Report]) -> None:
        if self._pending or not self._is_file:
            return
        began = time.monotonic()
        if began < self._not_before:
            loop = asyncio.get_running_loop()
            self._pending = loop.call_later(self._not_before - began, self._update_late, snapshot)
            return
        try:
            write_atomic(self._path, encode_report(snapshot()))
        except UserError as error:
            if not self._has_failed:
                print(f"ucxdiag: {error}; the run goes on", file=sys.stderr)
            self._has_failed = True
        spent = time.monotonic() - began
        self._not_before = began + spent * _REST_FACTOR if spent > _QUICK_SECONDS else 0.0

    def _update_late(self, snapshot: Callable[[], Report]) -> None:
        self._pending, self._not_before = None, 0.0
        self.update(snapshot)

    def finish(self, report: Report, *, interrupted: bool) -> None:
        if self._pending:
            self._pending.cancel()
        self._is_file = False  # No snapshot may follow.
        nothing_learnt = report.status == "unknown" and not any(
            cell.tested for cell in report.cells
        )
        if nothing_learnt and (self._resumed or (self._backup and not interrupted)):
            self.abandon()
            print(
                f"ucxdiag: nothing was tested, so {self._path} is left as it was", file=sys.stderr
            )
            return
        try:
            write_atomic(self._path, encode_report(report))
            if report.complete:
                self._discard_backup()
        finally:
            if self._backup:
                print(f"ucxdiag: the earlier report is kept as {self._backup}", file=sys.stderr)

    def abandon(self) -> None:
        """Put the earlier report back."""
        if self._backup:
            write_atomic(self._path, self._backup.read_bytes())
            shutil.copystat(self._backup, self._path)
            self._discard_backup()

    def _discard_backup(self) -> None:
        if self._backup:
            self._backup.unlink(missing_ok=True)
            self._backup = None
