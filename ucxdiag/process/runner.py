"""Running one command to its end, or to a timeout, and reading what it wrote."""

import asyncio
import math
import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ucxdiag.errors import UserError
from ucxdiag.model.trial import Ending
from ucxdiag.process.children import Child, Consumer, Output, first_of
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.leftovers import kill_marked, marked
from ucxdiag.process.stopping import until_stopped

#: Time for a launcher to stop its ranks on other hosts, which nothing here can reach.
_GRACE_SECONDS = 3.0
_SECONDS_FOR_STACKS = 1.0
_RUN_MARKER = "UCXDIAG_TRIAL"
HEAD_BYTES = 24 << 20
TAIL_BYTES = 4 << 20
_T = TypeVar("_T")


async def supervised(experiment: Callable[["Runner"], Awaitable[_T]], timeout: float | None) -> _T:
    """Give an experiment a runner whose processes dump no core and end with this one."""
    if timeout is not None and not (math.isfinite(timeout) and timeout > 0):
        raise UserError(f"--timeout must be a positive number of seconds, not {timeout:g}")

    async def conduct() -> _T:
        with Janitor() as janitor:
            return await experiment(Runner(janitor, timeout))

    work = asyncio.create_task(conduct())
    await until_stopped(work, interactive=True)
    if work.cancelled():
        raise UserError("interrupted before any conclusion")
    return work.result()


class Runner:
    def __init__(self, janitor: Janitor, timeout: float | None) -> None:
        self.scratch, self.markers = janitor.scratch, dict(janitor.environment)
        self.timeout = timeout
        self._janitor, self._seconds_for_stacks = janitor, 0.0

    def shared_folder(self) -> Path:
        """For runs that are watched. After a timeout, their ranks get time to write there."""
        self._seconds_for_stacks = _SECONDS_FOR_STACKS
        return self._janitor.shared_folder()

    async def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        stdin: int | None = None,
        on_output: Consumer = len,
    ) -> Ending:
        """Run a command with both its output streams going to `log`, and to `on_output`."""
        with log.open("wb") as file:
            output = LogFile(file)

            def consume(chunk: bytes) -> None:
                output.add(chunk)
                on_output(chunk)

            child = self._start(command, environment, on_output=consume, stdin=stdin)
            ending = await self._finish(child, output.failed)
            output.finish()
        return ending

    async def run_attached(self, command: Sequence[str], environment: Mapping[str, str]) -> Ending:
        """Run a command on this process's own streams and terminal."""
        child = self._start(command, environment, attached=True, own_streams=True)
        return await self._finish(child, attached=True)

    def _start(self, command: Sequence[str], environment: Mapping[str, str], **how: Any) -> Child:
        try:
            variables = {**environment, **self.markers, _RUN_MARKER: str(self.scratch)}
            return Child(command, variables, **how)
        except OSError as error:
            raise UserError(f"cannot start {command[0]!r}: {error.strerror}") from None

    async def _finish(self, child: Child, *stops: asyncio.Event, attached: bool = False) -> Ending:
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            in_time = await first_of(child.ended, *stops, seconds=self.timeout)
            ending = Ending(status=child.status, seconds=clock() - started)
            await child.wait(0 if in_time else self._seconds_for_stacks)
        finally:
            stopped = child.status is None
            await child.stop(_GRACE_SECONDS)
            if attached:
                await self._let_the_rest_end(at_once=stopped)
            kill_marked(_RUN_MARKER, str(self.scratch))
            await child.wait()
        return ending

    async def _let_the_rest_end(self, *, at_once: bool) -> None:
        """A script can end before its launcher or its `tee`, and they have no group to signal."""
        for pid in marked(_RUN_MARKER, str(self.scratch)) if at_once else ():
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                while marked(_RUN_MARKER, str(self.scratch)):
                    await asyncio.sleep(0.05)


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
