"""Running one command to its end, or to a timeout, and reading what it wrote."""

import contextlib
import math
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from ucxdiag.explain import explain_file
from ucxdiag.model.errors import UserError
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import VAGUE, Ending
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.leftovers import kill_marked
from ucxdiag.text import printable

#: Time for a launcher to stop its ranks on other hosts, which nothing here can reach.
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.02
_RUN_MARKER = "UCXDIAG_TRIAL"
HEAD_BYTES = 24 << 20
TAIL_BYTES = 4 << 20
_LOG_NAME = "output"


class Spool:
    """Keeps the start, where the first error is, and the end, where the crash is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        room = max(0, HEAD_BYTES - self._size)
        self._file.write(data[:room])
        self._size += len(data)
        self._tail += data[room:]
        del self._tail[:-TAIL_BYTES]

    def finish(self) -> None:
        if (omitted := self._size - HEAD_BYTES - len(self._tail)) > 0:
            self._file.write(f"\n[ucxdiag left out {omitted} bytes]\n".encode())
        self._file.write(self._tail)


@contextlib.contextmanager
def supervised(timeout: float) -> Iterator["Runner"]:
    """A runner whose processes dump no core and end with this one, however it ends."""
    if not (math.isfinite(timeout) and timeout > 0):
        raise UserError(f"--timeout must be a positive number of seconds, not {timeout:g}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        # nohup asks for SIGHUP to be ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        with Janitor() as janitor:
            yield Runner(janitor.scratch, janitor.environment, timeout)
    except KeyboardInterrupt:
        raise UserError("interrupted before any conclusion") from None


class Runner:
    def __init__(self, scratch: Path, markers: Mapping[str, str], timeout: float) -> None:
        self.scratch = scratch
        self.markers = dict(markers)
        self.timeout = timeout

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        stdin: int = subprocess.DEVNULL,
    ) -> Ending:
        """Run a command with both its output streams going to `log`."""
        with log.open("wb") as file:
            spool = Spool(file)
            started = time.monotonic()
            process = self._start(command, environment, stdin)
            try:
                status = _follow(process, spool, self.timeout)
                ending = Ending(status=status, seconds=time.monotonic() - started)
            finally:
                self._stop(process, spool)
            spool.finish()
        return ending

    def _start(
        self, command: Sequence[str], environment: Mapping[str, str], stdin: int
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                command,
                env={**environment, **self.markers, _RUN_MARKER: str(self.scratch)},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise UserError(f"cannot start {command[0]!r}: {error.strerror}") from None

    def _stop(self, process: subprocess.Popen[bytes], spool: Spool) -> None:
        assert process.stdout
        try:
            if process.poll() is None:
                _signal_group(process, signal.SIGTERM)
            # A wrapper script can end before its launcher, or its `tee`, has.
            _drain(process.stdout.fileno(), spool, _GRACE_SECONDS)
        finally:
            _signal_group(process, signal.SIGKILL)
            kill_marked(_RUN_MARKER, str(self.scratch))
            process.stdout.close()
            process.wait()


def _follow(process: subprocess.Popen[bytes], spool: Spool, seconds: float) -> int | None:
    """Copy output until the process ends, and return its status; None if time runs out first."""
    assert process.stdout
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        if not _copy(process.stdout.fileno(), spool):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
    return process.poll()


def _drain(pipe: int, spool: Spool, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while _copy(pipe, spool) and time.monotonic() < deadline:
        pass


def _copy(pipe: int, spool: Spool) -> bool:
    """Move what output there is, and say whether more can come."""
    if not select.select([pipe], [], [], _POLL_SECONDS)[0]:
        return True
    data = os.read(pipe, 1 << 16)
    spool.write(data)
    return bool(data)


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def last_line(log: Path) -> str:
    """The last line that is not blank, cut to a length fit for a message."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1][:300] if lines else ""


def first_match(log: Path, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
    """The first match that is shorter than a kilobyte. A newline stands before the first line."""
    window = b"\n"
    with log.open("rb") as file:
        while chunk := file.read(1 << 20):
            window = window[-1024:] + chunk
            if match := pattern.search(window):
                return match
    return None


def explain_run(log: Path, ending: Ending) -> list[Finding]:
    """For a run that failed, whatever its exit status says."""
    return explain_file(
        log, name=_LOG_NAME, status=ending.status or 1, timed_out=ending.status is None
    )


def quotes_the_log(finding: Finding) -> bool:
    return any(line.startswith(f"{_LOG_NAME}:") for line in finding.evidence)


def names_a_cause(finding: Finding) -> bool:
    return finding.id not in VAGUE and finding.severity == "critical"


def show_progress(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
