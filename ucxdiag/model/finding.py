"""A finding, which is a named cause with its evidence, and the status that findings add up to."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

Severity: TypeAlias = Literal["info", "warning", "critical"]
Status: TypeAlias = Literal["ok", "warning", "critical", "unknown"]

WORST_FIRST: tuple[Status, ...] = ("critical", "unknown", "warning", "ok")
#: These are the exit statuses of monitoring plugins, such as those of Nagios.
EXIT_CODES: dict[Status, int] = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}
#: The ids of the findings that name no particular cause.
NAMING_NO_CAUSE = ("no-fault", "not-ucx", "unrecognised-failure")
_SEVERITY_ORDER: dict[Severity, int] = {"critical": 0, "warning": 1, "info": 2}


class Finding(Struct, kw_only=True):
    """A named cause, with its evidence and what to do about it."""

    id: str
    severity: Severity
    #: Its first sentence has to make sense alone, because short outputs show no more.
    summary: str
    evidence: list[str] = []
    next_step: str = ""
    #: Who is at fault: UCX, MPI, CUDA, the application, the site's configuration or the system.
    layer: str = ""
    #: The ids of the cells that show it.
    cells: list[str] = []
    #: How sure a finding from a log is: "high", "medium" or "low".
    confidence: str | None = None


def sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings sorted by severity. Those of equal severity keep their order."""
    return sorted(findings, key=lambda finding: _SEVERITY_ORDER[finding.severity])


def derive_status(findings: Iterable[Finding]) -> Status:
    """Return the status that the most severe of the findings calls for."""
    severities = {finding.severity for finding in findings}
    if "critical" in severities:
        return "critical"
    return "warning" if "warning" in severities else "ok"
