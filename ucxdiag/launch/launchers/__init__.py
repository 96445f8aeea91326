"""The nested mpiexec that gives each pair of MPI workers a job of its own.

It starts only stubs, and asks for daemons on other hosts by printing their command lines.
"""

from ucxdiag.launch.launchers import hydra, openmpi
from ucxdiag.launch.launchers.base import Launcher
from ucxdiag.model.stack import Mpi


def launcher_for(mpi: Mpi) -> Launcher:
    """Every MPI but Open MPI and its derivatives comes with Hydra."""
    return openmpi.LAUNCHER if mpi.vendor == "Open MPI" else hydra.LAUNCHER
