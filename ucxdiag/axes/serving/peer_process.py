"""A process that takes a worker's place towards the other side, so that it can be killed."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from ucxdiag.axes.transports import ControlChannel
from ucxdiag.errors import Corrupt, Unavailable

_PR_SET_PDEATHSIG = 1


def build_python_command(function: Callable[[], None]) -> list[str]:
    """Return the command that calls one of our functions in a new process."""
    name = function.__name__
    return [sys.executable, "-P", "-u", "-c", f"from {function.__module__} import {name}; {name}()"]


class PeerProcess:
    """The worker's end of such a process. `main` runs in it, and creates a `WorkerLink`."""

    def __init__(self, main: Callable[[], None], channel: ControlChannel, order: object) -> None:
        # This module is slow to import, and no other operation needs it.
        from multiprocessing import Pipe

        self._channel = channel
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(build_python_command(main), stdin=theirs.fileno())
        self._pipe.send(order)

    def run_to_pause(self) -> None:
        """Let the process go on until it next pauses, and relay its swaps with the other side."""
        reply = None
        while True:
            try:
                self._pipe.send(reply)
                message = self._pipe.recv()
            except (EOFError, OSError):
                status = self._process.wait()
                how = signal.strsignal(-status) if status < 0 else f"status {status}"
                raise RuntimeError(f"the peer's process ended by itself ({how})") from None
            if message is None:
                return
            if isinstance(message, Exception):
                raise message
            reply = self._channel.swap(message)

    def kill(self) -> None:
        """End the process with SIGKILL, and wait until it is gone."""
        self._process.kill()
        self._process.wait()
        self._pipe.close()


class WorkerLink:
    """The process's own end: its `ControlChannel` to the other side, by way of the worker."""

    idle: "Callable[[], object] | None" = None

    def __init__(self) -> None:
        from multiprocessing.connection import Connection

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_size_t(signal.SIGKILL))
        self._pipe = Connection(0)
        #: What the worker gave to `PeerProcess`.
        self.order: Any = self._pipe.recv()
        self._pipe.recv()

    def swap(self, data: bytes = b"") -> bytes:
        """Send bytes to the other side, and return its own."""
        return bytes(self._ask(data))

    def pause(self) -> None:
        """Make the worker's `run_to_pause` return, and wait for its next call."""
        self._ask(None)

    def fail(self, error: Exception) -> None:
        """Make the worker raise this error, and exit."""
        # These decide the verdict. Others may be of classes that cannot be pickled.
        if not isinstance(error, (Corrupt, Unavailable, MemoryError)):
            error = RuntimeError(f"in the peer's process, {type(error).__name__}: {error}")
        self._pipe.send(error)
        os._exit(1)

    def _ask(self, message: "bytes | None") -> Any:
        self._pipe.send(message)
        while self.idle and not self._pipe.poll(0.001):
            self.idle()
        return self._pipe.recv()
