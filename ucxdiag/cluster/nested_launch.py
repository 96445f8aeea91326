"""The nested mpiexec or srun that gives a pair of MPI workers an MPI job of its own.

It starts only placeholders, which hand their ranks to the supervisors. mpiexec is told to print the
command line of each daemon that it wants, and that host's supervisor runs it, so no ssh is needed.
"""

import asyncio
import os
import pwd
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ucxdiag.cluster.launchers import get_launcher
from ucxdiag.cluster.messages import Start
from ucxdiag.cluster.srun import build_step_command, build_step_environment
from ucxdiag.model.stack import Mpi
from ucxdiag.process.children import Child, Consumer, Output, split_into_lines

_PLACEHOLDER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("placeholder_rank.py")))


class NestedLaunch:
    """The launcher and the daemons that one side of a pair runs, and their output."""

    def __init__(self, environment: dict[str, str], scratch: Path) -> None:
        self._scratch = scratch
        self._environment = {**environment, "TMPDIR": str(scratch)}
        self._children: list[Child] = []
        self.output = Output()

    def start_launcher(
        self, request: Start, mpi: Mpi, start_daemon_on_peer: Callable[[str], None]
    ) -> asyncio.Event:
        """Start mpiexec or srun for both sides, and return an event that is set when it ends."""
        placeholders = ["-n", "2", *_PLACEHOLDER, request.pair, *request.handoff_sockets]
        if step := request.order.step:
            self._environment |= build_step_environment(os.environ)
            # srun passes TMPDIR to the other host, which does not have the scratch directory.
            self._environment["TMPDIR"] = "/tmp"
            return self._spawn([*build_step_command(step), *placeholders], self.output.add).ended
        launcher = get_launcher(mpi)

        def on_line(line: bytes) -> None:
            daemon = launcher.parse_daemon_request(line.decode(errors="replace"))
            if daemon is None:
                self.output.add(line + b"\n")
            elif daemon.side == 0:
                self.start_daemon(daemon.command)
            else:
                start_daemon_on_peer(daemon.command)

        command = [
            mpi.mpiexec or "mpiexec",
            *launcher.build_options(mpi, request.hosts),
            *shlex.split(self._environment.get("UCXDIAG_MPIEXEC_OPTIONS", "")),
            *placeholders,
        ]
        return self._spawn(command, split_into_lines(on_line)).ended

    def start_daemon(self, command: str) -> None:
        """Run a daemon's command line on this host. A failure to start goes to the output."""
        try:
            self._spawn([_choose_shell(command), "-c", command], self.output.add)
        except OSError as error:
            self.output.add(f"{error}\n".encode())

    def _spawn(self, command: list[str], on_output: Consumer) -> Child:
        self._scratch.mkdir(exist_ok=True)
        child = Child(command, self._environment, on_output=on_output)
        self._children.append(child)
        return child

    def kill(self) -> None:
        """Kill the launcher and the daemons, and remove their files.

        A daemon that has left its process group ends by itself when it loses mpiexec.
        """
        while self._children:
            self._children.pop().kill()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _choose_shell(command: str) -> str:
    """Open MPI writes a daemon's command for the user's login shell, which may be csh."""
    with suppress(KeyError):
        if "setenv " in command:
            return pwd.getpwuid(os.getuid()).pw_shell
    return "/bin/sh"
