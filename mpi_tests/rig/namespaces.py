"""A set of Linux namespaces with no name, which ends with the process that made it."""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
import time
from functools import cache
from pathlib import Path

from .cache import require
from .errors import MissingPrerequisite, RigError

_KINDS = ("--net", "--uts", "--ipc", "--mount")
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_SIOCADDRT, _RTF_UP = 0x890B, 1


@cache
def require_namespaces() -> None:
    """Raise MissingPrerequisite unless this process may create namespaces and mount in them."""
    for program in ("unshare", "nsenter", "mount"):
        require(program, "to make namespaces (Debian: util-linux and mount)")
    if subprocess.run(["unshare", *_KINDS, "true"], stderr=subprocess.DEVNULL).returncode:
        raise MissingPrerequisite("this test needs root, with the right to create namespaces")


def enter_private_network(*, route_all: bool = False) -> None:
    """Give this process a network with loopback alone, if it has the right to.

    With `route_all`, loopback is also the route to every other address, none of which answers.
    """
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            # Some UCX builds pass over a default route, so there is one for each half.
            for first_byte in (0, 128) if route_all else ():
                name = ctypes.create_string_buffer(b"lo")
                target, gateway, mask = (
                    struct.pack("H2xB11x", socket.AF_INET, byte) for byte in (first_byte, 0, 128)
                )
                rest = struct.pack("H30xP24x", _RTF_UP, ctypes.addressof(name))
                # This is a struct rtentry.
                fcntl.ioctl(any_socket, _SIOCADDRT, bytes(8) + target + gateway + mask + rest)


class Namespaces:
    """A private network, host name, System V IPC and mount table.

    Files and process ids are shared with the machine.
    """

    def __init__(self) -> None:
        require_namespaces()
        # The holder lives until its input closes, so even a killed test run leaves no namespace.
        self._holder = subprocess.Popen(
            ["unshare", *_KINDS, "sh", "-c", "echo; read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._holder.stdout is not None
        if not self._holder.stdout.readline():
            self._holder.communicate()
            raise RigError("could not create namespaces")
        self.pid = self._holder.pid
        self._identity = os.readlink(f"/proc/{self.pid}/ns/net")

    @property
    def enter(self) -> list[str]:
        """The words to put before a command to run it inside, starting in the root folder."""
        return ["nsenter", "--target", str(self.pid), *_KINDS]

    def shell(self, script: str) -> None:
        """Run a shell script inside, and raise RigError if it fails."""
        done = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True)
        if done.returncode:
            raise RigError(f"could not set up a test host: {done.stderr.strip()}")

    def processes(self) -> list[int]:
        """Return the ids of the processes inside, except the one that holds the namespaces."""
        inside = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(entry / "ns/net") == self._identity and int(entry.name) != self.pid:
                    inside.append(int(entry.name))
        return inside

    def kill_processes(self) -> None:
        """Kill the processes inside, and wait until they have gone."""
        while pids := self.processes():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)

    def close(self) -> None:
        """Kill the processes inside, and release the namespaces."""
        # Once the holder has gone, another namespace may be given the same identity.
        if self._holder.returncode is None:
            self.kill_processes()
            self._holder.communicate()
