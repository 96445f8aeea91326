"""What stands under a report's verdict: the result, cause, fix, cost and next step."""

from ucxdiag.axes import OPERATIONS
from ucxdiag.findings.coverage import has_gaps, has_tested_anything
from ucxdiag.findings.culprits import list_unsafe_hosts, on_hosts
from ucxdiag.findings.failures import counts_against_site
from ucxdiag.findings.fixes import (
    VerifiedFix,
    get_guard_fix,
    get_settings_fix,
    is_guard_worth_trying,
    is_helped_by_fix,
    list_remaining_failures,
)
from ucxdiag.findings.regressions import name_cases
from ucxdiag.findings.severity import rate_failures
from ucxdiag.findings.speed import is_slow_site
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.render.advice import sort_advice
from ucxdiag.render.document import Code, Row, make_rows
from ucxdiag.render.fix_notes import (
    describe_audience,
    describe_confirmation,
    describe_cost,
    describe_gain,
    describe_guard_merit,
    list_ucx_conf_edits,
)
from ucxdiag.render.next_step import Commands
from ucxdiag.render.snippet_formats import format_sh_commands
from ucxdiag.text import first_sentence, format_count, join_names, shorten

_MAX_CAUSES = 3


def build_conclusion(report: Report, commands: Commands) -> list[Row]:
    """Return the rows under a report's verdict."""
    return [
        *make_rows("Result", [_describe_result(report)]),
        *build_remedy_rows(report, report.open_findings, commands),
        *make_rows("Next", commands.describe_next_step()),
    ]


def build_remedy_rows(report: Report, findings: list[Finding], commands: Commands) -> list[Row]:
    """Return the causes of some of a report's findings, each followed by what to do about it.

    Those that the verified fix helps with stand together, in the place of the most severe of them.
    """
    helped = [finding for finding in findings if is_helped_by_fix(finding, report)]
    fix = get_settings_fix(report)
    # A report may have a fix that none of its findings refers to.
    is_fix_wanted = helped or (not report.baseline and findings == report.open_findings)
    fix_rows = _list_fix_rows(helped, fix if is_fix_wanted else None, report)
    others = [finding for finding in findings if finding not in helped]
    is_draining = report.next_step is not None and report.next_step.kind == "drain-hosts"
    rows: list[Row] = []
    for finding in findings:
        if finding in helped[:1]:
            rows += fix_rows
        elif finding in others[:_MAX_CAUSES]:
            is_the_result = finding.summary == report.summary
            advice = "" if is_draining else sort_advice(commands.fill_in(finding).next_step).fix
            rows += make_rows("Cause", [] if is_the_result else [_describe_cause(finding)])
            rows += make_rows("Fix", [advice])
    if not helped:
        rows += fix_rows
    if (more := len(others) - _MAX_CAUSES) > 0:
        command = commands.read("report")
        rows.append(Row("Also", [f"`{command}` shows {format_count(more, 'more finding')}."]))
    return [*rows, *make_rows("Guard", [_describe_guard(report)])]


def _list_fix_rows(helped: list[Finding], fix: VerifiedFix | None, report: Report) -> list[Row]:
    # Where a setting is to blame, it does not matter that the failure's own cause is unknown.
    blames_setting = any(finding.id == "harmful-setting" for finding in helped)
    causes = [finding for finding in helped if not (blames_setting and finding.id == "cell-failed")]
    rows = make_rows("Cause", list(dict.fromkeys(map(_describe_cause, causes)))[:_MAX_CAUSES])
    if fix:
        rows += make_rows("Fix", _describe_fix(fix, helped, report))
        rows += make_rows("Cost", [_describe_price(fix, report)])
    return rows


def _describe_result(report: Report) -> str:
    """Return what works and what does not, in a sentence or two."""
    if report.baseline and has_tested_anything(report):
        is_still_bad = report.status == "ok" and report.own_status == "critical"
        reminder = " What the baseline accepts is critical by itself." if is_still_bad else ""
        return report.baseline.summary + reminder
    if not (has_tested_anything(report) and (report.complete or report.status == "critical")):
        return report.summary
    default_path = report.site_mpi.cells if report.site_mpi else []
    site = [cell for cell in report.cells if cell.site and cell.verdict != "skipped"]
    failing = [cell for cell in site if counts_against_site(cell, report)]
    failing_by_default = [cell for cell in default_path if counts_against_site(cell, report)]
    if any(finding.id == "gpu-failed" for finding in report.open_findings[:1]):
        sentences = ["Transfers fail on some GPUs."]
    elif rate_failures(failing_by_default) == "critical" or (failing_by_default and not failing):
        sentences = [
            _describe_failures(failing_by_default, default_path, report, " on MPI's default path")
        ]
    elif failing:
        sentences = [_describe_failures(failing, site, report, "")]
    elif report.status == "critical":
        return (
            f"{first_sentence(report.open_findings[0].summary)}."
            if report.open_findings
            else report.summary
        )
    else:
        sentences = [
            "The other GPU transfers work."
            if report.known_failures
            else "Every GPU transfer that ran arrived intact."
        ]
    if any(map(is_slow_site, report.open_findings)):
        sentences.append("Some transfers are slow.")
    if has_gaps(report):
        sentences.append("Not everything could be tested.")
    return " ".join(sentences)


def _describe_failures(failing: list[Cell], ran: list[Cell], report: Report, place: str) -> str:
    """Return a count of the kinds of memory that fail, and of any other calls that do."""
    broken = {cell.allocator for cell in failing if cell.on_gpu and cell.plain}
    kinds = {cell.allocator for cell in ran if cell.on_gpu}
    calls = {cell.operation for cell in failing if cell.on_gpu and cell.allocator not in broken}
    is_mild = report.status != "critical" and any(
        cell.on_gpu and cell.core and cell.verdict == "pass" for cell in ran
    )
    where = f"{place}{on_hosts(list_unsafe_hosts(report))}"
    if broken == kinds:
        return f"Every kind of GPU memory that was tested fails{where}."
    parts = []
    if broken:
        count = (
            format_count(len(broken), "rarer kind")
            if is_mild
            else f"{len(broken)} of {len(kinds)} kinds"
        )
        parts.append(f"{count} of GPU memory")
    if calls:
        parts.append(format_count(len(calls), "call"))
    verb = "fail" if len(broken) + len(calls) > 1 else "fails"
    sentence = f"{' and '.join(parts) or 'Host memory'} {verb}{where}."
    if len(calls) == 1 and not (broken or is_mild) and (call := OPERATIONS.get(calls.pop())):
        return f"This breaks {call.programs}{where}."
    return f"Common programs work. {sentence}" if is_mild else sentence


def _describe_cause(finding: Finding) -> str:
    cause = f"{first_sentence(finding.summary)}."
    if finding.id == "cell-failed" and finding.evidence:
        cause += f" {shorten(finding.evidence[0], 160)}"
    return cause


def _describe_fix(fix: VerifiedFix, helped: list[Finding], report: Report) -> list[str | Code]:
    variables = fix.change.variables
    failing, newly_corrupt = list_remaining_failures(fix, report)
    notes = [
        *list_ucx_conf_edits(variables, report),
        *describe_confirmation(fix.recommendation),
        *describe_gain(fix, report),
    ]
    mpi = report.site_mpi
    if mpi and mpi.uses_ucx is False and not mpi.cured_by_fix:
        notes.append("It helps only jobs that use UCX.")
    # What the fix leaves of another finding is told with that finding.
    in_part = {cell_id.rpartition("/")[0] for finding in helped for cell_id in finding.cells}
    if left := [cell for cell in failing if cell.case in in_part]:
        notes.append(f"It does not cure {name_cases(left)}.")
    if newly_corrupt:
        notes.append(f"Beware: {name_cases(newly_corrupt)} then gives wrong data with no error.")
    if still_slow := [cell for cell in report.cells if cell.id in fix.recommendation.still_slow]:
        notes.append(f"Still slow with it: {join_names(cell.allocator for cell in still_slow)}.")
    return [Code(format_sh_commands(variables)), " ".join(notes)]


def _describe_price(fix: VerifiedFix, report: Report) -> str:
    sentences = [
        describe_cost(fix.recommendation, figures=False),
        *describe_audience(fix, report)[:1],
    ]
    if is_guard_worth_trying(report):
        sentences.append("Add --guard to try a cheaper cure.")
    return " ".join(sentences)


def _describe_guard(report: Report) -> str:
    if report.guard is None:
        return ""
    sentences = [report.guard.summary]
    if fix := get_guard_fix(report):
        if variables := fix.change.variables:
            sentences.append(f"It needs {describe_variables(variables)} as well.")
        sentences.append(describe_cost(fix.recommendation, figures=False))
        sentences += [describe_guard_merit(report), *describe_audience(fix, report)[:1]]
    return " ".join(filter(None, sentences))
