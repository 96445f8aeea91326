"""One side's share of a nested mpiexec: the launcher itself, or its daemon on the second host."""

import asyncio
import os
import pwd
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ucxdiag.launch.children import Child, Output, by_line
from ucxdiag.launch.launchers import launcher_for
from ucxdiag.launch.messages import Start
from ucxdiag.model.stack import Mpi

_STUB = str(Path(__file__).with_name("stub.py"))


class NestedLaunch:
    def __init__(self, environment: dict[str, str], scratch: Path) -> None:
        self._scratch = scratch
        self._environment = {**environment, "TMPDIR": str(scratch)}
        self._children: list[Child] = []
        self.output = Output()

    def start(self, job: Start, mpi: Mpi, ask_peer: Callable[[str], None]) -> asyncio.Event:
        """Returns the event of mpiexec's end."""
        launcher = launcher_for(mpi)

        def read(line: bytes) -> None:
            daemon = launcher.daemon(line.decode(errors="replace"))
            if daemon is None:
                self.output.add(line + b"\n")
            elif daemon.side == 0:
                self.start_daemon(daemon.command)
            else:
                ask_peer(daemon.command)

        command = [
            mpi.mpiexec or "mpiexec",
            *launcher.options(mpi, job.hosts),
            *shlex.split(self._environment.get("UCXDIAG_MPIEXEC_OPTIONS", "")),
            *("-n", "2", sys.executable, "-I", "-S", _STUB, job.job, *job.handoffs),
        ]
        return self._spawn(command, by_line(read)).ended

    def start_daemon(self, command: str) -> None:
        try:
            self._spawn([_shell_for(command), "-c", command], self.output.add)
        except OSError as error:
            self.output.add(f"{error}\n".encode())

    def _spawn(self, command: list[str], on_output: Callable[[bytes], None]) -> Child:
        self._scratch.mkdir(exist_ok=True)
        self._children.append(Child(command, self._environment, on_output))
        return self._children[-1]

    def kill(self) -> None:
        """Daemons that have left the process group end when they lose mpiexec."""
        while self._children:
            self._children.pop().kill()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _shell_for(command: str) -> str:
    """Open MPI writes the command for the user's login shell."""
    with suppress(KeyError):
        if "setenv " in command:
            return pwd.getpwuid(os.getuid()).pw_shell
    return "/bin/sh"
