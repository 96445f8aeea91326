"""Checks of the network devices, by the rules of each UCX release's source."""

import re
from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.configuration import assignment, whereabouts
from ucxdiag.model import tls
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Host, Inventory
from ucxdiag.text import some

_ENOUGH_MEMLOCK = 1 << 30
#: The first release that takes each of these in UCX_NET_DEVICES. None takes a pattern.
_LOOPBACK, _BARE_ADAPTER, _EXCLUSION, _RANGES = (1, 10), (1, 21), (1, 21), (1, 22)
_RANGE = re.compile(r"([^[]*)\[(\d{1,3})-(\d{1,3})\](.*)")
#: The first that looks for each module by name. All look for a peer that MLNX_OFED has registered.
_SEES_MODULE = {"nvidia_peermem": (1, 18), "nv_peer_mem": (1, 18), "efa_nv_peermem": (1, 20)}
_USES_DMABUF = (1, 14)


def network_devices(inventory: Inventory) -> Iterator[Finding]:
    host = inventory.host
    setting, release = host.ucx.in_force("UCX_NET_DEVICES"), host.ucx.release
    if not (setting and host.node.interfaces):
        return
    names = [name for name in setting.value.split(",") if name]
    if "all" in names or (setting.value.startswith("^") and release >= _EXCLUSION):
        return
    if release >= _RANGES:
        names = [one for name in names for one in _expanded(name)]
    faults = {name: why for name in names if (why := _why_unusable(name, host))}
    if not faults:
        return
    summary = f"{assignment(setting)} names no device that UCX can use here. It has no network."
    if faults.keys() < set(names):
        summary = (
            f"UCX_NET_DEVICES names {some(faults, 4)}, which UCX cannot use here. Every job is "
            "warned of it, and has only the other devices."
        )
    present = [*(host.node.rdma_ports or host.node.rdma_names), *host.node.interfaces]
    usable = [name for name in present if not _why_unusable(name, host)]
    yield finding(
        "transport-unavailable",
        summary=summary,
        evidence=[
            whereabouts(setting),
            *[f"{name}: {why}" for name, why in faults.items()][:8],
            f"usable here: {some(usable) or 'none'}",
        ],
        severity="warning",
        next_step="Correct the setting, or find out why the device is gone or down.",
    )


def _expanded(name: str) -> list[str]:
    if not (match := _RANGE.fullmatch(name)):
        return [name]
    numbers = range(int(match[2]), int(match[3]) + 1)
    return [f"{match[1]}{number}{match[4]}" for number in numbers] or [name]


def _why_unusable(name: str, host: Host) -> str | None:
    node, ucx = host.node, host.ucx
    if name == "lo" and ucx.release < _LOOPBACK:
        return f"UCX {ucx.version} does not use loopback"
    if name in node.interfaces:
        return node.idle_interfaces.get(name)
    device, colon, _ = name.partition(":")
    if device in node.interfaces:
        return f"a network interface takes no port number; write {device}"
    if device not in node.rdma_names:
        plain = re.fullmatch(r"[\w.:-]+", name)
        return "there is no such device" if plain else f"UCX {ucx.version} takes this literally"
    if not colon and ucx.release < _BARE_ADAPTER:
        return f"UCX {ucx.version} needs the port too, as in {name}:1"
    ports = node.rdma_ports
    states = {ports[port] for port in ports if name in (port, port.partition(":")[0])}
    if not ports or "ACTIVE" in states:
        return None
    return f"its port is {min(states)}" if states else f"{device} has no such port"


def ports(inventory: Inventory) -> Iterator[Finding]:
    node = inventory.host.node
    if node.rdma_devices and not node.has_rdma:
        yield finding(
            "transport-unavailable",
            summary="No RDMA port is active, so UCX can reach other hosts by TCP only.",
            evidence=[some(f"{port} is {state}" for port, state in node.rdma_ports.items())],
            severity="info",
            layer="system",
            next_step="If one should be, check its cable and the subnet manager with `ibstat`.",
        )


def memlock(inventory: Inventory) -> Iterator[Finding]:
    node = inventory.host.node
    if node.has_rdma and node.memlock is not None and node.memlock < _ENOUGH_MEMLOCK:
        summary = f"Only {node.memlock >> 10} KiB of memory may be locked, too little for RDMA."
        if node.memlock_waived:
            summary += " This process is exempt, but a job with the same limit would not be."
        yield finding(
            "memlock-limit",
            summary=summary,
            severity="info" if node.memlock_waived else "warning",
            next_step="Make `ulimit -l` unlimited inside jobs (Slurm: LimitMEMLOCK=infinity for "
            "slurmd; Docker: `--ulimit memlock=-1`).",
        )


def gpudirect(inventory: Inventory) -> Iterator[Finding]:
    host, node, ucx = inventory.host, inventory.host.node, inventory.host.ucx
    if not (node.has_rdma and host.cuda.gpus and ucx.version):
        return
    evidence = [f"RDMA devices: {', '.join(node.rdma_devices)}"]
    since = _SEES_MODULE.get(node.peermem or "")
    by_peer = node.peer_registered or (since and ucx.release >= since)
    if not (by_peer or (node.dmabuf and ucx.release >= _USES_DMABUF)):
        if since:
            yield finding(
                "gpudirect-unavailable",
                summary=f"UCX {ucx.version} does not see {node.peermem}, though it is loaded. GPU "
                "data takes a detour through host memory.",
                evidence=[*evidence, "there is no /sys/kernel/mm/memory_peers/nv_mem/version"],
                next_step=f"Load UCX {since[0]}.{since[1]} or later, which looks for the module.",
            )
        else:
            yield finding("gpudirect-unavailable", evidence=evidence)
    setting = host.ucx.in_force("UCX_TLS")
    wanted = setting and not setting.value.startswith("^") and tls.bare_names(setting.value)
    if setting and "gdr_copy" in (wanted or ()) and not node.gdrdrv:
        yield finding(
            "transport-unavailable",
            summary="UCX_TLS asks for gdr_copy, but the gdrdrv module is not loaded. Small GPU "
            "messages will be slower.",
            evidence=[whereabouts(setting), *evidence],
            severity="warning",
            layer="system",
            next_step="Load the module with `modprobe gdrdrv`.",
        )
