"""Finding the MPI launcher among this process's ancestors."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

#: The launchers that a user runs.
FRONT_ENDS = ("mpiexec", "mpirun", "orterun", "prterun", "prte", "mpiexec.hydra", "mpiexec.openmpi")
#: The daemons that start the ranks on each host.
_DAEMONS = ("orted", "prted", "hydra_pmi_proxy")
#: This leaves room for a probe, its supervisor and some wrapper scripts.
_MAX_GENERATIONS = 6


class Ancestor(NamedTuple):
    """A process above this one, and the path of its executable."""

    pid: int
    program: str


def _walk_ancestors() -> Iterator[Ancestor]:
    """Yield the ancestors, nearest first, for as long as they are this user's."""
    pid = os.getppid()
    with suppress(OSError, ValueError):
        for _ in range(_MAX_GENERATIONS):
            yield Ancestor(pid, os.readlink(f"/proc/{pid}/exe"))
            after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2]
            pid = int(after_name.split()[1])  # The state comes first, then the parent.


def find_launcher_process(names: tuple[str, ...] = (*FRONT_ENDS, *_DAEMONS)) -> Ancestor | None:
    """Return the nearest ancestor that runs one of these programs, if there is one."""
    for ancestor in _walk_ancestors():
        if os.path.basename(ancestor.program) in names:
            return ancestor
    return None
