"""Reading a job's output and naming the cause of its failure."""

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.model.finding import Finding


def explain_text(text: str, *, name: str = "output", status: int | None = None) -> list[Finding]:
    """Findings for captured output, most likely first.

    `status` is how the program ended, as `subprocess` has it: negative for a signal.
    """
    return [finding("unrecognised-failure", confidence="low")]  # TEMPORARY
