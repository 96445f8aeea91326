"""Running the user's command again and again, watched, with the same input and other settings."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ucxdiag.errors import UserError
from ucxdiag.model.settings import Variables, describe_variables
from ucxdiag.model.trial import Ending, names_a_cause
from ucxdiag.process import delivery
from ucxdiag.process.children import split_into_lines
from ucxdiag.process.runner import Runner
from ucxdiag.trial.output import explain_failed_run, read_last_line, search_log
from ucxdiag.trial.replay import Inputs
from ucxdiag.trial.reporting import show_progress
from ucxdiag.trial.runs import SIGNAL_MESSAGE, Run, assess_run
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.watcher import CHECK_RACES, CORRECT_UCX, TIME_DETECTION, Watcher

#: What launchers and Python print when they cannot start the program at all.
_CANNOT_START = re.compile(
    rb"unable to (find|launch) the specified (executable|application)|execvp error on file"
    rb"|execve\(\): |python[\d.]*: can't open file '|not enough slots available"
    rb"|attempt to run as root|An unrecognized option was included"
    rb"|(mpiexec|mpirun|srun)[^\n]{0,99}(unknown option|unrecognized (option|argument))"
)
#: A shell's exit statuses for a program that it cannot start.
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
#: A host lacks rank.sh. Open MPI cuts that path at its first space.
_NO_RANK_SCRIPT = re.compile(
    re.escape(os.fsencode(delivery.RANK_SCRIPT).split()[0]) + rb": No such file"
)
#: The loader refuses libwatch, as in a container whose libc is older than ucxdiag's.
_LIBWATCH_CANNOT_LOAD = re.compile(rb"not found \(required by \S+/libwatch\.abi3\.so")
#: How many unchanged runs must fail in a new way before the command is called not repeatable.
#: More are needed where the first run could not be seen to get further.
_RECHECKS, _RECHECKS_IF_UNWATCHED = 2, 5


class NotRepeatable(Exception):
    """The unchanged command fails in a way that it did not at first. The message says how."""


class Program:
    """The user's command. `logs` is where to keep each run's output, if anywhere."""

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
            _make_empty_folder(logs)
        self._inputs = Inputs(runner.scratch)
        self._watcher: Watcher | None = Watcher(runner.make_shared_folder(), runner.scratch)
        self._run_number = 0
        self._first_run: Run | None = None

    async def run(self, variables: Variables, probes: Variables | None = None) -> Run:
        """Run the command with these variables. `probes` are more, which only help to observe it.

        Raises UserError if the program does not start, and NotRepeatable if it cannot run twice.
        """
        run = await self._run_once(variables, probes or {})
        if run.failure and self._watcher and search_log(run.log, _LIBWATCH_CANNOT_LOAD):
            show_progress("The program cannot load the library that watches it; going on without.")
            self._watcher = None
            run = await self._run_once(variables, probes or {})
        if self._first_run is None:
            _check_started(run)
            self._first_run = run
        else:
            _check_settings_arrived(run)
            await self._check_repeatable(self._first_run, run)
        return run

    async def _run_once(
        self, variables: Variables, probes: Variables, *, keep_earlier_logs: bool = False
    ) -> Run:
        self._run_number += 1
        log = (self._logs or self._runner.scratch) / f"run-{self._run_number}.log"
        if not (self._logs or keep_earlier_logs):
            for earlier_log in self._runner.scratch.glob("run-*.log"):
                earlier_log.unlink()
        ending, matched_line = await self._execute(self._prepare_launch(probes | variables), log)
        recording = await self._watcher.collect() if self._watcher else Recording([])
        run = assess_run(ending, log, recording, matched_line)
        if variables:
            name = describe_variables(variables)
        elif CHECK_RACES.keys() <= probes.keys():
            name = "with ucxdiag looking for races"
        else:
            name = "with ucxdiag correcting UCX" if probes == CORRECT_UCX else "as it is"
        outcome = run.failure or "pass"
        show_progress(f"run {self._run_number}: {name}: {outcome} ({ending.seconds:.1f} s)")
        return run

    def _prepare_launch(self, variables: Variables) -> delivery.Launch:
        if self._watcher:
            variables = self._watcher.prepare(TIME_DETECTION | variables, self._runner.timeout)
        # The first run is the command as typed, so that its failure is not of our making.
        if self._first_run is None:
            return delivery.to_launcher_only(self.command, os.environ, variables)
        return delivery.to_every_rank(self.command, os.environ, variables, self._runner.markers)

    async def _execute(self, launch: delivery.Launch, log: Path) -> tuple[Ending, str | None]:
        """Return how the command ended, and the first line of its output that matches --fail-on."""
        matched_line: str | None = None

        def match_line(line: bytes) -> None:
            nonlocal matched_line
            text = line.decode(errors="replace").removesuffix("\r")
            if self._fail_on and matched_line is None and self._fail_on.search(text):
                matched_line = text

        # Lines are matched as they come, since the log keeps only the start and the end.
        on_output = split_into_lines(match_line) if self._fail_on else None
        async with self._inputs.open_from_start() as stdin:
            ending = await self._runner.run(
                launch.command, launch.environment, log, stdin, on_output
            )
        if on_output:
            on_output(b"\n")  # The last line may have no newline.
        return ending, matched_line

    async def _check_repeatable(self, first: Run, run: Run) -> None:
        """Rerun the unchanged command if a run may have failed over an earlier run's files.

        The sign of that is a run which exits with an error before it gets as far as the first.
        """
        got_less_far = run.recording.progress < first.recording.progress
        got_as_far = bool(first.recording.progress) and not got_less_far
        if got_as_far or _ended_alike(run, first) or not run.exited_with_error:
            return
        rechecks = _RECHECKS if got_less_far else _RECHECKS_IF_UNWATCHED
        for _ in range(rechecks):
            recheck = await self._run_once({}, {}, keep_earlier_logs=True)
            if not _ended_alike(recheck, run):
                return
        message = f"With nothing changed, {rechecks} later runs all ended with {run.failure}"
        message += ", and got less far than the first." if got_less_far else "."
        if last_line := read_last_line(recheck.log):
            message += f" The last line was {last_line!r}."
        raise NotRepeatable(message)


def _ended_alike(run: Run, other: Run) -> bool:
    return run.failure == other.failure and run.recording.progress == other.recording.progress


def _check_started(run: Run) -> None:
    if not run.failure:
        return
    if not (
        run.ending.status in (_NOT_EXECUTABLE, _NOT_FOUND) or search_log(run.log, _CANNOT_START)
    ):
        return
    # The loader exits with 127 too where it meets the wrong UCX, and that is worth an experiment.
    has_cause = any(map(names_a_cause, explain_failed_run(run.log, run.ending).findings))
    if not has_cause and not search_log(run.log, SIGNAL_MESSAGE):
        with run.log.open(errors="replace") as file:
            # Open MPI frames its messages with rows of dashes.
            message = " ".join(re.sub("-{4,}", "", file.read(1000)).split())
        raise UserError(f"the program did not start ({run.ending}): {message[:300]!r}")


def _check_settings_arrived(run: Run) -> None:
    if run.failure and search_log(run.log, _NO_RANK_SCRIPT):
        raise UserError(
            f"a host cannot read {delivery.RANK_SCRIPT}, so the settings cannot reach it; "
            "give `try` the mpiexec line itself instead of a script"
        )


def _make_empty_folder(logs: Path) -> None:
    logs.mkdir(parents=True, exist_ok=True)
    if any(logs.iterdir()):
        raise UserError(f"{logs} is not empty; --logs needs a new or empty directory")
