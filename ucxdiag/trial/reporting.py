"""The messages that `try` and `imports` share."""

import sys

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Confirmation
from ucxdiag.text import printable


def show_progress(line: str) -> None:
    """Print a line about the experiment's progress on standard error."""
    print(printable(line), file=sys.stderr, flush=True)


def report_inconclusive(
    observed: str, confirmation: Confirmation, candidate_name: str, baseline_name: str
) -> Finding:
    """Return the finding for a candidate that never failed, beside a baseline that seldom did."""
    return finding(
        "inconclusive",
        summary=f"{observed}, but that may have been luck.",
        evidence=[confirmation.evidence(candidate_name, baseline_name)],
        next_step=f"`--repeat {confirmation.repeat_needed}` would probably settle it.",
    )
