"""From all that a run observed to its findings, its status and its answer.

This is the only place where a run comes to be called a go: it finished, tested GPU transfers as
the site is set, and has no finding worse than a note, be it a failure or a gap in what it tested.
"""

from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.findings.coverage import deciding_cells, gap_findings, gives_answer, only_off_ucx
from ucxdiag.findings.default_path import default_path_findings
from ucxdiag.findings.failures import failure_findings
from ucxdiag.findings.hosts import host_results
from ucxdiag.findings.site import Circumstances, absence_findings, site_findings
from ucxdiag.findings.speed import speed_findings
from ucxdiag.findings.srun import srun_findings
from ucxdiag.findings.summary import summary_of
from ucxdiag.model.finding import most_severe_first, status_of
from ucxdiag.model.report import Report
from ucxdiag.text import first_sentence


def conclude(report: Report, circumstances: Circumstances) -> None:
    """Fill in the findings, the hosts' results, the status and the summary."""
    report.known_failures = _known_failures(report)
    if circumstances.sweep:
        report.host_results = host_results(report, circumstances.lost, circumstances.unfit)
    observed = most_severe_first(
        [
            *failure_findings(report),
            *default_path_findings(report),
            *srun_findings(report),
            *speed_findings(report),
        ]
    )
    findings = [*observed, *site_findings(report, circumstances)]
    absences = list(absence_findings(report, circumstances))
    if not (gives_answer(report.cells) or only_off_ucx(report)):
        report.status, report.summary = "unknown", _why_untested(report, circumstances)
        reason = finding("not-tested", summary=report.summary)
        report.findings = [*most_severe_first(findings), *absences, reason]
        return
    findings += gap_findings(report)
    # Where the whole run was cut short, the hosts that went first are not to blame.
    report.findings = most_severe_first(findings if circumstances.ending else findings + absences)
    report.status = status_of(report.findings)
    report.summary = _summary_off_ucx(report) if only_off_ucx(report) else summary_of(report)
    if not report.complete and report.status != "critical":
        report.status = "unknown"
        report.summary = circumstances.ending or "The run has not finished."


def _summary_off_ucx(report: Report) -> str:
    gravest = report.findings[0]
    gap = next(one for one in report.findings if one.id == "mpi-without-ucx")
    return gap.summary if gravest is gap else f"{first_sentence(gravest.summary)}. {gap.summary}"


def _known_failures(report: Report) -> dict[str, str]:
    """An id is excused only if its failure is excused on every pair."""
    cells = [*report.cells, *(cell for pair in report.pairs for cell in pair.cells)]
    excuses = [(cell.id, report.plan.excuse_for(cell)) for cell in cells if cell.failures]
    unexcused = {key for key, excuse in excuses if excuse is None}
    return {key: excuse for key, excuse in excuses if excuse is not None and key not in unexcused}


def _why_untested(report: Report, circumstances: Circumstances) -> str:
    if circumstances.unfit:
        host, reason = next(iter(circumstances.unfit.items()))
        return reason if len({one.name for one in report.stack.hosts}) == 1 else f"{host}: {reason}"
    if circumstances.ending:
        return circumstances.ending
    own = deciding_cells(report.cells)
    if failed := next((cell for cell in own if cell.failed), None):
        cause = CATALOGUE[failed.finding or "cell-failed"]
        return f"{cause.title}. Before any transfer over {failed.transport}, {failed.reason}."
    if skipped := next((cell for cell in own if cell.on_gpu), None):
        return f"No GPU cell ran over {skipped.transport}: {skipped.reason.rstrip('.')}."
    return "The plan has no cell with a GPU buffer; add an allocator such as driver."
