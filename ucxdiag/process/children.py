"""Child processes of a supervisor: started in sessions of their own, read, killed and reaped."""

import asyncio
import ctypes
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache

_PR_SET_CHILD_SUBREAPER = 36
_KEPT_BYTES = 3000
_LONGEST_LINE = 1 << 20
_running: dict[int, "Child"] = {}


@cache
def _reap_in(loop: asyncio.AbstractEventLoop) -> None:
    """Adopt and reap the orphans of killed launchers too: a container may have no init to do it."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    loop.add_signal_handler(signal.SIGCHLD, reap)


def reap() -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if child := _running.pop(ended[0], None):
                child.process.returncode = os.waitstatus_to_exitcode(ended[1])
                child.ended.set()


class Output:
    """The start and the end of what was written, however much lay between."""

    def __init__(self) -> None:
        self._head = self._tail = b""
        self._length = 0

    def add(self, chunk: bytes) -> None:
        room = _KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-_KEPT_BYTES:]
        self._length += len(chunk)

    def __str__(self) -> str:
        missing = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{missing} bytes left out]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Stream:
    """Feeds what arrives on a descriptor, which it comes to own, to a function."""

    def __init__(self, descriptor: int, consume: Callable[[bytes], None]) -> None:
        self._descriptor, self._consume = descriptor, consume
        self._loop = asyncio.get_running_loop()
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read)

    def _read(self) -> bool:
        try:
            chunk = os.read(self._descriptor, 1 << 18)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""
        if chunk:
            self._consume(chunk)
        else:
            self._loop.remove_reader(self._descriptor)
        return bool(chunk)

    def close(self) -> None:
        """Take what is waiting first. A surviving grandchild could write on for ever."""
        if self._descriptor >= 0:
            for _ in range(16):
                if not self._read():
                    break
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1


def by_line(consume: Callable[[bytes], None]) -> Callable[[bytes], None]:
    pending = b""

    def feed(chunk: bytes) -> None:
        nonlocal pending
        *lines, pending = (pending[-_LONGEST_LINE:] + chunk).split(b"\n")
        for line in lines:
            consume(line)

    return feed


class Child:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        on_output: Callable[[bytes], None],
        descriptors: Sequence[int] = (),
    ) -> None:
        _reap_in(asyncio.get_running_loop())
        reading, writing = os.pipe()
        try:
            self.process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
                pass_fds=descriptors,
                start_new_session=True,
            )
        except OSError:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        self.ended = asyncio.Event()
        self._output = Stream(reading, on_output)
        _running[self.process.pid] = self

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self._output.close()
