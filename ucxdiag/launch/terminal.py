"""Whether what a rank prints ends up on a terminal."""

import os
from contextlib import suppress
from pathlib import Path

_LAUNCHERS = ("mpiexec", "mpirun", "orterun", "prterun", "mpiexec.hydra", "mpiexec.openmpi")
_TERMINALS = ("/dev/pts/", "/dev/tty")
_ANCESTORS_SEARCHED = 3


def reaches_terminal(descriptor: int) -> bool:
    """A rank's own streams say nothing: Open MPI always gives it a terminal, and Hydra never."""
    if os.environ.get("TERM", "dumb") == "dumb":
        return False
    pid = os.getppid()
    with suppress(OSError, ValueError):
        for _ in range(_ANCESTORS_SEARCHED):
            if Path(f"/proc/{pid}/comm").read_text().strip() in _LAUNCHERS:
                return os.readlink(f"/proc/{pid}/fd/{descriptor}").startswith(_TERMINALS)
            pid = _parent_of(pid)
    return os.isatty(descriptor) and "OMPI_COMM_WORLD_RANK" not in os.environ


def _parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
