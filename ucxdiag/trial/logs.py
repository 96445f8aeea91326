"""What a run's output says about its failure."""

from pathlib import Path

from ucxdiag.diagnosis.logs import explain_file
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import VAGUE, Ending

_NAME = "output"


def explain_run(log: Path, ending: Ending) -> list[Finding]:
    """For a run that failed, whatever its exit status says."""
    return explain_file(log, name=_NAME, status=ending.status or 1, timed_out=ending.status is None)


def quotes_the_log(finding: Finding) -> bool:
    return any(line.startswith(f"{_NAME}:") for line in finding.evidence)


def names_a_cause(finding: Finding) -> bool:
    return finding.id not in VAGUE and finding.severity == "critical"
