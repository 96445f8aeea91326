"""Errors that name a cause when they come first, and only follow from one when a rank has died."""

import re

from ucxdiag.diagnosis.logs.events import Line, Log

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


def is_aftermath(log: Log, order: int) -> bool:
    """Whether the event at this position is such an error, and comes after a death."""
    for sign, wording in _OF_A_DEAD_PEER.items():
        first = log.first(sign)
        if first and first.order == order and re.search(wording, first.line.text):
            return follows_a_death(log, first.line)
    return False


def follows_a_death(log: Log, line: Line) -> bool:
    """Only the line's own file counts: nothing orders the lines of different files in time."""
    deaths = log.lines(*_DEATHS)
    deaths += [one for trace in log.traces if trace.signal for one in trace.signal.lines]
    return any(death.file == line.file and death.number < line.number for death in deaths)
