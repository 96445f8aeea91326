"""From all that a run observed to its findings, its status and its next step.

This is the only place where a run is called a go. It is one if it finished, tested GPU transfers
with the site's settings, and has no finding worse than a note, be it a failure or a gap in what
it tested. With a baseline, it is a go if it tested all that the baseline did and nothing is worse.
"""

from enum import Enum, auto

from ucxdiag.findings.action import decide_next_step
from ucxdiag.findings.adapters import find_adapter_faults, mark_hosts_with_faulty_adapters
from ucxdiag.findings.advice import tailor_findings
from ucxdiag.findings.baseline import BaselineFile, apply_baseline
from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.findings.coverage import (
    find_gaps,
    has_gaps,
    has_named_skips,
    has_tested_anything,
    list_deciding_cells,
)
from ucxdiag.findings.default_path import find_default_path_faults
from ucxdiag.findings.every_gpu import find_gpu_faults, is_due_to_faulty_gpu
from ucxdiag.findings.failures import find_failures, list_site_failures
from ucxdiag.findings.hosts import judge_hosts
from ucxdiag.findings.severity import judge_failures
from ucxdiag.findings.site import Circumstances, find_missing_hosts, find_site_faults
from ucxdiag.findings.speed import find_slow_transfers
from ucxdiag.findings.srun import find_srun_faults
from ucxdiag.findings.summary import describe_failed_start, write_summary
from ucxdiag.model.cell import BARE_COLUMN
from ucxdiag.model.finding import derive_status, sort_by_severity
from ucxdiag.model.report import Report


class Decision(Enum):
    """Whether the stack that a report is about may be used."""

    GO = auto()
    GO_WITH_WARNINGS = auto()
    NOT_FULLY_TESTED = auto()
    WORSE_THAN_BASELINE = auto()
    NO_GO = auto()
    NO_RESULT = auto()


def decide_go(report: Report) -> Decision:
    """Return whether the stack may be used. An unfinished run can only show that it may not."""
    if report.status == "critical":
        return Decision.NO_GO
    if report.status == "unknown" or not report.complete:
        return Decision.NO_RESULT
    if report.status == "ok":
        return Decision.GO
    if report.baseline:
        return Decision.WORSE_THAN_BASELINE
    return Decision.NOT_FULLY_TESTED if has_gaps(report) else Decision.GO_WITH_WARNINGS


def conclude(
    report: Report, circumstances: Circumstances, baseline: BaselineFile | None = None
) -> None:
    """Fill in the report's hosts' results, findings, status, summary and next step."""
    report.known_failures = _find_known_failures(report)
    judge_failures(report)
    _judge_sweep(report, circumstances)
    _judge_stack(report, circumstances)
    report.findings = tailor_findings(
        report.findings, report.stack.mpi.names, report.values_in_force
    )
    if baseline:
        apply_baseline(report, baseline)
        _judge_sweep(report, circumstances)  # No host is at fault for an accepted failure.
    report.next_step = decide_next_step(report)


def _judge_sweep(report: Report, circumstances: Circumstances) -> None:
    if circumstances.sweep:
        report.host_results = judge_hosts(report, circumstances.lost, circumstances.unusable)
        mark_hosts_with_faulty_adapters(report)


def _judge_stack(report: Report, circumstances: Circumstances) -> None:
    """Fill in the findings, and the status and summary that they call for."""
    findings = [
        *find_gpu_faults(report),
        *(found for found in find_failures(report) if not is_due_to_faulty_gpu(found, report)),
        *find_default_path_faults(report),
        *find_srun_faults(report),
        *find_adapter_faults(report),
        *find_slow_transfers(report),
        *find_site_faults(report, circumstances),
    ]
    missing_hosts = list(find_missing_hosts(report, circumstances))
    if has_tested_anything(report):
        findings += find_gaps(report)
        # If the whole run was cut short, the hosts that went first are not to blame.
        if not circumstances.ending:
            findings += missing_hosts
        report.findings = sort_by_severity(findings)
        report.status = derive_status(report.findings)
        if report.complete or report.status == "critical":
            if report.status != "critical" and has_named_skips(report):
                report.status = "unknown"
            report.summary = write_summary(report)
        else:
            report.status = "unknown"
            report.summary = circumstances.ending or "The run has not finished."
    elif gpu_fault := next((found for found in findings if found.id == "gpu-failed"), None):
        report.status, report.summary = "critical", gpu_fault.summary
        report.findings = sort_by_severity([*findings, *missing_hosts])
    elif _settings_prevent_start(report):
        report.status, report.summary = "critical", describe_failed_start(report)
        report.findings = sort_by_severity([*findings, *missing_hosts])
    else:
        report.status, report.summary = "unknown", _explain_untested(report, circumstances)
        not_tested = finding("not-tested", summary=report.summary)
        report.findings = [*sort_by_severity(findings), *missing_hosts, not_tested]


def _settings_prevent_start(report: Report) -> bool:
    """Whether a cell that cannot start with the site's settings was seen to pass without them."""
    failing = {cell.case for cell in list_site_failures(report) if cell.ended_at_start_up}
    return any(
        cell.case in failing and cell.verdict == "pass"
        for cell in report.cells
        if cell.column == BARE_COLUMN
        or (cell.settings and cell.settings == report.verified_variables)
    )


def _find_known_failures(report: Report) -> dict[str, str]:
    """Return the plan's reason for each cell id whose failure it accepts on every pair."""
    pairs = [*report.pairs, *report.gpu_pairs]
    cells = [*report.cells, *(cell for pair in pairs for cell in pair.cells)]
    excuses = [
        (cell.id, report.plan.find_known_failure_reason(cell)) for cell in cells if cell.failures
    ]
    unexcused = {cell_id for cell_id, excuse in excuses if excuse is None}
    return {
        cell_id: excuse
        for cell_id, excuse in excuses
        if excuse is not None and cell_id not in unexcused
    }


def _explain_untested(report: Report, circumstances: Circumstances) -> str:
    if circumstances.unusable:
        name, reason = next(iter(circumstances.unusable.items()))
        is_one_host = len({host.name for host in report.stack.hosts}) == 1
        return reason if is_one_host else f"{name}: {reason}"
    if circumstances.ending:
        return circumstances.ending
    cells = list_deciding_cells(report.cells)
    if failed := next((cell for cell in cells if cell.failed), None):
        cause = CATALOGUE[failed.finding or "cell-failed"]
        return f"{cause.title}. Before any transfer over {failed.transport}, {failed.reason}."
    if skipped := next((cell for cell in cells if cell.on_gpu), None):
        return f"No GPU test ran over {skipped.transport}: {skipped.reason.rstrip('.')}."
    return "The plan has no test with a GPU buffer; add an allocator such as driver."
