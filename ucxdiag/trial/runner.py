"""Running one command to its end, or to a timeout, and reading what it wrote."""

import asyncio
import math
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

from ucxdiag.errors import UserError
from ucxdiag.explain import explain_file
from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import VAGUE, Ending, Tally
from ucxdiag.process.children import Child, Output, first_of
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.leftovers import kill_marked
from ucxdiag.process.stopping import until_stopped
from ucxdiag.text import printable

#: Time for a launcher to stop its ranks on other hosts, which nothing here can reach.
_GRACE_SECONDS = 3.0
_RUN_MARKER = "UCXDIAG_TRIAL"
HEAD_BYTES = 24 << 20
TAIL_BYTES = 4 << 20
_T = TypeVar("_T")


async def supervised(experiment: Callable[["Runner"], Awaitable[_T]], timeout: float) -> _T:
    """Give an experiment a runner whose processes dump no core and end with this one."""
    if not (math.isfinite(timeout) and timeout > 0):
        raise UserError(f"--timeout must be a positive number of seconds, not {timeout:g}")

    async def conduct() -> _T:
        with Janitor() as janitor:
            return await experiment(Runner(janitor.scratch, janitor.environment, timeout))

    work = asyncio.create_task(conduct())
    if await until_stopped(work, interactive=True):
        raise UserError("interrupted before any conclusion")
    return work.result()


class Runner:
    def __init__(self, scratch: Path, markers: Mapping[str, str], timeout: float) -> None:
        self.scratch = scratch
        self.markers = dict(markers)
        self.timeout = timeout

    async def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        stdin: int | None = None,
    ) -> Ending:
        """Run a command with both its output streams going to `log`."""
        clock = asyncio.get_running_loop().time
        marked = {**environment, **self.markers, _RUN_MARKER: str(self.scratch)}
        with log.open("wb") as file:
            output, started = LogFile(file), clock()
            try:
                child = Child(command, marked, on_output=output.add, stdin=stdin)
            except OSError as error:
                raise UserError(f"cannot start {command[0]!r}: {error.strerror}") from None
            try:
                await first_of(child.ended, output.failed, seconds=self.timeout)
                ending = Ending(status=child.status, seconds=clock() - started)
            finally:
                await child.stop(_GRACE_SECONDS)
                kill_marked(_RUN_MARKER, str(self.scratch))
                await child.wait()
            output.finish()
        return ending


class LogFile(Output):
    """A run's output. The loop would swallow an error in writing it, so `finish` raises that."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, head=HEAD_BYTES, tail=TAIL_BYTES, gap="[ucxdiag left out {} bytes]")
        self.failed = asyncio.Event()
        self._error: OSError | None = None

    def add(self, chunk: bytes) -> None:
        try:
            super().add(chunk)
        except OSError as error:
            self._error = error
            self.failed.set()

    def finish(self) -> None:
        if self._error:
            raise self._error
        super().finish()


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
        log, name="output", status=ending.status or 1, timed_out=ending.status is None
    )


def names_a_cause(reading: Finding) -> bool:
    return reading.id not in VAGUE and reading.severity == "critical"


def inconclusive(observed: str, tally: Tally, candidate: str, baseline: str) -> Finding:
    """For a candidate that never failed, while its baseline failed too seldom to prove anything."""
    assert tally.confirmation
    return finding(
        "inconclusive",
        summary=f"{observed}, but that may have been luck.",
        evidence=[tally.confirmation.evidence(candidate, baseline)],
        next_step=f"`--repeat {tally.confirmation.repeat_needed}` would probably settle it.",
    )


def show_progress(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
