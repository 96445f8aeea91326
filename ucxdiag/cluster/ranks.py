"""Where a launcher says that this process stands in its job, and where its output goes."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ucxdiag.errors import UserError
from ucxdiag.process.ancestors import FRONT_ENDS, launcher_process

#: Innermost launcher first: mpiexec inside a Slurm job leaves Slurm's variables in place.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    # A batch script has SLURM_PROCID too, but only a step has a task count.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""),
)
_TERMINALS = ("/dev/pts/", "/dev/tty")


class Master(NamedTuple):
    """Where rank 0 listens, for ranks that were all told beforehand."""

    address: str
    port: int
    token: str
    #: Seconds for which each waits for the others.
    patience: int


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    one_host: bool = True
    master: Master | None = None


def place_in_job(environment: Mapping[str, str]) -> Place:
    for rank, size, local_size in _VARIABLES:
        # The shell of `srun --pty` is told of tasks that will never run this command.
        interactive = "SLURM_PTY_PORT" in environment and rank == "SLURM_PROCID"
        if rank in environment and size in environment and not interactive:
            if local_size in environment:
                one_host = environment[local_size] == environment[size]
            else:
                one_host = environment.get("SLURM_STEP_NUM_NODES") == "1"
            try:
                return Place(int(environment[rank]), int(environment[size]), one_host)
            except ValueError:
                raise UserError(f"the launcher's {rank} or {size} is not a number") from None
    return Place()


def reaches_terminal(descriptor: int) -> bool:
    """A rank's own streams say nothing: Open MPI always gives it a terminal, and Hydra never."""
    if os.environ.get("TERM", "dumb") == "dumb":
        return False
    if launcher := launcher_process(FRONT_ENDS):
        with suppress(OSError):
            return os.readlink(f"/proc/{launcher.pid}/fd/{descriptor}").startswith(_TERMINALS)
    return os.isatty(descriptor) and "OMPI_COMM_WORLD_RANK" not in os.environ
