"""One run of the user's command: whether it failed, and why, from its output and from inside."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import Ending, SettingsTally
from ucxdiag.text import shortened
from ucxdiag.trial.output import explain_run, first_match, names_a_cause
from ucxdiag.watch.findings import diagnose, rank_stacks, stack_lines
from ucxdiag.watch.recording import Recording

SIGNALLED = re.compile(
    rb"Caught signal \d+ \(|\*\*\* Process received signal|exited on signal \d"
    rb"|\n(\S+ line \d+: +\d+ )?(Segmentation fault|Bus error|Aborted)(\r?\n| +\(core|  )"
)
#: A wrapper script often exits 0 whatever became of the job, but a shell or a launcher has spoken.
_DEATH = re.compile(
    SIGNALLED.pattern + rb"|BAD TERMINATION OF|srun: error: \S+ tasks? [\d,-]+: "
    rb"|exited with non-zero status|MPI_ABORT was invoked"
)
_MATCHED = "output matches --fail-on"
#: Shells and launchers add a fatal signal's number to this.
_SIGNAL_STATUSES = 128


class Run(NamedTuple):
    ending: Ending
    log: Path
    recording: Recording
    #: How it failed, in words; None for a pass.
    failure: str | None
    #: The first line of its output that matches --fail-on.
    matched: str | None = None

    @property
    def gave_up(self) -> bool:
        """Whether it failed by its own choice, with no crash or hang."""
        refused = 0 < (self.ending.status or 0) < _SIGNAL_STATUSES
        return refused and not (self.recording.of("signal") or first_match(self.log, SIGNALLED))

    def readings(self) -> list[Finding]:
        """What was seen inside wins over the output, unless only the output names a cause."""
        found = diagnose(self.recording, failed=True, cured=False).findings
        seen = [one for one in found if one.severity == "critical"]
        if any(one.confidence == "high" or one.id == "no-cuda-context" for one in seen):
            return seen
        if self.failure == _MATCHED:
            evidence = [shortened(self.matched or "", 300)]
            summary = "The program ended well, but its output matches --fail-on."
            step = "Check that each buffer is ready before it is sent, and left alone until done."
            return [
                finding("unrecognised-failure", summary=summary, evidence=evidence, next_step=step)
            ]
        excluded = _ruled_out(self.recording)
        read = [one for one in explain_run(self.log, self.ending) if one.id not in excluded]
        output_knows = read and names_a_cause(read[0]) and read[0].confidence != "low"
        if seen and not output_knows and (not read or seen[0].confidence != "low"):
            return seen
        read = read or [finding("unrecognised-failure", confidence="low")]
        read[0].evidence += stack_lines(rank_stacks(self.recording))
        return read

    def explains(self, tally: SettingsTally, readings: list[Finding]) -> None:
        """Make the readings of this run the tally's."""
        tally.findings = readings
        # With no line to quote, a reading has the evidence that an empty log would give.
        tally.silent = (
            readings[0].evidence == explain_run(Path(os.devnull), self.ending)[0].evidence
        )


def judged(ending: Ending, log: Path, recording: Recording, matched: str | None) -> Run:
    failure = recording.failure(ending)
    if not failure and first_match(log, _DEATH):
        failure = "exit status 0, but a process died"
    return Run(ending, log, recording, failure or (None if matched is None else _MATCHED), matched)


def _ruled_out(recording: Recording) -> set[str]:
    """What a log may suggest, but a whole watch would have seen."""
    return (
        {"memtype-misdetect", "ucx-no-cuda", "cuda-copy-missing"} if recording.is_whole else set()
    )
