"""The verdict of a report in every format, and the caveats that go with it."""

from ucxdiag.findings.status import Decision, decide_go
from ucxdiag.model.report import Report

_DECISIONS = {
    Decision.GO: "go",
    Decision.GO_WITH_WARNINGS: "go, with warnings",
    Decision.NOT_FULLY_TESTED: "not fully tested",
    Decision.WORSE_THAN_BASELINE: "no-go, worse than the baseline",
    Decision.NO_GO: "no-go",
    Decision.NO_RESULT: "no-go, for lack of a result",
}


def format_headline(report: Report) -> str:
    """Return the status and the decision, such as `CRITICAL: no-go (emulated GPU)`."""
    decision = _DECISIONS[decide_go(report)]
    return f"{report.effective_status.upper()}: {decision}{format_caveats(report)}"


def format_caveats(*reports: Report) -> str:
    """Return the caveats of any of the reports in a word or two, for the end of a verdict."""
    words = []
    if any(report.emulated for report in reports):
        words.append("emulated GPU")
    if not all(report.complete for report in reports):
        words.append("incomplete")
    return f" ({', '.join(words)})" if words else ""


def list_caveats(report: Report) -> list[str]:
    """Return a sentence for each thing that limits a report's worth. No output leaves these out."""
    sentences = []
    if report.emulated:
        sentences.append("This run used an emulated CUDA driver, not a real GPU.")
    if not report.complete:
        sentences.append("This run is incomplete: it stopped before all of its tests had run.")
    return sentences
