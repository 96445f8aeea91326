"""A report as JUnit XML: a test case for each cell, and one for the run where it is needed.

The file has a failure or an error exactly when the run's exit status is not 0. Among the cells,
only the site's own failures fail. Any other failing cell is shown as skipped, so that it
neither turns a pipeline red nor counts as a pass.
"""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ucxdiag.findings.culprits import find_hosts_at_fault, list_hosts_to_drain, on_hosts
from ucxdiag.findings.failures import counts_against_site, list_site_failures
from ucxdiag.findings.fixes import get_settings_fix
from ucxdiag.findings.status import Decision, decide_go
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import HostResult, Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.render.cells import describe_outcome, group_by
from ucxdiag.render.facts import collect_facts
from ucxdiag.render.fix_notes import describe_cost
from ucxdiag.render.sections import describe_host_result
from ucxdiag.render.stack import describe_stack
from ucxdiag.render.verdict import format_headline, list_caveats
from ucxdiag.text import printable, printable_lines

#: Each attribute of a suite holds the number of elements with a tag.
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_report_as_junit(report: Report) -> str:
    """Return a report as JUnit XML."""
    return _format_document(f"ucxdiag {format_headline(report)}", {"ucxdiag": report})


def render_fleet_as_junit(fleet: Mapping[str, Report]) -> str:
    """Return several reports as JUnit XML, with each report's name in those of its suites."""
    return _format_document(
        "ucxdiag", {f"ucxdiag.{name}": report for name, report in fleet.items()}
    )


def _format_document(title: str, reports: Mapping[str, Report]) -> str:
    """Return the XML for reports that are keyed by the prefix of their suites' names."""
    root = Element("testsuites", name=title)
    for prefix, report in reports.items():
        if (case := _build_run_case(report)) is not None:
            _add_suite(root, f"{prefix}.run", [case], report)
        if drain := set(list_hosts_to_drain(report)):
            cases = [_build_host_case(host) for host in report.host_results if host.name in drain]
            _add_suite(root, f"{prefix}.hosts", cases, report)
        suites = group_by(report.cells, lambda cell: (cell.site, cell.transport))
        for (is_site, transport), cells in suites.items():
            name = f"{prefix}.{'site' if is_site else 'other'}.{transport}"
            _add_suite(root, name, [_build_cell_case(cell, report) for cell in cells], report)
    _set_totals(root)
    root.set("time", f"{sum(report.seconds for report in reports.values()):.3f}")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_suite(root: Element, name: str, cases: list[Element], report: Report) -> None:
    suite = SubElement(root, "testsuite", name=printable(name))
    facts = {
        "status": report.effective_status,
        "emulated": str(report.emulated).lower(),
        "complete": str(report.complete).lower(),
        "stack": describe_stack(report.stack),
    }
    if fix := get_settings_fix(report):
        facts["recommendation"] = describe_variables(fix.change.variables)
        facts["scope"] = fix.recommendation.scope
        facts["cost"] = describe_cost(fix.recommendation)
    properties = SubElement(suite, "properties")
    for key, value in facts.items():
        SubElement(properties, "property", name=key, value=printable(value))
    for case in cases:
        case.set("classname", printable(name))
    suite.extend(cases)
    _set_totals(suite)


def _set_totals(element: Element) -> None:
    for attribute, tag in _TOTALS.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))


def _build_run_case(report: Report) -> Element | None:
    """Return a failing case for a run whose cells alone would make it look as if it passed."""
    decision = decide_go(report)
    is_untested = decision in (Decision.NO_RESULT, Decision.NOT_FULLY_TESTED)
    if is_untested or not report.complete or not report.cells:
        tag = "error"
    elif decision is not Decision.GO and not list_site_failures(report):
        tag = "failure"
    else:
        return None
    case = Element("testcase", name="verdict")
    words = " ".join([f"{format_headline(report)}.", report.summary, *list_caveats(report)])
    result = SubElement(case, tag, message=printable(words))
    result.text = "\n".join(
        printable(f"{finding.id}: {finding.summary}") for finding in report.findings
    )
    return case


def _build_host_case(host: HostResult) -> Element:
    case = Element("testcase", name=printable(host.name))
    SubElement(case, "failure", message=printable(f"{host.name}: {describe_host_result(host)}"))
    return case


def _build_cell_case(cell: Cell, report: Report) -> Element:
    case = Element("testcase", name=printable(cell.id), time=f"{cell.seconds:.3f}")
    outcome = printable(describe_outcome(cell))
    if counts_against_site(cell, report):
        where = printable(on_hosts(find_hosts_at_fault(report, [cell.id])))
        message = f"{outcome} (only{where})" if where else outcome
        failure = SubElement(case, "failure", type=cell.verdict, message=message)
        facts = (f"{label}: {value}" for label, value in collect_facts(cell, report).items())
        failure.text = printable_lines("\n".join(facts))
    elif cell.failed:
        known = report.known_failures.get(cell.id)
        why = "not the site's settings" if known is None else f"known failure ({printable(known)})"
        SubElement(case, "skipped", message=f"{why}, so it does not count. {outcome}")
    elif cell.verdict == "skipped":
        SubElement(case, "skipped", message=printable(cell.reason or "no reason recorded"))
    return case
