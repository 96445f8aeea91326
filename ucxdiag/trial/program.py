"""The user's command: running it once under a change, with the same input, and judging that run."""

import asyncio
import contextlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from ucxdiag.errors import UserError
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Change, describe
from ucxdiag.model.trial import Ending, SettingsTally
from ucxdiag.process.children import ready
from ucxdiag.trial import delivery
from ucxdiag.trial.runner import Runner, explain_run, first_match, names_a_cause, show_progress

_SIGNALLED = re.compile(
    rb"Caught signal \d+ \(|\*\*\* Process received signal|exited on signal \d"
    rb"|\n(\S+ line \d+: +\d+ )?(Segmentation fault|Bus error|Aborted)(\r?\n| +\(core|  )"
)
#: A wrapper script often exits 0 whatever became of the job, but a shell or a launcher has spoken.
_DEATH = re.compile(
    _SIGNALLED.pattern + rb"|BAD TERMINATION OF|srun: error: \S+ tasks? [\d,-]+: "
    rb"|exited with non-zero status|MPI_ABORT was invoked"
)
_NO_PROGRAM = re.compile(
    rb"unable to (find|launch) the specified (executable|application)|execvp error on file"
    rb"|execve\(\): |python[\d.]*: can't open file '|not enough slots available"
    rb"|attempt to run as root|An unrecognized option was included"
    rb"|(mpiexec|mpirun|srun)[^\n]{0,99}(unknown option|unrecognized (option|argument))"
)
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
#: Open MPI cuts the path at its first space.
_NO_RANK_SCRIPT = re.compile(
    re.escape(os.fsencode(delivery.RANK_SCRIPT).split()[0]) + rb": No such file"
)
_PML = re.compile(rb"select: component (\w+) selected")
_STDIN = 0
_CHUNK = 1 << 16

#: The point-to-point layers that Open MPI was seen to select, by the items of a change.
Pmls: TypeAlias = dict[frozenset[tuple[str, str | None]], set[str]]


class Run(NamedTuple):
    ending: Ending
    log: Path
    #: How it failed, in words; None for a pass.
    failure: str | None

    def explains(self, tally: SettingsTally, readings: list[Finding]) -> None:
        """Make the readings of this run's log the tally's."""
        tally.findings = readings
        # With no line to quote, a reading has the evidence that an empty log would give.
        tally.silent = (
            readings[0].evidence == explain_run(Path(os.devnull), self.ending)[0].evidence
        )


class Program:
    def __init__(self, command: Sequence[str], runner: Runner, logs: Path | None) -> None:
        self.command = list(command)
        self._runner = runner
        self._logs = logs
        if logs:
            _prepare(logs)
        self._stdin = Replay(runner.scratch / "stdin")
        self._started = 0
        self._first: Run | None = None
        self.pmls: Pmls = defaultdict(set)

    async def passes(self, tally: SettingsTally) -> bool:
        return self._count(tally, await self.run(tally.settings))

    async def passes_watched(self, tally: SettingsTally) -> bool:
        """As `passes`, with Open MPI saying whether it uses UCX."""
        run = await self.run(tally.settings, {"OMPI_MCA_pml_base_verbose": "10"})
        if selected := first_match(run.log, _PML):
            self.pmls[frozenset(tally.settings.items())].add(selected[1].decode())
        return self._count(tally, run)

    async def run(self, change: Change, probes: Change | None = None) -> Run:
        """One run that is not counted. `probes` only make it say more."""
        self._started += 1
        log = (self._logs or self._runner.scratch) / f"run-{self._started}.log"
        if not self._logs:
            log.with_name(f"run-{self._started - 1}.log").unlink(missing_ok=True)
        if self._first is None:
            launch = delivery.as_typed(self.command, os.environ)
        else:
            whole = {**(probes or {}), **change}
            launch = delivery.to_every_rank(self.command, os.environ, whole, self._runner.markers)
        async with self._stdin.from_the_start() as stdin:
            ending = await self._runner.run(launch.command, launch.environment, log, stdin)
        run = Run(ending, log, _failure(ending, log))
        show_progress(
            f"run {self._started}: {describe(change) if change else 'as it is'}: "
            f"{run.failure or 'pass'} ({ending.seconds:.1f} s)"
        )
        if run.failure:
            self._check_started(run)
        self._first = self._first or run
        return run

    def _count(self, tally: SettingsTally, run: Run) -> bool:
        tally.count(run.failure)
        if run.failure:
            tally.statuses[run.failure] = run.ending.status
            if not tally.findings:
                run.explains(tally, explain_run(run.log, run.ending))
        return run.failure is None

    def _check_started(self, run: Run) -> None:
        if self._first is not None:
            if first_match(run.log, _NO_RANK_SCRIPT):
                raise UserError(
                    f"a host cannot read {delivery.RANK_SCRIPT}, so the settings cannot reach it; "
                    "give `try` the mpiexec line itself instead of a script"
                )
            return
        complaint = first_match(run.log, _NO_PROGRAM)
        if not complaint and run.ending.status not in (_NOT_EXECUTABLE, _NOT_FOUND):
            return
        # The loader exits with 127 too, where it meets the wrong UCX.
        causes = filter(names_a_cause, explain_run(run.log, run.ending))
        if not any(causes) and not first_match(run.log, _SIGNALLED):
            with run.log.open(errors="replace") as file:
                words = " ".join(re.sub("-{4,}", "", file.read(1000)).split())
            raise UserError(f"the program did not start ({run.ending}): {words[:300]!r}")


def _prepare(logs: Path) -> None:
    logs.mkdir(parents=True, exist_ok=True)
    if any(logs.iterdir()):
        raise UserError(f"{logs} is not empty; --logs needs a new or empty directory")


def _failure(ending: Ending, log: Path) -> str | None:
    if ending.status != 0:
        return str(ending)
    return "exit status 0, but a process died" if first_match(log, _DEATH) else None


class Replay:
    """A file is rewound. A pipe is recorded as runs read it, because it may never end."""

    def __init__(self, recording: Path) -> None:
        self._recording = recording
        # Nobody could type the same answers for every run, so a terminal counts as empty.
        self._empty = os.isatty(_STDIN)
        is_file = stat.S_ISREG(os.fstat(_STDIN).st_mode)
        self._offset = os.lseek(_STDIN, 0, os.SEEK_CUR) if is_file else None

    @contextlib.asynccontextmanager
    async def from_the_start(self) -> AsyncIterator[int | None]:
        """A descriptor for one run to read; None for no input."""
        if self._empty:
            yield None
        elif self._offset is not None:
            os.lseek(_STDIN, self._offset, os.SEEK_SET)
            yield _STDIN
        else:
            reader, writer = os.pipe()
            os.set_blocking(writer, False)
            with open(reader, "rb"), open(writer, "wb") as pipe:
                feeder = asyncio.create_task(self._feed(pipe))
                try:
                    yield reader
                finally:
                    feeder.cancel()
                    await asyncio.wait([feeder])

    async def _feed(self, pipe: BinaryIO) -> None:
        # An error is an input that cannot be read, as under nohup.
        with contextlib.suppress(OSError), pipe, self._recording.open("a+b") as recording:
            recording.seek(0)
            while True:
                if not (data := recording.read(_CHUNK)):
                    await ready(_STDIN)
                    if not (data := os.read(_STDIN, _CHUNK)):
                        return
                    recording.write(data)
                while data:
                    await ready(pipe.fileno(), to_write=True)
                    data = data[os.write(pipe.fileno(), data) :]
