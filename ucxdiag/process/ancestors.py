"""The launcher above this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

#: What a user types, and what starts the ranks on each host.
FRONT_ENDS = ("mpiexec", "mpirun", "orterun", "prterun", "prte", "mpiexec.hydra", "mpiexec.openmpi")
_DAEMONS = ("orted", "prted", "hydra_pmi_proxy")
#: Room for a probe, its supervisor and some wrapper scripts.
_MOST_GENERATIONS = 6


class Ancestor(NamedTuple):
    pid: int
    program: str


def ancestors() -> Iterator[Ancestor]:
    """Nearest first, for as long as they are this user's."""
    pid = os.getppid()
    with suppress(OSError, ValueError):
        for _ in range(_MOST_GENERATIONS):
            yield Ancestor(pid, os.readlink(f"/proc/{pid}/exe"))
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def launcher_process(names: tuple[str, ...] = (*FRONT_ENDS, *_DAEMONS)) -> Ancestor | None:
    return next((one for one in ancestors() if os.path.basename(one.program) in names), None)
