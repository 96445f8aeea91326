"""A finished run in a few sentences: whose programs break, where, and what was not covered."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import CATALOGUE
from ucxdiag.findings.coverage import not_covered
from ucxdiag.findings.culprits import where_failing
from ucxdiag.findings.failures import programs_of
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.text import first_sentence

_MOST_CAUSES = 3


def summary_of(report: Report) -> str:
    own = [cell for cell in report.cells if cell.site and cell.verdict != "skipped"]
    failing = [cell for cell in own if cell.failed and cell.id not in report.known_failures]
    passing = sum(cell.verdict == "pass" for cell in own)
    count = f"{passing} of {len(own)} cells pass with the site's settings"
    if report.status == "ok" and passing < len(own):
        count += "; the rest are known failures"
    if skipped := sum(cell.site and cell.verdict == "skipped" for cell in report.cells):
        count += f" ({skipped} more could not run)"
    sentences = [*_what_breaks(report, failing), f"{count}.", _nixls_ucx(report, own)]
    return " ".join(filter(None, [*sentences, not_covered(report)]))


def _nixls_ucx(report: Report, ran: list[Cell]) -> str:
    cells = (cell for cell in ran if cell.ucx_version and report.on_nixls_own_ucx(cell))
    cell = next((cell for cell in cells if cell.transport == "nixl"), None)
    if cell is None:
        return ""
    return f"NIXL's cells tested the UCX {cell.ucx_version} inside its wheel, and no other."


def _always_told(found: Finding) -> bool:
    return found.severity == "critical" or (found.id, found.severity) == ("slow-path", "warning")


def _what_breaks(report: Report, failing: list[Cell]) -> Iterator[str]:
    """The gravest finding, and then whose programs each cause breaks."""
    if report.status == "ok":
        return
    for found in report.findings[:_MOST_CAUSES]:
        victims = [cell for cell in failing if cell.id in found.cells and cell.finding == found.id]
        for where, cells in list(where_failing(report, victims).items())[:_MOST_CAUSES]:
            yield f"{CATALOGUE[found.id].title}{where}. This breaks {programs_of(cells, failing)}."
        if not victims and (found is report.findings[0] or _always_told(found)):
            yield f"{first_sentence(found.summary)}."
