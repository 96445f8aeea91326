"""The words for a report's next step, which findings/action.py decides."""

from ucxdiag.findings.culprits import describe_repair, list_left_by_draining
from ucxdiag.model.report import NextStep, Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.text import join_names


def describe_next_step(report: Report) -> str:
    """Return the report's next step in a sentence or two, or "" if it has none."""
    step = report.next_step
    if step is None:
        return ""
    match step.kind:
        case "drain-hosts":
            return " ".join([describe_repair(report, step.hosts), *list_draining_limits(report)])
        case "follow-finding":
            assert step.finding_index is not None
            return report.findings[step.finding_index].next_step
        case "preload-guard":
            return _describe_preloading(step, report)
        case "apply-fix":
            return _describe_applying(step, report)
        case "resume":
            return "Finish the run with `ucxdiag matrix --resume REPORT`."
        case "keep-report":
            return (
                "Nothing to change. Keep a report (`--json`) to `diff` with after the next upgrade."
            )
        case "run-doctor":
            return "`ucxdiag doctor` shows what loads here and what is missing."


def list_draining_limits(report: Report) -> list[str]:
    """Return a sentence about any critical findings that draining may not cure."""
    left = list_left_by_draining(report)
    return [f"Draining may leave {join_names(left)} on the other hosts."] if left else []


def _describe_preloading(step: NextStep, report: Report) -> str:
    fix = report.verified_guard
    assert fix
    jobs = "the affected jobs" if fix.scope == "affected-jobs" else "GPU jobs"
    variables = f", with {describe_variables(fix.variables)}" if fix.variables else ""
    if step.via == "guard-command":
        how = "Start each rank with `ucxdiag guard --`"
    else:
        how = "`ucxdiag recommend REPORT --guard` writes a module file"
    return f"Preload the guard in {jobs}{variables}. {how}."


def _describe_applying(step: NextStep, report: Report) -> str:
    assert report.recommendation
    is_opt_in = report.recommendation.scope == "affected-jobs"
    if step.via == "environment":
        where = f"the environment of {'the affected' if is_opt_in else 'all NIXL'} programs"
    else:
        where = "an opt-in module for the affected jobs" if is_opt_in else "the site's module"
    return f"Put the fix in {where}. `ucxdiag recommend REPORT` writes it."
