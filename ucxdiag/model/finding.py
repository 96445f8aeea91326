"""A finding: a named cause with its evidence. And the status that findings add up to."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

Severity: TypeAlias = Literal["info", "warning", "critical"]
Status: TypeAlias = Literal["ok", "warning", "critical", "unknown"]

WORST_FIRST: tuple[Status, ...] = ("critical", "unknown", "warning", "ok")
#: As monitoring plugins have them.
EXIT_CODES: dict[Status, int] = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}
_RANKING: dict[Severity, int] = {"critical": 0, "warning": 1, "info": 2}


class Finding(Struct, kw_only=True):
    id: str
    severity: Severity
    summary: str
    evidence: list[str] = []
    next_step: str = ""
    #: Who is at fault: UCX, MPI, CUDA, the application, the site's configuration or the system.
    layer: str = ""
    #: Ids of the cells that show it.
    cells: list[str] = []
    #: For a reading of a log: "high", "medium" or "low".
    confidence: str | None = None


def most_severe_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _RANKING[finding.severity])


def status_of(findings: Iterable[Finding]) -> Status:
    severities = {finding.severity for finding in findings}
    if "critical" in severities:
        return "critical"
    return "warning" if "warning" in severities else "ok"
