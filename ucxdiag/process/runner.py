"""Running a user's command to its end or to a timeout, and cleaning up after it."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ucxdiag.errors import UserError
from ucxdiag.model.trial import Ending
from ucxdiag.process.attached import AttachedCommand
from ucxdiag.process.children import (
    Child,
    Consumer,
    Output,
    list_inherited_descriptors,
    wait_for_any,
)
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.leftovers import find_processes_with, kill_processes_with
from ucxdiag.process.stopping import run_loop, run_until_stopped

#: Time for a launcher to stop its ranks on other hosts, which nothing here can reach.
_GRACE_SECONDS = 3.0
#: Time for watched ranks to record their stacks after a timeout.
_SECONDS_FOR_STACKS = 1.0
#: The variable by which a run's processes are found, even after they leave its process group.
_RUN_MARKER = "UCXDIAG_TRIAL"
#: How much of the start and of the end of a run's output is kept.
HEAD_BYTES = 24 << 20
TAIL_BYTES = 4 << 20
_T = TypeVar("_T")


def run_supervised(experiment: Callable[["Runner"], Awaitable[_T]], timeout: float | None) -> _T:
    """Run an experiment to its end, and return its result. `timeout` applies to each command.

    The experiment is given a runner whose processes dump no core, and end when this process does.
    """

    async def run_with_janitor() -> _T:
        with Janitor() as janitor:
            return await experiment(Runner(janitor, timeout))

    async def run_until_interrupted() -> _T:
        task = asyncio.create_task(run_with_janitor())
        await run_until_stopped(task, interactive=True)
        if task.cancelled():
            raise UserError("interrupted before any conclusion")
        return task.result()

    return run_loop(run_until_interrupted())


class Runner:
    """Runs commands one at a time, and kills whatever each leaves behind on this host."""

    def __init__(self, janitor: Janitor, timeout: float | None) -> None:
        #: A temporary folder, which is deleted when the experiment ends.
        self.scratch = janitor.scratch
        #: The variables by which the janitor recognises the experiment's processes.
        self.markers = dict(janitor.environment)
        self.timeout = timeout
        self._janitor = janitor
        self._seconds_for_stacks = 0.0

    def make_shared_folder(self) -> Path:
        """Return a temporary folder that ranks on every host can write their records to.

        From then on, a run that times out gets a moment to write there before it is stopped.
        """
        self._seconds_for_stacks = _SECONDS_FOR_STACKS
        return self._janitor.create_shared_folder()

    async def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        stdin: int | None = None,
        on_output: Consumer | None = None,
    ) -> Ending:
        """Run a command with both its output streams going to `log`, and to `on_output`."""
        with log.open("wb") as file:
            output = LogFile(file)

            def consume(chunk: bytes) -> None:
                output.add(chunk)
                if on_output:
                    on_output(chunk)

            child = self._start(command, environment, on_output=consume, stdin=stdin)
            ending = await self._finish(child, output.failed)
            output.finish()
        return ending

    async def run_attached(self, command: Sequence[str], environment: Mapping[str, str]) -> Ending:
        """Run a command on this process's own streams and terminal, as if it ran without us.

        Its processes are killed only after the timeout, or when the user interrupts twice.
        """
        clock = asyncio.get_running_loop().time
        started = clock()
        child = self._start(command, environment, attached=True, own_streams=True)
        attached = AttachedCommand(
            child, partial(find_processes_with, _RUN_MARKER, str(self.scratch))
        )

        def leave_the_rest_running() -> None:
            attached.announce_survivors()
            self._janitor.spare_processes()

        try:
            try:
                in_time = await attached.wait(self.timeout)
            except asyncio.CancelledError as interruption:
                await attached.pass_on(signal.Signals[next(iter(interruption.args), "SIGTERM")])
                leave_the_rest_running()
                raise
            ending = Ending(status=child.status if in_time else None, seconds=clock() - started)
            if in_time:
                leave_the_rest_running()
            else:
                await asyncio.sleep(self._seconds_for_stacks)
                attached.send(signal.SIGTERM, in_any_group=True)
                await attached.wait(_GRACE_SECONDS)
                kill_processes_with(_RUN_MARKER, str(self.scratch))
            return ending
        finally:
            child.kill()
            await attached.close()

    def _start(
        self, command: Sequence[str], environment: Mapping[str, str], **options: Any
    ) -> Child:
        try:
            variables = {**environment, **self.markers, _RUN_MARKER: str(self.scratch)}
            return Child(command, variables, descriptors=list_inherited_descriptors(), **options)
        except OSError as error:
            raise UserError(f"cannot start {command[0]!r}: {error.strerror}") from None

    async def _finish(self, child: Child, *stops: asyncio.Event) -> Ending:
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            in_time = await wait_for_any(child.ended, *stops, seconds=self.timeout)
            ending = Ending(status=child.status, seconds=clock() - started)
            await child.wait(0 if in_time else self._seconds_for_stacks)
        finally:
            await child.stop(_GRACE_SECONDS)
            kill_processes_with(_RUN_MARKER, str(self.scratch))
            await child.wait()
        return ending


class LogFile(Output):
    """The file that keeps the start and the end of a run's output.

    The event loop would swallow an error in writing it, so `failed` is set and `finish` raises it.
    """

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, head=HEAD_BYTES, tail=TAIL_BYTES, gap="[ucxdiag left out {} bytes]")
        self.failed = asyncio.Event()
        self._error: OSError | None = None

    def add(self, chunk: bytes) -> None:
        """Take the next part of the output."""
        try:
            super().add(chunk)
        except OSError as error:
            self._error = error
            self.failed.set()

    def finish(self) -> None:
        """Write the end of the output, or raise the error that an earlier write met."""
        if self._error:
            raise self._error
        super().finish()
