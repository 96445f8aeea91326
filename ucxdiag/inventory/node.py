"""Facts about this host that the kernel gives for the asking."""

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

from ucxdiag.model.stack import Node

_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
#: The first Linux whose RDMA drivers can register a dma-buf.
_DMABUF_KERNEL = (5, 12)
_CAP_IPC_LOCK = 14
_SIOCGIFADDR = 0x8915


def describe_system() -> str:
    kernel = os.uname()
    described = f"{kernel.sysname} {kernel.release} {kernel.machine}"
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {described}"
    return described


def read_node(root: Path = Path("/")) -> Node:
    modules = root / "sys/module"
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    rdma = sorted(root.glob("sys/class/infiniband/*"))
    interfaces = sorted(root.glob("sys/class/net/*"))
    node = Node(
        rdma_devices=[_rdma_device(path) for path in rdma],
        rdma_names=[path.name for path in rdma],
        rdma_ports={
            f"{device.name}:{port.name}": state
            for device in rdma
            for port in sorted(device.glob("ports/*"))
            if (state := _text(port / "state").rpartition(" ")[2])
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


def _rdma_device(path: Path) -> str:
    firmware = _text(path / "fw_ver")
    details = ", ".join(
        filter(None, [_text(path / "hca_type"), firmware and f"firmware {firmware}"])
    )
    return f"{path.name} ({details})" if details else path.name


def _why_idle(interface: Path, root: Path) -> str | None:
    if _text(interface / "operstate") not in ("up", "unknown", ""):
        return "it is down"
    try:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCGIFADDR, os.fsencode(interface.name).ljust(40, b"\0"))
    except OSError as error:
        rows = map(str.split, _text(root / "proc/net/if_inet6").splitlines())
        # UCX takes no link-local address.
        has_ipv6 = any(row[-1] == interface.name and row[0][:4] != "fe80" for row in rows)
        if error.errno == errno.EADDRNOTAVAIL and not has_ipv6:
            return "it has no IP address"
    return None


def _has_dmabuf(root: Path) -> bool:
    kernel = tuple(map(int, re.findall(r"\d+", _text(root / "proc/sys/kernel/osrelease"))[:2]))
    return kernel >= _DMABUF_KERNEL and "Open Kernel" in _text(root / "proc/driver/nvidia/version")


def _may_lock_any_amount(root: Path) -> bool:
    held = re.search(r"CapEff:\s*(\w+)", _text(root / "proc/self/status"))
    return bool(held and int(held[1], 16) >> _CAP_IPC_LOCK & 1)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
