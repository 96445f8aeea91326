"""Findings about MPI as users get it, with nothing forcing it onto UCX."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.findings.coverage import only_off_ucx
from ucxdiag.findings.failures import evidence_of, programs_of
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report


def default_path_findings(report: Report) -> Iterator[Finding]:
    mpi = report.site_mpi
    if mpi is None or mpi.uses_ucx or not mpi.cells:
        return
    failing = [cell for cell in mpi.cells if cell.failed and not report.plan.excuse_for(cell)]
    if failing:
        cause = failing[0].finding or "cell-failed"
        yield finding(
            cause,
            severity="critical" if any(cell.core for cell in failing) else "warning",
            summary=f"MPI as users get it{mpi.where} breaks {programs_of(failing, failing)}. "
            f"Its path is {mpi.path}. {CATALOGUE[cause].summary}",
            evidence=evidence_of(failing[0]),
            next_step="Apply the fix." if mpi.cured_by_fix else None,
        )
    elif mpi.uses_ucx is False and not only_off_ucx(report):
        yield finding(
            "pml-ucx-not-selected",
            severity="info",
            summary=f"Left to itself, MPI{mpi.where} uses {mpi.path} and not UCX, so "
            "UCX's settings have no effect on such jobs.",
            next_step="Nothing, if that is intended.",
        )
