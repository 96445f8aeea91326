"""The nested mpiexec that gives each pair of MPI workers a job of its own.

It starts only stubs, which hand their place in the job to the supervisors, and it asks for daemons
on other hosts by printing their command lines.
"""

import asyncio
import os
import pwd
import re
import secrets
import shlex
import shutil
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ucxdiag.cluster.link import same_user
from ucxdiag.cluster.messages import Start
from ucxdiag.cluster.srun import step_command, step_variables
from ucxdiag.model.stack import Mpi
from ucxdiag.process.children import Child, Consumer, Output, by_line, ready

_DAEMON_REQUEST = "UCXDIAG_DAEMON"
_HYDRA_REQUEST = re.compile(r"HYDRA_LAUNCH: (.* --proxy-id ([01])\b.*)")
_STUB = str(Path(__file__).with_name("stub.py"))
_REMOTE_SHELL = str(Path(__file__).with_name("remote_shell.sh"))
_HANDOFF_SECONDS = 10


class NestedLaunch:
    """The mpiexec and the daemons that one side of a pair runs."""

    def __init__(self, environment: dict[str, str], scratch: Path) -> None:
        self._scratch = scratch
        self._environment = {**environment, "TMPDIR": str(scratch)}
        self._children: list[Child] = []
        self.output = Output()

    def start(self, job: Start, mpi: Mpi, ask_peer: Callable[[str], None]) -> asyncio.Event:
        """Returns the event of the launcher's end."""
        stubs = ["-n", "2", sys.executable, "-I", "-S", _STUB, job.job, *job.handoffs]
        if step := job.order.step:
            # The scratch directory is this host's alone.
            self._environment = {
                **self._environment,
                **step_variables(os.environ),
                "TMPDIR": "/tmp",
            }
            return self._spawn([*step_command(step), *stubs], self.output.add).ended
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
            *stubs,
        ]
        return self._spawn(command, by_line(read)).ended

    def start_daemon(self, command: str) -> None:
        try:
            self._spawn([_shell_for(command), "-c", command], self.output.add)
        except OSError as error:
            self.output.add(f"{error}\n".encode())

    def _spawn(self, command: list[str], on_output: Consumer) -> Child:
        self._scratch.mkdir(exist_ok=True)
        self._children.append(Child(command, self._environment, on_output=on_output))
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


class Identity(NamedTuple):
    """A stub's place in a nested MPI job."""

    job: str
    environment: dict[str, str]
    #: Hydra's PMI connection, where there is one.
    descriptors: list[int]
    #: The stub waits until this is closed.
    connection: socket.socket

    def release(self) -> None:
        self.connection.close()
        for descriptor in self.descriptors:
            os.close(descriptor)


class HandoffSocket:
    """Where stubs hand over their identities. stub.py is the other end."""

    def __init__(self) -> None:
        self.name = f"ucxdiag-{secrets.token_hex(8)}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen()
        self._listener.setblocking(False)

    async def serve(self, deliver: Callable[[Identity], None]) -> None:
        loop = asyncio.get_running_loop()
        with self._listener:
            async with asyncio.TaskGroup() as group:
                while True:
                    try:
                        connection, _ = await loop.sock_accept(self._listener)
                    except OSError:  # Out of descriptors, until another pair ends.
                        await asyncio.sleep(0.1)
                    else:
                        group.create_task(_receive(connection, deliver))


async def _receive(connection: socket.socket, deliver: Callable[[Identity], None]) -> None:
    loop, data = asyncio.get_running_loop(), b""
    identity = Identity("", {}, [], connection)
    try:
        if not same_user(connection):
            raise PermissionError
        async with asyncio.timeout(_HANDOFF_SECONDS):
            await ready(connection.fileno())
            identity.descriptors.extend(socket.recv_fds(connection, 1, 1)[1])
            while not data.endswith(b"\0\0"):
                if not (chunk := await loop.sock_recv(connection, 1 << 16)):
                    raise ConnectionResetError
                data += chunk
    except OSError:
        identity.release()
        return
    job, *variables = os.fsdecode(data[:-2]).split("\0")
    environment = dict(one.split("=", 1) for one in variables if "=" in one)
    deliver(identity._replace(job=job, environment=environment))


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


def _open_mpi_options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    prrte = not (mpi.version or "").startswith(("2.", "3.", "4."))
    flag, module = ("--prtemca", "ssh") if prrte else ("--mca", "rsh")
    return [
        *(flag, "plm", module),
        *(flag, f"plm_{module}_agent", "echo"),
        # This also replaces the site's own arguments for ssh, which would come before the host.
        *(flag, f"plm_{module}_args", _DAEMON_REQUEST),
        *(flag, f"plm_{module}_no_tree_spawn", "1"),
        *("--host", "localhost:2" if hosts[0] == hosts[1] else f"{hosts[0]}:1,{hosts[1]}:1"),
        *("--allow-run-as-root", "--bind-to", "none"),
    ]


def _ssh_daemon(line: str) -> Daemon | None:
    word, _, rest = line.partition(" ")
    # What would have been ssh's arguments: the host, then the command.
    return Daemon(1, rest.partition(" ")[2]) if word == _DAEMON_REQUEST else None


OPEN_MPI = Launcher(
    _open_mpi_options,
    _ssh_daemon,
    force_ucx={
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_osc": "ucx",
        # Without these, it declines UCX on any host that has no Mellanox adapter.
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
    },
)


def _hydra_options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    if hosts[0] == hosts[1]:
        return ["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1:2"]
    return ["-launcher", "manual", "-hosts", f"{hosts[0]}:1,{hosts[1]}:1"]


def _hydra_daemon(line: str) -> Daemon | None:
    match = _HYDRA_REQUEST.match(line)
    return Daemon(int(match[2]), match[1]) if match else None


HYDRA = Launcher(
    _hydra_options,
    _hydra_daemon,
    # Without NOLOCAL, ranks on one host use MPICH's own shared memory.
    force_ucx={"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "1"},
)


def _intel_options(mpi: Mpi, hosts: tuple[str, str]) -> list[str]:
    alike = ["-genv", "I_MPI_PIN", "off"]
    if hosts[0] == hosts[1]:
        return [*alike, "-launcher", "fork"]
    remote_shell = ["-launcher", "ssh", "-launcher-exec", _REMOTE_SHELL]
    return [*alike, *remote_shell, "-hosts", ",".join(hosts), "-ppn", "1"]


#: It reaches UCX only through libfabric's mlx provider, which needs a Mellanox adapter. So this
#: only keeps it off its own shared memory, and the cells say what carried them.
INTEL = Launcher(_intel_options, _ssh_daemon, force_ucx={"I_MPI_FABRICS": "ofi"})


def launcher_for(mpi: Mpi) -> Launcher:
    """Every other MPI comes with MPICH's Hydra."""
    return {"Open MPI": OPEN_MPI, "Intel MPI": INTEL}.get(mpi.vendor or "", HYDRA)


def library_environment(mpi: Mpi) -> dict[str, str]:
    """Makes a worker's mpi4py load the library that the survey found."""
    return {"MPI4PY_LIBMPI": mpi.path} if mpi.path else {}
