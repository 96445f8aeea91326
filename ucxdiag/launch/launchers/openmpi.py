"""Open MPI 4 and 5."""

from ucxdiag.launch.launchers.base import Daemon, Launcher
from ucxdiag.model.stack import Mpi

_WORD = "UCXDIAG_DAEMON"


def _options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    prrte = not (mpi.version or "").startswith(("2.", "3.", "4."))
    flag, module = ("--prtemca", "ssh") if prrte else ("--mca", "rsh")
    return [
        *(flag, "plm", module),
        *(flag, f"plm_{module}_agent", f"echo {_WORD}"),
        *(flag, f"plm_{module}_no_tree_spawn", "1"),
        *("--host", "localhost:2" if hosts[0] == hosts[1] else f"{hosts[0]}:1,{hosts[1]}:1"),
        *("--allow-run-as-root", "--bind-to", "none"),
    ]


def _daemon(line: str) -> Daemon | None:
    word, _, rest = line.partition(" ")
    # What would have been ssh's arguments: the host, then the command.
    return Daemon(1, rest.partition(" ")[2]) if word == _WORD else None


LAUNCHER = Launcher(
    _options,
    _daemon,
    force_ucx={
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_osc": "ucx",
        # Without these, it declines UCX on any host that has no Mellanox adapter.
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
    },
)
