"""A possible cause, with how strongly the log speaks for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ucxdiag.explain.events import Line, Log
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
#: What a survivor prints when it reaches for a process that is gone.
_OF_A_DEAD_PEER = {
    "proc-link": r"(?i)no such|invalid argument|identifier removed",
    "fifo-connect": "",
    "unreachable": "",
    "rdma-protection": r"(?i)remote access",
    "ipc-open": "",
    "remote-register": "",
}
_DEATHS = ("exception", "host-no-memory", "gpu-no-memory", "segfault", "time-limit")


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


def on_messages(
    log: Log, id: str, score: int, *kinds: str, also: tuple[str, ...] = ()
) -> Iterator[Candidate]:
    """A candidate if any such message occurs. Those in `also` only add to its evidence."""
    if first := log.first(*kinds):
        yield Candidate(id, score, log.lines(*kinds, *also), first.order)


def is_aftermath(log: Log, order: int) -> bool:
    """Whether the event at this position is such an error, and comes after a death."""
    for kind, wording in _OF_A_DEAD_PEER.items():
        first = log.first(kind)
        if first and first.order == order and re.search(wording, first.line.text):
            return follows_a_death(log, first.line)
    return False


def follows_a_death(log: Log, line: Line) -> bool:
    """Only the line's own file counts: nothing orders the lines of different files in time."""
    deaths = log.lines(*_DEATHS)
    deaths += [one for trace in log.traces if trace.signal for one in trace.signal.lines]
    return any(death.file == line.file and death.number < line.number for death in deaths)
