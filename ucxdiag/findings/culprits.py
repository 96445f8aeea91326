"""Which hosts of a finished sweep are at fault. A failure that all hosts share is the stack's."""

from collections.abc import Iterable

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import HostResult, Report
from ucxdiag.text import format_hostlist, join_names, shorten

#: The finding that reports the hosts in each of these states.
_FINDING_FOR_STATE = {"lost": "host-lost", "untested": "not-tested"}


def _list_judged_hosts(report: Report) -> list[HostResult]:
    """Return the hosts that passed every cell or failed one.

    A host that ran only some of the cells is no evidence that the failing hosts are unusual.
    """
    return [host for host in report.host_results if host.status == "ok" or host.failures]


def find_hosts_at_fault(report: Report, cell_ids: Iterable[str]) -> list[str]:
    """Return the hosts that are to blame for any of these cells, or none if all hosts are."""
    ids = set(cell_ids)
    judged = _list_judged_hosts(report)
    failing = [host.name for host in judged if not ids.isdisjoint(host.failures)]
    return failing if len(failing) < len(judged) else []


def group_by_hosts_at_fault(report: Report, cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """Group cells under a phrase that says where they fail, such as " on gpu006".

    The phrase is empty if all of the cells fail everywhere.
    """
    groups: dict[str, list[Cell]] = {}
    everywhere = []
    for cell in cells:
        if hosts := find_hosts_at_fault(report, [cell.id]):
            groups.setdefault(on_hosts(hosts), []).append(cell)
        else:
            everywhere.append(cell)
    if everywhere:
        groups[" on every host" if groups else ""] = everywhere
    return groups


def on_hosts(names: list[str]) -> str:
    """Return a phrase such as " on gpu[001-004]", or an empty one if there are no hosts."""
    return f" on {shorten(format_hostlist(names), 200)}" if names else ""


def list_unsafe_hosts(report: Report) -> list[str]:
    """Return the hosts on which a core allocator fails, or none if one fails on all hosts."""
    judged = _list_judged_hosts(report)
    unsafe = [host.name for host in judged if host.status == "critical"]
    return unsafe if len(unsafe) < len(judged) else []


def list_hosts_to_drain(report: Report) -> list[str]:
    """Return the unsafe hosts, and the lost or untested ones that made the run critical."""
    critical = {finding.id for finding in report.open_findings if finding.severity == "critical"}
    missing = [
        host.name for host in report.host_results if _FINDING_FOR_STATE.get(host.state) in critical
    ]
    if len(missing) == len(report.host_results):
        missing = []
    return list(dict.fromkeys([*list_unsafe_hosts(report), *missing]))


def list_left_by_draining(report: Report) -> list[str]:
    """Return the ids of the critical findings that are not confined to the hosts to drain.

    A finding without cells is about MPI's default path or about srun. Those are tested on a sample
    of the hosts, which clears none of the others.
    """
    is_confined = bool(list_unsafe_hosts(report))
    return [
        finding.id
        for finding in report.open_findings
        if finding.severity == "critical" and finding.id not in _FINDING_FOR_STATE.values()
        if not (is_confined and finding.cells)
    ]


def is_cured_by_draining(report: Report) -> bool:
    """Whether draining some hosts would leave no critical finding on the others."""
    return bool(list_hosts_to_drain(report)) and not list_left_by_draining(report)


def describe_repair(report: Report, names: list[str]) -> str:
    """Return the advice to drain these hosts, with any way in which their stack differs."""
    differing = [host for host in report.host_results if host.name in names and host.differences]
    action = f"Drain {shorten(format_hostlist(names), 200)}"
    if not differing:
        return f"{action}, and look for the fault there."
    all_differ = len(differing) == len(names)
    where = " there" if all_differ else on_hosts([host.name for host in differing])
    phrases = (phrase for host in differing for phrase in host.differences)
    return f"{action}. The stack{where} differs: {join_names(phrases, 2)}."
