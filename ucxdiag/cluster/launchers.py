"""What differs between the mpiexec of each MPI, when it starts a pair's nested job."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ucxdiag.model.releases import OpenMpiUsesOrte, parse_release
from ucxdiag.model.stack import Mpi

#: The first word of the line that is printed where mpiexec would have run ssh.
_DAEMON_REQUEST = "UCXDIAG_DAEMON"
_HYDRA_REQUEST = re.compile(r"HYDRA_LAUNCH: (.* --proxy-id ([01])\b.*)")
_REMOTE_SHELL = str(Path(__file__).with_name("remote_shell.sh"))


class DaemonRequest(NamedTuple):
    """A daemon that mpiexec wants to have started."""

    #: Which side of the pair has to start it.
    side: int
    command: str


class Launcher(NamedTuple):
    """How to drive one kind of mpiexec."""

    #: Returns mpiexec's options for one rank on each of two hosts, which may be the same.
    build_options: Callable[[Mpi, tuple[str, str]], list[str]]
    #: Returns the daemon that a line of mpiexec's output asks for, if any.
    parse_daemon_request: Callable[[str], DaemonRequest | None]
    #: Variables that make this MPI use UCX or fail.
    force_ucx: Mapping[str, str]


def _build_open_mpi_options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    uses_orte = OpenMpiUsesOrte.holds_for(parse_release(mpi.version))
    flag, module = ("--mca", "rsh") if uses_orte else ("--prtemca", "ssh")
    return [
        *(flag, "plm", module),
        *(flag, f"plm_{module}_agent", "echo"),
        # This also replaces the site's own arguments for ssh, which would come before the host.
        *(flag, f"plm_{module}_args", _DAEMON_REQUEST),
        *(flag, f"plm_{module}_no_tree_spawn", "1"),
        *("--host", "localhost:2" if hosts[0] == hosts[1] else f"{hosts[0]}:1,{hosts[1]}:1"),
        *("--allow-run-as-root", "--bind-to", "none"),
    ]


def _parse_ssh_request(line: str) -> DaemonRequest | None:
    word, _, rest = line.partition(" ")
    # The rest of the line would have been ssh's arguments.
    _host, _, command = rest.partition(" ")
    return DaemonRequest(1, command) if word == _DAEMON_REQUEST else None


OPEN_MPI = Launcher(
    _build_open_mpi_options,
    _parse_ssh_request,
    force_ucx={
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_osc": "ucx",
        # Without these, Open MPI declines UCX on any host that has no Mellanox adapter.
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
    },
)


def _build_hydra_options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    if hosts[0] == hosts[1]:
        return ["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1:2"]
    return ["-launcher", "manual", "-hosts", f"{hosts[0]}:1,{hosts[1]}:1"]


def _parse_hydra_request(line: str) -> DaemonRequest | None:
    match = _HYDRA_REQUEST.match(line)
    return DaemonRequest(int(match[2]), match[1]) if match else None


HYDRA = Launcher(
    _build_hydra_options,
    _parse_hydra_request,
    # Without NOLOCAL, ranks on one host use MPICH's own shared memory.
    force_ucx={"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "1"},
)


def _build_intel_options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    unpinned = ["-genv", "I_MPI_PIN", "off"]
    if hosts[0] == hosts[1]:
        return [*unpinned, "-launcher", "fork"]
    remote_shell = ["-launcher", "ssh", "-launcher-exec", _REMOTE_SHELL]
    return [*unpinned, *remote_shell, "-hosts", ",".join(hosts), "-ppn", "1"]


#: Intel MPI reaches UCX only through libfabric's mlx provider, which needs a Mellanox adapter. So
#: the variable only keeps it off its own shared memory, and each cell says what carried it.
INTEL = Launcher(_build_intel_options, _parse_ssh_request, force_ucx={"I_MPI_FABRICS": "ofi"})


def selects_ucx(name: str, value: str) -> bool:
    """Whether a setting is one of those with which the matrix itself makes an MPI use UCX."""
    return any(launcher.force_ucx.get(name) == value for launcher in (OPEN_MPI, HYDRA, INTEL))


def get_launcher(mpi: Mpi) -> Launcher:
    """Return the launcher of an MPI. All but Open MPI and Intel MPI come with MPICH's Hydra."""
    return {"Open MPI": OPEN_MPI, "Intel MPI": INTEL}.get(mpi.vendor or "", HYDRA)
