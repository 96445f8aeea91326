"""`--baseline`: accepting what an earlier report had, so that only what is worse counts."""

from typing import NamedTuple

from ucxdiag.errors import UserError
from ucxdiag.findings.coverage import (
    group_by_locality,
    has_tested_anything,
    has_tested_gpu_transfer,
)
from ucxdiag.findings.gpu_changes import describe_lost_gpus
from ucxdiag.findings.regressions import find_regressions, index_site_cells, name_cases
from ucxdiag.model.report import Baseline, Report
from ucxdiag.text import format_hostlist, printable

_ACCEPTED = "The baseline has this failure too."


class BaselineFile(NamedTuple):
    """An earlier report, and the name under which the user gave it."""

    path: str
    report: Report


def check_baseline(baseline: BaselineFile) -> None:
    """Raise UserError if the report has no result, since anything would be as good as that."""
    report = baseline.report
    if report.complete and report.own_status != "unknown" and has_tested_anything(report):
        return
    fault = "has no result for GPU transfers" if report.complete else "did not finish"
    raise UserError(
        printable(
            f"{baseline.path} cannot be a baseline, because its run {fault}: {report.summary}"
        )
    )


def apply_baseline(report: Report, baseline: BaselineFile) -> None:
    """Change a concluded report's status to say whether anything is worse than in the baseline."""
    old, own_status = baseline.report, report.status
    status, summary, worse_cells, new_findings = find_regressions(old, report)
    if status != "critical":
        if own_status == "unknown" or not report.complete:
            status, summary = "unknown", "This run has no result to compare with the baseline."
        elif missing := _describe_untested(old, report):
            status, summary = "unknown", f"The baseline tested {missing}, and this run did not."
    accepted = {cell.id for cell in old.cells_with_gpu_pairs if cell.site and cell.failures}
    accepted -= {cell.id for cell in worse_cells}
    for cell in report.cells_with_gpu_pairs:
        if cell.failed and cell.id in accepted:
            report.known_failures.setdefault(cell.id, _ACCEPTED)
    report.baseline = Baseline(
        path=baseline.path,
        started=old.started,
        status=own_status,
        summary=summary,
        accepted_findings=[
            index
            for index, finding in enumerate(report.findings)
            if finding.severity != "info" and finding not in new_findings
        ],
    )
    report.status = status
    report.summary = f"Compared with the baseline: {summary} {report.summary}"


def _describe_untested(old: Report, new: Report) -> str:
    """Return what the old run tested and the new one did not, as a phrase. It may be empty."""
    places = ("", " on MPI's default path", " under srun")
    for before, after, place in zip(
        index_site_cells(old), index_site_cells(new), places, strict=True
    ):
        missing = [
            cell
            for cell in before.values()
            if cell.id not in after or (cell.tested and not after[cell.id].tested)
        ]
        if missing:
            return f"{name_cases(missing)}{place}"
    if gpus := describe_lost_gpus(old, new):
        return gpus
    now = group_by_locality(new)
    for locality, cells in group_by_locality(old).items():
        if has_tested_gpu_transfer(cells) and not has_tested_gpu_transfer(now.get(locality, [])):
            return f"transfers {locality}"
    tested = {host.name for host in old.host_results if host.state == "tested"}
    return format_hostlist(
        host.name for host in new.host_results if host.state != "tested" and host.name in tested
    )
