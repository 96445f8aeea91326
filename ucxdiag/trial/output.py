"""Reading the output that one run of an experiment left in its log."""

import re
from pathlib import Path

from ucxdiag.explain import Explanation, explain_output
from ucxdiag.model.trial import Ending


def read_last_line(log: Path) -> str:
    """Return the last line that is not blank, cut to a length fit for a message."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1][:300] if lines else ""


def search_log(log: Path, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
    """Return the first match in a log of any size. A match longer than a kilobyte may be missed.

    A newline is put before the log, so that a pattern can use one to find the start of any line.
    """
    window = b"\n"
    with log.open("rb") as file:
        while chunk := file.read(1 << 20):
            window = window[-1024:] + chunk
            if match := pattern.search(window):
                return match
    return None


def explain_failed_run(log: Path, ending: Ending) -> Explanation:
    """Return what `explain` makes of a run that is known to have failed, even with status 0."""
    return explain_output(log, status=ending.status or 1, timed_out=ending.timed_out)
