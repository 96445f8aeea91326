"""Which hosts of a finished sweep a failure belongs to. One that all hosts share is the stack's."""

from collections.abc import Iterable

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import HostResult, Report
from ucxdiag.text import collapse, shortened, some

#: The finding that reports the hosts in each of these states.
_ABSENCES = {"lost": "host-lost", "untested": "not-tested"}


def _judged(report: Report) -> list[HostResult]:
    """A host that ran only some of the cells is no evidence that the others are odd."""
    return [host for host in report.host_results if host.status == "ok" or host.failures]


def hosts_failing(report: Report, cells: Iterable[str]) -> list[str]:
    """Those that are to blame for any of these ids. Empty if every tested host is."""
    ids = set(cells)
    tested = _judged(report)
    failing = [host.name for host in tested if not ids.isdisjoint(host.failures)]
    return failing if len(failing) < len(tested) else []


def where_failing(report: Report, cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """The cells by where they fail: " on gpu006", or "" if all of them fail everywhere."""
    places: dict[str, list[Cell]] = {}
    for cell in cells:
        places.setdefault(on_hosts(hosts_failing(report, [cell.id])), []).append(cell)
    if len(places) > 1 and "" in places:
        places[" on every host"] = places.pop("")
    return places


def on_hosts(names: list[str]) -> str:
    return f" on {shortened(collapse(names), 200)}" if names else ""


def unsafe_hosts(report: Report) -> list[str]:
    """Where a core allocator fails, provided that there are hosts where none does."""
    tested = _judged(report)
    unsafe = [host.name for host in tested if host.status == "critical"]
    return unsafe if len(unsafe) < len(tested) else []


def hosts_to_drain(report: Report) -> list[str]:
    """Also those that were lost or could run nothing, where that made the run critical."""
    grave = {found.id for found in report.findings if found.severity == "critical"}
    absent = [host.name for host in report.host_results if _ABSENCES.get(host.state) in grave]
    if len(absent) == len(report.host_results):
        absent = []
    return list(dict.fromkeys([*unsafe_hosts(report), *absent]))


def left_by_draining(report: Report) -> list[str]:
    """The ids of critical findings that the sweep has not confined to the hosts to drain.

    Those without cells are of users' path or of srun, which run on a sample and clear no host.
    """
    confined = bool(unsafe_hosts(report))
    return [
        found.id
        for found in report.findings
        if found.severity == "critical" and found.id not in _ABSENCES.values()
        if not (confined and found.cells)
    ]


def repair_words(report: Report, names: list[str]) -> str:
    """What to do about some hosts, as a sentence."""
    odd = [host for host in report.host_results if host.name in names and host.differences]
    action = f"Drain {shortened(collapse(names), 200)}"
    if odd:
        where = " there" if len(odd) == len(names) else on_hosts([host.name for host in odd])
        phrases = (phrase for host in odd for phrase in host.differences)
        return f"{action}. The stack{where} differs: {some(phrases, 2)}."
    return f"{action}, and look for the fault there."
