"""The one next step of a report. It is decided here and saved, and renderers only word it."""

from collections.abc import Iterator

from msgspec.structs import replace

from ucxdiag.findings.coverage import has_tested_anything
from ucxdiag.findings.culprits import list_hosts_to_drain
from ucxdiag.findings.fixes import compare_guard_with_fix, helps_open_finding
from ucxdiag.model.report import NextStep, Report


def decide_next_step(report: Report) -> NextStep:
    """Return the most urgent step that the report calls for."""
    return next(_list_steps(report))


def ensure_next_step(report: Report) -> Report:
    """Return a saved report with a next step that can be shown.

    The saved step stays if the rest of the report still calls for it. The step is decided here
    if the file has none, or was edited so that the step no longer applies.
    """
    if report.next_step and report.next_step in _list_steps(report):
        return report
    return replace(report, next_step=decide_next_step(report))


def _list_steps(report: Report) -> Iterator[NextStep]:
    """Yield every step that the report calls for, the most urgent first."""
    if report.baseline and report.effective_status == "ok":
        yield NextStep(kind="compare-with-baseline")
    if hosts := list_hosts_to_drain(report):
        yield NextStep(kind="drain-hosts", hosts=hosts)
    if (index := _find_uncured_critical_finding(report)) is not None:
        yield NextStep(kind="follow-finding", finding_index=index)
    if (
        report.baseline
        and report.complete
        and has_tested_anything(report)
        and not helps_open_finding(report)
    ):
        yield NextStep(kind="compare-with-baseline")
    if report.guard and (comparison := compare_guard_with_fix(report)) and comparison.favours_guard:
        # A module file can hold only one path.
        has_one_path = len(report.guard.paths) <= 1
        yield NextStep(kind="preload-guard", via="module" if has_one_path else "guard-command")
    if report.verified_variables:
        # No module loads the UCX inside NIXL's wheel.
        is_in_wheel = report.stack.ucx.origin == "nixl"
        yield NextStep(kind="apply-fix", via="environment" if is_in_wheel else "module")
    if not report.complete and any(cell.tested for cell in report.cells):
        yield NextStep(kind="resume")
    if report.effective_status == "ok":
        yield NextStep(kind="keep-report")
    for index, finding in enumerate(report.findings):
        if finding in report.open_findings and finding.next_step:
            yield NextStep(kind="follow-finding", finding_index=index)
    yield NextStep(kind="run-doctor")


def _find_uncured_critical_finding(report: Report) -> int | None:
    """Return the position of the first critical finding, if the fix cures none of its cells.

    Such a finding is more urgent than the fix, which helps only with lesser failures.
    """
    fix = report.verified_guard or report.recommendation
    if fix is None or (report.site_mpi and report.site_mpi.cured_by_fix):
        return None
    for index, finding in enumerate(report.findings):
        if finding.severity == "critical" and finding.next_step and finding in report.open_findings:
            return index if set(finding.cells).isdisjoint(fix.fixes) else None
    return None
