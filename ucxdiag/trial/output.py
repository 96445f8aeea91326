"""Reading what one run of an experiment wrote, and reporting on the run."""

import re
import sys
from pathlib import Path

from ucxdiag.explain import explain_file
from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import VAGUE, Ending, Tally
from ucxdiag.text import printable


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
