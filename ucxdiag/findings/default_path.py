"""Findings about MPI's default path, which MPI chooses when nothing forces it to use UCX."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.findings.coverage import ran_only_without_ucx
from ucxdiag.findings.failures import list_evidence, name_programs
from ucxdiag.findings.severity import is_incurable, rate_failures
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report


def find_default_path_faults(report: Report) -> Iterator[Finding]:
    """Yield a finding if MPI's default path fails, or a note if it works but does not use UCX."""
    mpi = report.site_mpi
    if mpi is None or mpi.uses_ucx or not mpi.cells:
        return
    failing = [
        cell
        for cell in mpi.cells
        if cell.failed and not report.plan.find_known_failure_reason(cell)
    ]
    if failing:
        cause = failing[0].finding or "cell-failed"
        step = "Apply the fix." if mpi.cured_by_fix else None
        if all(is_incurable(cell, report) for cell in failing):
            step = "Such programs must call cudaSetDevice in each thread that communicates."
        yield finding(
            cause,
            severity=rate_failures(failing),
            summary=f"MPI's default path{mpi.where} breaks {name_programs(failing, failing)}. "
            f"That path is {mpi.path}. {CATALOGUE[cause].summary}",
            evidence=list_evidence(failing[0]),
            next_step=step,
        )
    elif mpi.uses_ucx is False and not ran_only_without_ucx(report):
        yield finding(
            "pml-ucx-not-selected",
            severity="info",
            summary=f"Left to itself, MPI{mpi.where} uses {mpi.path} and not UCX, so "
            "UCX's settings have no effect on such jobs.",
            next_step="Nothing, if that is intended.",
        )
