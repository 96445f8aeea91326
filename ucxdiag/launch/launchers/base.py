"""What ucxdiag needs to know of a launcher."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ucxdiag.model.stack import Mpi


class Daemon(NamedTuple):
    #: Which side of the pair has to start it.
    side: int
    command: str


class Launcher(NamedTuple):
    #: mpiexec's options for one rank on each of two hosts, which may be the same.
    options: Callable[[Mpi, tuple[str, str]], list[str]]
    #: The daemon that a line of mpiexec's output asks for, if any.
    daemon: Callable[[str], Daemon | None]
    #: Variables that make this MPI use UCX or fail.
    force_ucx: Mapping[str, str]
