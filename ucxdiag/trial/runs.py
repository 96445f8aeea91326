"""One run of the user's command: whether it failed, and why, from its output and its recording."""

import re
from pathlib import Path
from typing import NamedTuple

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import Ending, RunFailure, names_a_cause
from ucxdiag.text import shorten
from ucxdiag.trial.output import explain_failed_run, search_log
from ucxdiag.watch.checks import diagnose
from ucxdiag.watch.checks.memory_type import MISDETECT
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.timeouts import describe_rank_stacks, find_rank_stacks

#: What UCX, Open MPI and shells print when a process dies of a signal.
SIGNAL_MESSAGE = re.compile(
    rb"Caught signal \d+ \(|\*\*\* Process received signal|exited on signal \d"
    rb"|\n(\S+ line \d+: +\d+ )?(Segmentation fault|Bus error|Aborted)(\r?\n| +\(core|  )"
)
#: A wrapper script often exits with 0 whatever became of the job, but these still show a death.
_DEATH_MESSAGE = re.compile(
    SIGNAL_MESSAGE.pattern + rb"|BAD TERMINATION OF|srun: error: \S+ tasks? [\d,-]+: "
    rb"|exited with non-zero status|MPI_ABORT was invoked"
)
#: Shells and launchers add a fatal signal's number to this.
_FIRST_SIGNAL_STATUS = 128
#: Causes that a log may suggest, and that a complete recording would have shown.
_ALWAYS_RECORDED = (MISDETECT, "ucx-no-cuda", "cuda-copy-missing")


class Causes(NamedTuple):
    """Why a run failed."""

    #: At least one, the likeliest first.
    findings: list[Finding]
    #: Whether the first rests only on how the command ended, with no line or stack to quote.
    silent: bool = False


class Run(NamedTuple):
    """One finished run of the user's command."""

    ending: Ending
    log: Path
    recording: Recording
    #: None if the run passed.
    failure: RunFailure | None
    #: The first line of its output that matches --fail-on.
    matched_line: str | None = None
    #: Whether the program chose to exit with an error, as opposed to crashing or hanging.
    exited_with_error: bool = False

    def find_causes(self) -> Causes:
        """Return why the run failed. The recording wins, unless only the output names a cause."""
        diagnosis = diagnose(self.recording, failed=True, corrected=False)
        recorded = [found for found in diagnosis.findings if found.severity == "critical"]
        if any(found.confidence == "high" or found.id == "no-cuda-context" for found in recorded):
            return Causes(recorded)
        if self.failure and self.failure.kind == "output-matched":
            return Causes([self._report_matched_line()])

        explanation = explain_failed_run(self.log, self.ending)
        ruled_out = _ALWAYS_RECORDED if self.recording.is_complete else ()
        logged = [found for found in explanation.findings if found.id not in ruled_out]
        if recorded and not (logged and _output_wins(logged[0], recorded[0])):
            return Causes(recorded)
        stacks = describe_rank_stacks(find_rank_stacks(self.recording))
        if not logged:
            return Causes([finding("unrecognised-failure", evidence=stacks, confidence="low")])
        logged[0].evidence += stacks
        return Causes(logged, silent=not stacks and logged[0].id not in explanation.quoting_output)

    def _report_matched_line(self) -> Finding:
        return finding(
            "unrecognised-failure",
            summary="The program ended well, but its output matches --fail-on.",
            evidence=[shorten(self.matched_line or "", 300)],
            next_step="Check that each buffer is ready before it is sent, and left alone until "
            "done.",
        )


def _output_wins(logged: Finding, recorded: Finding) -> bool:
    return recorded.confidence == "low" or (names_a_cause(logged) and logged.confidence != "low")


def assess_run(ending: Ending, log: Path, recording: Recording, matched_line: str | None) -> Run:
    """Return a finished run, having decided whether and how it failed."""
    failure = recording.find_failure(ending)
    if not failure and search_log(log, _DEATH_MESSAGE):
        failure = RunFailure("process-died")
    if not failure and matched_line is not None:
        failure = RunFailure("output-matched")
    # This is decided now, since the next run deletes the log.
    exited_with_error = 0 < (ending.status or 0) < _FIRST_SIGNAL_STATUS and not (
        recording.find("signal") or search_log(log, SIGNAL_MESSAGE)
    )
    return Run(ending, log, recording, failure, matched_line, exited_with_error)
