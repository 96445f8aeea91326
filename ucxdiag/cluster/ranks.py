"""This process's rank according to its launcher, and whether its output reaches a terminal."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ucxdiag.errors import UserError
from ucxdiag.process.ancestors import FRONT_ENDS, find_launcher_process

#: Each launcher's names for the rank, the job's size and the number of ranks on this host. The
#: innermost comes first, since mpiexec inside a Slurm job leaves Slurm's variables in place.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    # A batch script has SLURM_PROCID too, but only a step has a task count.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""),
)
_TERMINALS = ("/dev/pts/", "/dev/tty")


class Master(NamedTuple):
    """Where rank 0 listens, in a job whose ranks are all given MASTER_ADDR and MASTER_PORT."""

    address: str
    port: int
    token: str
    #: The seconds for which each rank waits for the others.
    join_seconds: int


class RankInfo(NamedTuple):
    """A process's rank, and what its launcher says of the job. The default is no launcher."""

    rank: int = 0
    size: int = 1
    #: Whether all ranks are known to be on this host.
    one_host: bool = True
    master: Master | None = None


def read_rank_info(environment: Mapping[str, str]) -> RankInfo:
    """Return the rank that mpiexec or srun gave to the process with this environment."""
    for rank, size, local_size in _VARIABLES:
        # The shell of `srun --pty` is told of tasks that will never run this command.
        interactive = "SLURM_PTY_PORT" in environment and rank == "SLURM_PROCID"
        if rank in environment and size in environment and not interactive:
            if local_size in environment:
                one_host = environment[local_size] == environment[size]
            else:
                one_host = environment.get("SLURM_STEP_NUM_NODES") == "1"
            try:
                return RankInfo(int(environment[rank]), int(environment[size]), one_host)
            except ValueError:
                raise UserError(f"the launcher's {rank} or {size} is not a number") from None
    return RankInfo()


def reaches_terminal(descriptor: int) -> bool:
    """Whether what this process writes to a standard stream ends up on a terminal.

    Under mpiexec, it is the launcher's stream that tells: Open MPI always gives a rank a terminal,
    and Hydra never does.
    """
    if os.environ.get("TERM", "dumb") == "dumb":
        return False
    if launcher := find_launcher_process(FRONT_ENDS):
        with suppress(OSError):
            return os.readlink(f"/proc/{launcher.pid}/fd/{descriptor}").startswith(_TERMINALS)
    return os.isatty(descriptor) and "OMPI_COMM_WORLD_RANK" not in os.environ
