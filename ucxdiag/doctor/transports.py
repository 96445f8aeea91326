"""Checks of what UCX's transports need: devices, kernel modules, locked and shared memory."""

import re
from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.configuration import describe_origin, format_assignment
from ucxdiag.model import releases, tls
from ucxdiag.model.finding import Finding
from ucxdiag.model.net_devices import list_wanted_devices, names_device
from ucxdiag.model.stack import Host, Inventory
from ucxdiag.text import join_names

_ENOUGH_MEMLOCK = 1 << 30
#: UCX's queues take a few megabytes for each rank.
_SHM_NEEDED, _SHM_COMFORTABLE = 32 << 20, 256 << 20
#: Each peer memory module, with the releases that look for it by name.
_PEERMEM_DETECTION = {
    "nvidia_peermem": releases.DetectsNvidiaPeermem,
    "nv_peer_mem": releases.DetectsNvidiaPeermem,
    "efa_nv_peermem": releases.DetectsEfaPeermem,
}


def check_network_devices(inventory: Inventory) -> Iterator[Finding]:
    """Warn of names in UCX_NET_DEVICES that this release cannot use on this host."""
    host = inventory.host
    setting, names = host.ucx.effective_setting("UCX_NET_DEVICES"), list_wanted_devices(host.ucx)
    if not (setting and (host.node.interfaces or host.ucx.net_devices)):
        return
    faults = {name: why for name in names if (why := _why_unusable(name, host))}
    if not faults:
        return
    summary = (
        f"{format_assignment(setting)} names no device that UCX can use here. It has no network."
    )
    if faults.keys() < set(names):
        summary = (
            f"UCX_NET_DEVICES names {join_names(faults, 4)}, which UCX cannot use here. Every job "
            "is warned of it, and has only the other devices."
        )
    present = [*(host.node.rdma_ports or host.node.rdma_names), *host.node.interfaces]
    usable = [name for name in present if not _why_unusable(name, host)]
    yield finding(
        "transport-unavailable",
        summary=summary,
        evidence=[
            describe_origin(setting),
            *[f"{name}: {why}" for name, why in faults.items()][:8],
            f"usable here: {join_names(usable) or 'none'}",
        ],
        severity="warning",
        next_step="Correct the setting, or find out why the device is gone or down.",
    )


def _why_unusable(name: str, host: Host) -> str | None:
    """UCX's own list of devices decides. What the kernel shows only explains an absence from it."""
    devices = host.ucx.net_devices
    if devices is None:
        return _explain_from_sysfs(name, host)
    if any(names_device(host.ucx, name, device) for device in devices):
        return None
    return _explain_from_sysfs(name, host) or "it exists, but UCX does not or cannot open it"


def _explain_from_sysfs(name: str, host: Host) -> str | None:
    node, ucx = host.node, host.ucx
    if name == "lo" and not releases.LoopbackDevice.holds_for(ucx.release):
        return f"UCX {ucx.version} does not use loopback"
    if name in node.interfaces:
        return node.idle_interfaces.get(name)
    device, colon, _ = name.partition(":")
    if device in node.interfaces:
        return f"a network interface takes no port number; write {device}"
    if device not in node.rdma_names:
        plain = re.fullmatch(r"[\w.:-]+", name)
        return "there is no such device" if plain else f"UCX {ucx.version} takes this literally"
    if not colon and not releases.NetDeviceWithoutPort.holds_for(ucx.release):
        return f"UCX {ucx.version} needs the port too, as in {name}:1"
    ports = node.rdma_ports
    states = {ports[port] for port in ports if name in (port, port.partition(":")[0])}
    if not ports or "ACTIVE" in states:
        return None
    return f"its port is {min(states)}" if states else f"{device} has no such port"


def check_rdma_ports(inventory: Inventory) -> Iterator[Finding]:
    """Note RDMA devices of which no port is active."""
    node = inventory.host.node
    if node.rdma_devices and not node.has_rdma:
        yield finding(
            "transport-unavailable",
            summary="No RDMA port is active, so UCX can reach other hosts by TCP only.",
            evidence=[join_names(f"{port} is {state}" for port, state in node.rdma_ports.items())],
            severity="info",
            layer="system",
            next_step="If one should be, check its cable and the subnet manager with `ibstat`.",
        )


def check_rdma_access(inventory: Inventory) -> Iterator[Finding]:
    """Warn where the kernel shows an active RDMA port, and UCX can open none."""
    node, devices = inventory.host.node, inventory.host.ucx.net_devices
    if not node.has_rdma or devices is None:
        return
    if not any(device.partition(":")[0] in node.rdma_names for device in devices):
        yield finding(
            "transport-unavailable",
            summary="UCX cannot open this host's RDMA devices, so it can reach other hosts by TCP "
            "only.",
            evidence=[
                _describe_rdma_devices(inventory.host),
                f"usable here: {join_names(devices) or 'none'}",
            ],
            severity="warning",
            layer="system",
            next_step="See that /dev/infiniband is there (Docker: `--device /dev/infiniband`), "
            "that rdma-core is installed, and that this UCX was built `--with-verbs`.",
        )


def check_memlock(inventory: Inventory) -> Iterator[Finding]:
    """Report a limit on locked memory that is too low for RDMA."""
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


def check_gpudirect(inventory: Inventory) -> Iterator[Finding]:
    """Warn where this release finds no way for an RDMA device to reach GPU memory."""
    host, node, ucx = inventory.host, inventory.host.node, inventory.host.ucx
    if not _may_send_gpu_data_by_rdma(host):
        return
    detection = _PEERMEM_DETECTION.get(node.peermem or "")
    by_peermem = node.peer_registered or (detection and detection.holds_for(ucx.release))
    by_dmabuf = node.dmabuf and releases.UsesDmabuf.holds_for(ucx.release)
    if by_peermem or by_dmabuf:
        return
    if detection:
        yield finding(
            "gpudirect-unavailable",
            summary=f"UCX {ucx.version} does not see {node.peermem}, though it is loaded. GPU "
            "data takes a detour through host memory.",
            evidence=[
                _describe_rdma_devices(host),
                "there is no /sys/kernel/mm/memory_peers/nv_mem/version",
            ],
            next_step=f"Load UCX {detection.since} or later, which looks for the module.",
        )
    else:
        yield finding("gpudirect-unavailable", evidence=[_describe_rdma_devices(host)])


def check_gdr_copy(inventory: Inventory) -> Iterator[Finding]:
    """Warn where UCX_TLS asks for gdr_copy on an RDMA host that lacks its kernel module."""
    host = inventory.host
    setting = host.ucx.effective_setting("UCX_TLS")
    if not setting or host.node.gdrdrv or not _may_send_gpu_data_by_rdma(host):
        return
    if "gdr_copy" in tls.bare_names(setting.value) and not setting.value.startswith("^"):
        yield finding(
            "transport-unavailable",
            summary="UCX_TLS asks for gdr_copy, but the gdrdrv module is not loaded. Small GPU "
            "messages will be slower.",
            evidence=[describe_origin(setting), _describe_rdma_devices(host)],
            severity="warning",
            layer="system",
            next_step="Load the module with `modprobe gdrdrv`.",
        )


def _may_send_gpu_data_by_rdma(host: Host) -> bool:
    return bool(host.node.has_rdma and host.cuda.gpus and host.ucx.version)


def _describe_rdma_devices(host: Host) -> str:
    return f"RDMA devices: {', '.join(host.node.rdma_devices)}"


def check_shared_memory(inventory: Inventory) -> Iterator[Finding]:
    """Report a /dev/shm that is unusable or nearly full."""
    node = inventory.host.node
    if not node.shm_writable:
        summary = "/dev/shm is missing or cannot be written to."
        yield finding("shm-too-small", summary=summary, severity="warning")
    elif node.shm_free is not None and node.shm_free < _SHM_COMFORTABLE:
        yield finding(
            "shm-too-small",
            summary=f"/dev/shm has only {node.shm_free >> 20} MiB free. UCX needs a few MiB of "
            "it for each rank.",
            severity="warning" if node.shm_free < _SHM_NEEDED else "info",
        )
