"""Findings about RDMA adapters: those that fail, that jobs cannot use, or that UCX passes over."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.culprits import on_hosts
from ucxdiag.model.adapters import Adapter
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding, Severity, Status
from ucxdiag.model.net_devices import (
    allows_device,
    list_rdma_ports,
    list_wanted_devices,
    names_device,
)
from ucxdiag.model.report import Report
from ucxdiag.model.routes import Route
from ucxdiag.model.stack import Host
from ucxdiag.text import join_names

#: UCX's default for UCX_MAX_RNDV_RAILS.
_USUAL_RAILS = 2
_MAX_NAMED, _MAX_EVIDENCE = 4, 10


def find_adapter_faults(report: Report) -> Iterator[Finding]:
    """Yield a finding for each kind of fault that some adapters have, at each severity."""
    groups: dict[tuple[str, Severity], list[Adapter]] = defaultdict(list)
    for adapter, kind, severity in _judge_adapters(report):
        groups[kind, severity].append(adapter)
    for (kind, severity), adapters in groups.items():
        yield _build_finding(kind, severity, adapters, report)


def mark_hosts_with_faulty_adapters(report: Report) -> None:
    """Make each host's result in a sweep as bad as its worst adapter's."""
    results = {host.name: host for host in report.host_results}
    for adapter, kind, severity in _judge_adapters(report):
        if (host := results.get(adapter.host)) and severity != "info":
            if kind == "fails" and adapter.cell and adapter.verdict:
                host.failures[adapter.cell] = adapter.verdict
            if severity == "critical" or host.status == "ok":
                host.status = severity


def describe_lost_adapters(old: Report, new: Report) -> tuple[Status, str] | None:
    """Say which ports worked in an old report, and on the same host no longer do."""
    hosts = {host.name: host for host in new.stack.hosts}
    now = {(one.host, one.port): one for one in new.adapters}
    lost = []
    for was in old.adapters:
        if was.state == "works" and was.host in hosts:
            adapter = now.get((was.host, was.port))
            is_gone = was.port not in hosts[was.host].node.rdma_ports
            if is_gone or (adapter and adapter.state in ("fails", "down", "unavailable")):
                lost.append(adapter or was)
    if not lost:
        return None
    critical = [one for one, _, severity in _judge_adapters(new) if severity == "critical"]
    is_critical = any(one in critical for one in lost)
    summary = f"No longer working: {name_adapters(lost, new)}."
    return "critical" if is_critical else "warning", summary


def name_adapters(adapters: list[Adapter], report: Report) -> str:
    """Return a phrase such as "mlx5_0:1, mlx5_1:1 on gpu[001-004]". One host is not named."""
    hosts_by_port: dict[str, list[str]] = defaultdict(list)
    for adapter in adapters:
        hosts_by_port[adapter.port].append(adapter.host)
    is_one_host = len({host.name for host in report.stack.hosts}) == 1
    ports_by_place: dict[str, list[str]] = defaultdict(list)
    for port, hosts in hosts_by_port.items():
        ports_by_place["" if is_one_host else on_hosts(hosts)].append(port)
    phrases = [f"{join_names(ports)}{place}" for place, ports in ports_by_place.items()]
    if len(phrases) > _MAX_NAMED:
        phrases[_MAX_NAMED:] = ["and more"]
    return "; ".join(phrases)


def list_unused_adapters(report: Report) -> list[Adapter]:
    """Return the working adapters that none of the site's sends between hosts went through."""
    used: dict[str, set[str]] = defaultdict(set)
    for host, _, route in _list_routes_between_hosts(report):
        used[host] |= list_rdma_ports(route.lanes)
    known: dict[str, set[str]] = defaultdict(set)
    for adapter in report.adapters:
        known[adapter.host].add(adapter.port)
    # A route has only one end's names. If this host lacks one of them, its own are not known.
    return [
        one
        for one in report.adapters
        if one.state == "works" and one.host in used and used[one.host] <= known[one.host]
        if one.port not in used[one.host]
    ]


def _judge_adapters(report: Report) -> Iterator[tuple[Adapter, str, Severity]]:
    """Yield each adapter that calls for a finding, with the kind of fault and its severity."""
    hosts = {host.name: host for host in report.stack.hosts}
    wanted: dict[str, set[str]] = defaultdict(set)
    for host in report.stack.hosts:
        wanted[host.name].update(list_wanted_devices(host.ucx))
    links = (link for host in hosts.values() for link in host.node.rdma_ports.items())
    active = Counter(port for port, link in links if link == "ACTIVE")
    for adapter in report.adapters:
        host, state = hosts[adapter.host], adapter.state
        is_wanted = any(names_device(host.ucx, name, adapter.port) for name in wanted[host.name])
        is_main = is_wanted or _is_among_fastest(adapter.port, host)
        if state == "fails":
            yield adapter, state, "critical" if is_main else "warning"
        elif state == "down":
            # Many adapters have a second port with no cable, on every host alike.
            is_up_elsewhere = 0 < len(hosts) - 1 <= 2 * active[adapter.port]
            yield adapter, state, "warning" if is_wanted or is_up_elsewhere else "info"
        elif state == "unavailable":
            # A job within one host, such as a container's, does not need the adapters.
            yield adapter, state, "warning" if is_wanted or (is_main and len(hosts) > 1) else "info"
        elif state == "untested" and report.complete:
            yield adapter, state, "warning" if is_main else "info"
        elif state == "works" and adapter.reason:
            yield adapter, "doubtful", "warning"
    short_of_rails = _find_hosts_short_of_rails(report, hosts)
    for adapter in list_unused_adapters(report):
        if adapter.host in short_of_rails and _is_among_fastest(adapter.port, hosts[adapter.host]):
            yield adapter, "unused", "warning"


def _is_among_fastest(port: str, host: Host) -> bool:
    """A slower port, such as one for management, is not one that UCX prefers."""
    rates = host.node.rdma_rates
    return port not in rates or rates[port] == max(rates.values())


def _find_hosts_short_of_rails(report: Report, hosts: dict[str, Host]) -> set[str]:
    """Return the hosts that sent host memory over fewer adapters than UCX is set to use.

    GPU memory shows nothing of the kind, because UCX keeps it to the adapters near the GPU. Nor
    does a rank that may use only some of its host's adapters, or whose peer has too few.
    """
    working: dict[str, set[str]] = defaultdict(set)
    for one in report.adapters:
        if one.state == "works" and _is_among_fastest(one.port, hosts[one.host]):
            working[one.host].add(one.port)
    by_rank = {rank: host for host in report.stack.hosts for rank in host.ranks}

    def count_possible_rails(host: Host) -> int:
        setting = host.ucx.effective_setting("UCX_MAX_RNDV_RAILS")
        rails = int(setting.value) if setting and setting.value.isdigit() else _USUAL_RAILS
        return min(rails, sum(allows_device(host.ucx, port) for port in working[host.name]))

    is_short: dict[str, bool] = {}
    for name, cell, route in _list_routes_between_hosts(report):
        ports = list_rdma_ports(route.lanes)
        if not cell.on_gpu and (route.kind == "zero-copy" or not ports):
            possible = min(count_possible_rails(by_rank[rank]) for rank in cell.ranks)
            is_short[name] = is_short.get(name, True) and len(ports) < possible
    return {name for name, short in is_short.items() if short}


def _list_routes_between_hosts(report: Report) -> Iterator[tuple[str, Cell, Route]]:
    """Yield each of the site's plain sends between hosts with its route, once for each host."""
    host_of = {rank: host.name for host in report.stack.hosts for rank in host.ranks}
    for cell in [cell for pair in report.pairs for cell in pair.cells] or report.cells:
        names = {host_of[rank] for rank in cell.ranks if rank in host_of}
        if cell.site and cell.plain and cell.verdict == "pass" and cell.route and len(names) > 1:
            yield from ((name, cell, cell.route) for name in names)


def _build_finding(
    kind: str, severity: Severity, adapters: list[Adapter], report: Report
) -> Finding:
    names = name_adapters(adapters, report)
    evidence = _list_reasons(adapters, report)
    if kind == "fails":
        return finding(
            "adapter-fails",
            severity=severity,
            summary=f"Sends through {names} fail. {_describe_doubt(adapters)}".rstrip(),
            evidence=evidence,
            cells=dict.fromkeys(one.cell for one in adapters if one.cell),
        )
    if kind in ("untested", "doubtful"):
        return finding(
            "not-tested",
            severity=severity,
            summary=f"It is not known whether GPU memory gets through {names} reliably.",
            evidence=evidence,
            next_step="Remove the cause and run again, or leave those ports out of "
            "UCX_NET_DEVICES.",
            layer="",
        )
    summary, next_step = {
        "down": (
            f"The link of {names} is not up.",
            "If it should be, check the cable and the subnet manager with `ibstat`.",
        ),
        "unavailable": (
            f"UCX cannot use {names}.",
            "Compare `ucx_info -d` with `ibv_devinfo` there. A container needs the adapter's "
            "file in /dev/infiniband, and a RoCE port needs an IP address.",
        ),
        "unused": (
            f"No send between hosts went through {names}. A send through it alone works, and "
            "UCX used fewer adapters than UCX_MAX_RNDV_RAILS allows.",
            None,
        ),
    }[kind]
    return finding(
        "adapter-unused", severity=severity, summary=summary, evidence=evidence, next_step=next_step
    )


def _describe_doubt(adapters: list[Adapter]) -> str:
    """Say so if some of the ports were tested only against each other."""
    failing = {(one.host, one.port) for one in adapters}
    if any(one.peer != one.host and (one.peer, one.port) in failing for one in adapters):
        return (
            "No third host had a working port of that name, so the fault may lie at either end "
            "or in the network between them."
        )
    return ""


def _list_reasons(adapters: list[Adapter], report: Report) -> list[str]:
    alike: dict[str, list[Adapter]] = defaultdict(list)
    for adapter in adapters:
        if adapter.reason:
            alike[adapter.reason].append(adapter)
    lines = [f"{name_adapters(group, report)}: {reason}" for reason, group in alike.items()]
    return lines[:_MAX_EVIDENCE]
