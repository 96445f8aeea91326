"""A possible cause, with how strongly the log speaks for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ucxdiag.diagnosis.logs.events import Line, Log
from ucxdiag.model.finding import Severity

#: The log says so in as many words.
STATED = 90
#: Nothing else is known to leave this evidence.
STRONG = 80
#: The usual cause of this evidence.
LIKELY = 70
PLAUSIBLE = 55
#: Worth naming as an alternative.
POSSIBLE = 40
#: Explains no failure; comes first only in a log without one.
ASIDE = 20


@dataclass
class Candidate:
    id: str
    score: int
    evidence: list[Line]
    #: Of its first event. Between equal scores, the earlier wins.
    order: int = 0
    #: These replace the catalogue's wording and judgement.
    summary: str | None = None
    next_step: str | None = None
    layer: str | None = None
    severity: Severity | None = None


def on_signs(
    log: Log, id: str, score: int, *signs: str, also: tuple[str, ...] = ()
) -> Iterator[Candidate]:
    """A candidate if any of the signs occurs. Those in `also` only add to its evidence."""
    if first := log.first(*signs):
        yield Candidate(id, score, log.lines(*signs, *also), first.order)
