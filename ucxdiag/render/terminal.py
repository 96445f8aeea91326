"""A report as text for a terminal or a batch log."""

from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe


def report_text(report: Report, *, colour: bool = False) -> str:
    lines = [f"{report.status.upper()}: {report.summary}"]
    lines += [f"{cell.verdict:14}{cell.id}" for cell in report.cells]
    lines += [f"{finding.id}: {finding.summary}" for finding in report.findings]
    if report.recommendation and report.recommendation.verified:
        lines.append(f"Fix: {describe(report.recommendation.change)}")
    return "\n".join(lines) + "\n"
