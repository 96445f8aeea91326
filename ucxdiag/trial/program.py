"""The user's command: running it once under a change, with the same input, and counting the run."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from ucxdiag.errors import UserError
from ucxdiag.model.settings import Variables, describe
from ucxdiag.model.trial import SettingsTally
from ucxdiag.process import delivery
from ucxdiag.process.children import by_line
from ucxdiag.process.runner import Runner
from ucxdiag.trial.output import explain_run, first_match, last_line, names_a_cause, show_progress
from ucxdiag.trial.readings import SIGNALLED, Run, judged
from ucxdiag.trial.replay import Replay
from ucxdiag.watch.recording import TIME_DETECTION, Recording, Watcher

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
#: As in a container whose libc is older than the one that ucxdiag was built with.
_WATCH_CANNOT_LOAD = re.compile(rb"not found \(required by \S+/libwatch\.abi3\.so")
_PML = re.compile(rb"select: component (\w+) selected")
#: Unchanged runs that must fail in the new way: where the first was seen to get further, and not.
_RECHECKS, _BLIND_RECHECKS = 2, 5

Key: TypeAlias = frozenset[tuple[str, str | None]]
#: The point-to-point layers that Open MPI was seen to select, by the items of a change.
Pmls: TypeAlias = dict[Key, set[str]]


class NotRepeatable(Exception):
    """The unchanged command now fails in a way that it did not at first. Its text says how."""


class Program:
    def __init__(
        self,
        command: Sequence[str],
        runner: Runner,
        logs: Path | None,
        fail_on: re.Pattern[str] | None = None,
    ) -> None:
        self.command = list(command)
        self._runner, self._logs, self._fail_on = runner, logs, fail_on
        if logs:
            _prepare(logs)
        self._stdin = Replay(runner.scratch / "stdin")
        self._watcher: Watcher | None = Watcher(runner.shared_folder())
        self._started = 0
        self._first: Run | None = None
        self.pmls: Pmls = defaultdict(set)
        self._counted: dict[Key, list[Run]] = defaultdict(list)

    def runs_with(self, change: Variables) -> list[Run]:
        return self._counted[frozenset(change.items())]

    async def passes(self, tally: SettingsTally, *, note_pml: bool = False) -> bool:
        """A run that counts. With `note_pml`, Open MPI says whether it uses UCX."""
        run = await self.run(
            tally.settings, {"OMPI_MCA_pml_base_verbose": "10"} if note_pml else {}
        )
        if selected := note_pml and first_match(run.log, _PML):
            self.pmls[frozenset(tally.settings.items())].add(selected[1].decode())
        self.runs_with(tally.settings).append(run)
        tally.count(run.failure)
        tally.overridden = tally.overridden or run.recording.overrides(tally.settings)
        tally.detection_ns = run.recording.detection_ns or tally.detection_ns
        if run.failure:
            tally.statuses[run.failure] = run.ending.status
            if not tally.findings:
                run.explains(tally, run.readings())
        return run.failure is None

    async def run(self, change: Variables, probes: Variables | None = None) -> Run:
        """One run that is not counted. `probes` only make it say more."""
        run = await self._run_once(change, probes or {})
        if run.failure and self._watcher and first_match(run.log, _WATCH_CANNOT_LOAD):
            show_progress("The program cannot load the library that watches it; going on without.")
            self._watcher = None
            run = await self._run_once(change, probes or {})
        if run.failure:
            self._check_started(run)
        if self._first:
            await self._check_repeatable(self._first, run)
        self._first = self._first or run
        return run

    async def _run_once(
        self, change: Variables, probes: Variables, *, keep_last: bool = False
    ) -> Run:
        self._started += 1
        log = (self._logs or self._runner.scratch) / f"run-{self._started}.log"
        if not (self._logs or keep_last):
            for old in self._runner.scratch.glob("run-*.log"):
                old.unlink()
        whole = {**probes, **change}
        if self._watcher:
            whole = self._watcher.prepare(TIME_DETECTION | whole, self._runner.timeout)
        if self._first is None:
            launch = delivery.as_typed(self.command, os.environ, whole)
        else:
            launch = delivery.to_every_rank(self.command, os.environ, whole, self._runner.markers)
        matches: list[str] = []

        def look_at(line: bytes) -> None:
            text = line.decode(errors="replace").removesuffix("\r")
            if self._fail_on and not matches and self._fail_on.search(text):
                matches.append(text)

        # As it comes, since the log keeps only the start and the end.
        feed = by_line(look_at) if self._fail_on else len
        async with self._stdin.from_the_start() as stdin:
            ending = await self._runner.run(launch.command, launch.environment, log, stdin, feed)
        feed(b"\n")
        recording = await self._watcher.collect() if self._watcher else Recording([])
        run = judged(ending, log, recording, next(iter(matches), None))
        name = "with UCX told the truth" if "UCXDIAG_WATCH_CURE" in probes else "as it is"
        show_progress(
            f"run {self._started}: {describe(change) if change else name}: "
            f"{run.failure or 'pass'} ({ending.seconds:.1f} s)"
        )
        return run

    async def _check_repeatable(self, first: Run, run: Run) -> None:
        """A run that gives up sooner may have met an earlier run's files, and not the change."""

        def way(one: Run) -> tuple[str | None, int]:
            return one.failure, one.recording.progress

        sooner = run.recording.progress < first.recording.progress
        if way(run) == way(first) or not run.gave_up or (first.recording.progress and not sooner):
            return
        rechecks = _RECHECKS if sooner else _BLIND_RECHECKS
        for _ in range(rechecks):
            again = await self._run_once({}, {}, keep_last=True)
            if way(again) != way(run):
                return
        said = f" The last line was {line!r}." if (line := last_line(again.log)) else ""
        raise NotRepeatable(
            f"With nothing changed, {rechecks} later runs all ended with {run.failure}"
            f"{', and got less far than the first' if sooner else ''}.{said}"
        )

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
        if not any(causes) and not first_match(run.log, SIGNALLED):
            with run.log.open(errors="replace") as file:
                words = " ".join(re.sub("-{4,}", "", file.read(1000)).split())
            raise UserError(f"the program did not start ({run.ending}): {words[:300]!r}")


def _prepare(logs: Path) -> None:
    logs.mkdir(parents=True, exist_ok=True)
    if any(logs.iterdir()):
        raise UserError(f"{logs} is not empty; --logs needs a new or empty directory")
