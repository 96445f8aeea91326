"""Hydra, the launcher of MPICH and its derivatives."""

import re

from ucxdiag.launch.launchers.base import Daemon, Launcher
from ucxdiag.model.stack import Mpi

_REQUEST = re.compile(r"HYDRA_LAUNCH: (.* --proxy-id ([01])\b.*)")


def _options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    if hosts[0] == hosts[1]:
        return ["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1:2"]
    return ["-launcher", "manual", "-hosts", f"{hosts[0]}:1,{hosts[1]}:1"]


def _daemon(line: str) -> Daemon | None:
    match = _REQUEST.match(line)
    return Daemon(int(match[2]), match[1]) if match else None


LAUNCHER = Launcher(
    _options,
    _daemon,
    # Without NOLOCAL, ranks on one host use MPICH's own shared memory.
    force_ucx={"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "1"},
)
