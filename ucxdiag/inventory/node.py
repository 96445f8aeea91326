"""Reading this host's devices, kernel modules and limits from /sys and /proc."""

import errno
import fcntl
import os
import platform
import re
import resource
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from ucxdiag.model.releases import LinuxRdmaDmabuf, parse_release
from ucxdiag.model.stack import Node

_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
_CAP_IPC_LOCK = 14
_SIOCGIFADDR = 0x8915
#: The kernel writes a rate as "2.5 Gb/sec (1X SDR)".
_RATE = re.compile(r"\d+(\.\d+)?")


def describe_system() -> str:
    """Return the distribution's name, if it has one, and the kernel's release."""
    kernel = os.uname()
    described = f"{kernel.sysname} {kernel.release} {kernel.machine}"
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {described}"
    return described


def read_namespaces() -> dict[str, int]:
    """Return the identities of the namespaces that two ranks must share to use CUDA IPC."""
    paths = {kind: Path("/proc/self/ns", kind.lower()) for kind in ("PID", "IPC")}
    return {kind: path.stat().st_ino for kind, path in paths.items() if path.exists()}


def read_node(root: Path = Path("/")) -> Node:
    """Return what the kernel offers to UCX. Tests give a `root` with a made-up /sys."""
    modules = root / "sys/module"
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    rdma = sorted(root.glob("sys/class/infiniband/*"))
    interfaces = sorted(root.glob("sys/class/net/*"))
    ports = {
        f"{device.name}:{port.name}": port
        for device in rdma
        for port in sorted(device.glob("ports/*"))
    }
    states = {
        name: state
        for name, port in ports.items()
        if (state := _read_text(port / "state").rpartition(" ")[2])
    }
    node = Node(
        rdma_devices=[_describe_rdma_device(path) for path in rdma],
        rdma_names=[path.name for path in rdma],
        rdma_ports=states,
        rdma_rates={
            name: float(rate[0])
            for name, state in states.items()
            if state == "ACTIVE" and (rate := _RATE.match(_read_text(ports[name] / "rate")))
        },
        interfaces=[path.name for path in interfaces],
        idle_interfaces={path.name: why for path in interfaces if (why := _why_idle(path, root))},
        peer_registered=os.path.exists(root / "sys/kernel/mm/memory_peers/nv_mem/version"),
        peermem=next((name for name in _PEER_MEMORY_MODULES if (modules / name).exists()), None),
        dmabuf=_has_dmabuf(root),
        gdrdrv=(modules / "gdrdrv").exists() or (root / "dev/gdrdrv").exists(),
        memlock=None if memlock == resource.RLIM_INFINITY else memlock,
        memlock_waived=_may_lock_any_amount(root),
        slurm=shutil.which("srun") is not None,
        shm_writable=os.access(root / "dev/shm", os.W_OK),
    )
    with suppress(OSError):
        shm = os.statvfs(root / "dev/shm")
        if shm.f_blocks:
            node.shm_total, node.shm_free = shm.f_blocks * shm.f_frsize, shm.f_bavail * shm.f_frsize
    return node


def _describe_rdma_device(path: Path) -> str:
    model, firmware = _read_text(path / "hca_type"), _read_text(path / "fw_ver")
    details = ", ".join(filter(None, [model, f"firmware {firmware}" if firmware else None]))
    return f"{path.name} ({details})" if details else path.name


def _why_idle(interface: Path, root: Path) -> str | None:
    """Return why UCX does not use a network interface, or None if it does."""
    if _read_text(interface / "operstate") not in ("up", "unknown", ""):
        return "it is down"
    try:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCGIFADDR, os.fsencode(interface.name).ljust(40, b"\0"))
    except OSError as error:
        rows = map(str.split, _read_text(root / "proc/net/if_inet6").splitlines())
        # UCX takes no link-local address.
        has_ipv6 = any(row[-1] == interface.name and row[0][:4] != "fe80" for row in rows)
        if error.errno == errno.EADDRNOTAVAIL and not has_ipv6:
            return "it has no IP address"
    return None


def _has_dmabuf(root: Path) -> bool:
    kernel = parse_release(_read_text(root / "proc/sys/kernel/osrelease"))
    driver = _read_text(root / "proc/driver/nvidia/version")
    return LinuxRdmaDmabuf.holds_for(kernel) and "Open Kernel" in driver


def _may_lock_any_amount(root: Path) -> bool:
    capabilities = re.search(r"CapEff:\s*(\w+)", _read_text(root / "proc/self/status"))
    return bool(capabilities and int(capabilities[1], 16) >> _CAP_IPC_LOCK & 1)


def _read_text(path: Path) -> str:
    """Return a file's text, or an empty string if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
