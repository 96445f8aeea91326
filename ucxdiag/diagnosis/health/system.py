"""The kernel's side. Limits and modules for RDMA matter only where there is an RDMA device."""

import re
from collections.abc import Iterator

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.diagnosis.configuration import assignment, whereabouts
from ucxdiag.model import tls
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory

_ENOUGH_MEMLOCK = 1 << 30
#: UCX's queues take a few megabytes for each rank.
_SHM_NEEDED, _SHM_COMFORTABLE = 32 << 20, 256 << 20


def network_devices(inventory: Inventory) -> Iterator[Finding]:
    node = inventory.host.node
    setting = inventory.host.ucx.in_force("UCX_NET_DEVICES")
    # Patterns, ranges and exclusions are left to UCX.
    if not setting or setting.value == "all" or not re.fullmatch(r"[\w.:,-]+", setting.value):
        return
    present = [device.split()[0] for device in node.rdma_devices] + node.interfaces
    named = [name.partition(":")[0] for name in setting.value.split(",") if name]
    if node.interfaces and not any(name in present for name in named):
        yield finding(
            "transport-unavailable",
            summary=f"{assignment(setting)} names no device that this host has. UCX is left "
            "without a network.",
            evidence=[whereabouts(setting), f"this host has {', '.join(present)}"],
            severity="warning",
            next_step="Correct the setting, or find out why the device is gone.",
        )


def memlock(inventory: Inventory) -> Iterator[Finding]:
    node = inventory.host.node
    if node.rdma_devices and node.memlock is not None and node.memlock < _ENOUGH_MEMLOCK:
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
    host, node = inventory.host, inventory.host.node
    if not (node.rdma_devices and host.cuda.gpus):
        return
    evidence = [f"RDMA devices: {', '.join(node.rdma_devices)}"]
    if not node.peermem and not (node.dmabuf and host.ucx.release >= (1, 14)):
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


def shared_memory(inventory: Inventory) -> Iterator[Finding]:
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
