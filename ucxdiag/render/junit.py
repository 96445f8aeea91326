"""A report as JUnit XML: a test case for each cell, and one for the run where it is needed.

Only the site's own failures fail. Any other failing cell is shown as skipped, so that it neither
turns a pipeline red nor counts as a pass.
"""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ucxdiag.findings.coverage import has_gaps
from ucxdiag.findings.culprits import hosts_failing, hosts_to_drain, on_hosts
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import HostResult, Report
from ucxdiag.model.settings import describe
from ucxdiag.render import wording
from ucxdiag.render.facts import facts_of
from ucxdiag.render.grid import counts_against_site, grouped
from ucxdiag.render.sections import result_words
from ucxdiag.text import printable, printable_lines

_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def report_junit(report: Report) -> str:
    return _document(f"ucxdiag {wording.headline(report)}", {"ucxdiag": report})


def fleet_junit(fleet: Mapping[str, Report]) -> str:
    return _document("ucxdiag", {f"ucxdiag.{name}": report for name, report in fleet.items()})


def _document(title: str, reports: Mapping[str, Report]) -> str:
    """`reports` are by the prefix of their suites' names."""
    root = Element("testsuites", name=title)
    for prefix, report in reports.items():
        if (case := _run_case(report)) is not None:
            _add_suite(root, f"{prefix}.run", [case], report)
        if drain := set(hosts_to_drain(report)):
            cases = [_host_case(host) for host in report.host_results if host.name in drain]
            _add_suite(root, f"{prefix}.hosts", cases, report)
        suites = grouped(report.cells, lambda c: f"{'site' if c.site else 'other'}.{c.transport}")
        for name, cells in suites.items():
            _add_suite(root, f"{prefix}.{name}", [_cell_case(one, report) for one in cells], report)
    _count(root)
    root.set("time", f"{sum(report.seconds for report in reports.values()):.3f}")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_suite(root: Element, name: str, cases: list[Element], report: Report) -> None:
    suite = SubElement(root, "testsuite", name=printable(name))
    facts = {
        "status": wording.shown_status(report),
        "emulated": str(report.emulated).lower(),
        "complete": str(report.complete).lower(),
        "stack": wording.stack_words(report.stack),
    }
    if change := report.verified_variables:
        assert report.recommendation
        facts["recommendation"] = describe(change)
        facts["scope"] = report.recommendation.scope
        facts["cost"] = wording.cost_words(report.recommendation)
    properties = SubElement(suite, "properties")
    for key, value in facts.items():
        SubElement(properties, "property", name=key, value=printable(value))
    for case in cases:
        case.set("classname", printable(name))
    suite.extend(cases)
    _count(suite)


def _count(element: Element) -> None:
    for attribute, tag in {"tests": "testcase", **_TOTALS}.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))


def _run_case(report: Report) -> Element | None:
    """A red case for a run that its cells alone would show as green."""
    if not report.complete or report.status == "unknown" or not report.cells:
        tag = "error"
    elif report.status == "critical" and not any(
        counts_against_site(cell, report) for cell in report.cells
    ):
        tag = "failure"
    elif report.status == "warning" and has_gaps(report):
        tag = "error"
    else:
        return None
    case = Element("testcase", name="verdict")
    words = " ".join([f"{wording.headline(report)}.", report.summary, *wording.labels(report)])
    result = SubElement(case, tag, message=printable(words))
    result.text = "\n".join(printable(f"{one.id}: {one.summary}") for one in report.findings)
    return case


def _host_case(host: HostResult) -> Element:
    case = Element("testcase", name=printable(host.name))
    SubElement(case, "failure", message=printable(f"{host.name}: {result_words(host)}"))
    return case


def _cell_case(cell: Cell, report: Report) -> Element:
    case = Element("testcase", name=printable(cell.id), time=f"{cell.seconds:.3f}")
    outcome = printable(wording.outcome_words(cell))
    if counts_against_site(cell, report):
        where = printable(on_hosts(hosts_failing(report, [cell.id])))
        message = f"{outcome} (only{where})" if where else outcome
        failure = SubElement(case, "failure", type=cell.verdict, message=message)
        facts = (f"{label}: {value}" for label, value in facts_of(cell, report).items())
        failure.text = printable_lines("\n".join(facts))
    elif cell.failed:
        known = report.known_failures.get(cell.id)
        why = "not the site's settings" if known is None else f"known failure ({printable(known)})"
        SubElement(case, "skipped", message=f"{why}, so it does not count. {outcome}")
    elif cell.verdict == "skipped":
        SubElement(case, "skipped", message=printable(cell.reason or "no reason recorded"))
    return case
