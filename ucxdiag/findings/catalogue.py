"""Every kind of finding that a command can report. A new kind is one entry in catalogue.toml."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field, toml

from ucxdiag.model.finding import Finding, Severity
from ucxdiag.model.releases import insert_numbers


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    """A kind of finding, with the words and the severity that it has by default."""

    id: str
    #: A headline without a full stop.
    title: str
    severity: Severity
    #: Who is at fault: UCX, MPI, CUDA, application, configuration or system. Empty if unknown.
    layer: str
    #: Why it happens, in a sentence or two.
    cause: str
    #: What to do. Commands and settings go in backticks, which keeps them on one line.
    next_step: str

    @property
    def summary(self) -> str:
        """The title and the cause, as the default summary of a finding."""
        return f"{self.title}. {self.cause}"


class Group(Struct, frozen=True, forbid_unknown_fields=True):
    """A section of docs/findings.md."""

    heading: str
    entries: list[Entry] = field(name="entry")


_DATA = Path(__file__).with_name("catalogue.toml")
GROUPS = toml.decode(insert_numbers(_DATA.read_text("utf-8")), type=dict[str, list[Group]])["group"]
CATALOGUE = {entry.id: entry for group in GROUPS for entry in group.entries}
FINISH_THE_RUN = "To finish the run and look for a fix: `ucxdiag matrix --resume REPORT`."


def finding(
    id: str,
    *,
    summary: str | None = None,
    evidence: Iterable[str] = (),
    severity: Severity | None = None,
    next_step: str | None = None,
    layer: str | None = None,
    cells: Iterable[str] = (),
    confidence: str | None = None,
) -> Finding:
    """Return a finding of a known kind. The catalogue supplies whatever is not given."""
    entry = CATALOGUE[id]
    return Finding(
        id=id,
        severity=severity or entry.severity,
        summary=entry.summary if summary is None else summary,
        evidence=list(evidence),
        next_step=entry.next_step if next_step is None else next_step,
        layer=entry.layer if layer is None else layer,
        cells=list(cells),
        confidence=confidence,
    )
