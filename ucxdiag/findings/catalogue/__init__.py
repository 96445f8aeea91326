"""Every kind of finding that any command can report. A new kind is one `Entry` in one module."""

from collections.abc import Iterable

from ucxdiag.findings.catalogue import detection, gpu, matrix, program, setup, site, trial, verdicts
from ucxdiag.findings.catalogue.entry import Entry
from ucxdiag.model.finding import Finding, Severity

__all__ = ["CATALOGUE", "MODULES", "Entry", "finding"]

MODULES = (detection, gpu, program, setup, verdicts, site, matrix, trial)
CATALOGUE: dict[str, Entry] = {entry.id: entry for module in MODULES for entry in module.ENTRIES}


def finding(
    id: str,
    *,
    summary: str | None = None,
    evidence: Iterable[str] = (),
    severity: Severity | None = None,
    next_step: str | None = None,
    layer: str | None = None,
    cells: Iterable[str] = (),
    confidence: str | None = None,
) -> Finding:
    """A finding of a known kind. The catalogue supplies whatever is not given."""
    entry = CATALOGUE[id]
    return Finding(
        id=id,
        severity=severity or entry.severity,
        summary=entry.summary if summary is None else summary,
        evidence=list(evidence),
        next_step=entry.next_step if next_step is None else next_step,
        layer=entry.layer if layer is None else layer,
        cells=list(cells),
        confidence=confidence,
    )
