"""What a run's output says about its failure."""

from pathlib import Path

from ucxdiag.diagnosis.logs import explain_text
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import Ending

#: Readings of a log that name no particular cause.
VAGUE = ("not-ucx", "unrecognised-failure", "no-fault")


def explain_run(log: Path, ending: Ending) -> list[Finding]:
    return explain_text(log.read_text(errors="replace"), name=log.name, status=ending.status)


def names_a_cause(finding: Finding) -> bool:
    return finding.id not in VAGUE and finding.severity == "critical"
