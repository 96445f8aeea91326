"""Child processes: started, read, stopped and reaped, all on the running event loop."""

import asyncio
import ctypes
import io
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import BinaryIO, TypeAlias

#: A function that is given a child's output as it arrives.
Consumer: TypeAlias = Callable[[bytes], object]

#: In a command, this word is replaced by the descriptor of the child's end of its socket.
CHANNEL = "\0channel"
#: The start of a command that runs our own code. -P keeps the working directory off sys.path.
#: -u turns off the buffers of C's stdio as well as Python's. UCX flushes nothing but its errors,
#: so its other output would otherwise arrive late, or be lost in a crash or a kill.
PYTHON = (sys.executable, "-P", "-u")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MAX_LINE_BYTES = 1 << 20
_prctl = ctypes.CDLL(None).prctl
_running: dict[int, "Child"] = {}


class Child:
    """A child process. Creating it starts the process, or raises OSError.

    `on_output` gets both of its output streams, and `on_message` what it writes to its CHANNEL.
    The child leads a new session, and signals go to its whole process group. An `attached` child
    stays in this process's group instead, and dies with this process. With `own_streams`, the
    child inherits this process's standard streams.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        on_output: Consumer | None = None,
        on_message: Consumer | None = None,
        stdin: int | None = None,
        descriptors: Sequence[int] = (),
        cwd: str | None = None,
        attached: bool = False,
        own_streams: bool = False,
    ) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, reap)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self.ended = asyncio.Event()
        self.output, self.channel = Stream(), Stream()
        self._attached, self._killed = attached, False
        with ExitStack() as childs_ends, ExitStack() as on_failure:
            on_failure.callback(self._close)
            output = subprocess.DEVNULL
            if on_output:
                ours, output = os.pipe()
                childs_ends.callback(os.close, output)
                self.output.open(ours, on_output)
            if on_message:
                ours, theirs = (end.detach() for end in socket.socketpair())
                childs_ends.callback(os.close, theirs)
                self.channel.open(ours, on_message)
                command = [str(theirs) if word == CHANNEL else word for word in command]
                descriptors = [theirs, *descriptors]
            self._process = subprocess.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL if stdin is None and not own_streams else stdin,
                stdout=None if own_streams else output,
                stderr=None if own_streams else output,
                pass_fds=descriptors,
                start_new_session=not attached,
                preexec_fn=partial(_die_with, os.getpid()) if attached else None,
            )
            on_failure.pop_all()
        self.pid = self._process.pid
        _running[self.pid] = self

    @property
    def status(self) -> int | None:
        """The exit status, which is negative for a signal; None while the child runs."""
        return self._process.returncode

    async def wait(self, seconds: float | None = None) -> int | None:
        """Wait for the child to end, and return its status; None if the time ran out."""
        await wait_for_any(self.ended, seconds=seconds)
        return self.status

    def join(self, seconds: float | None = None) -> None:
        """Wait for the child and block the loop, so that no cancellation cuts a clean-up short."""
        with suppress(subprocess.TimeoutExpired):
            _record_exit(self.pid, self._process.wait(seconds))

    async def stop(self, grace: float) -> None:
        """Send SIGTERM, then SIGKILL once the output has closed or `grace` seconds have passed."""
        try:
            if self.status is None:
                self._signal(signal.SIGTERM)
            # A wrapper script can end before its launcher, or its `tee`, has.
            await wait_for_any(self.output.ended, seconds=grace)
        finally:
            self.kill()

    def kill(self) -> None:
        """Send SIGKILL, read the last of the child's output, and close its streams.

        Call it even for a child that has ended.
        """
        if not self._killed:
            self._killed = True
            self._signal(signal.SIGKILL)
            self._close()

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            if not self._attached:
                os.killpg(self.pid, number)
            elif self.status is None:
                os.kill(self.pid, number)

    def _close(self) -> None:
        self.output.close()
        self.channel.close()


def list_inherited_descriptors() -> list[int]:
    """Return the descriptors beyond the standard three that this process was started with."""
    inherited = []
    for number in map(int, os.listdir("/proc/self/fd")):
        # Python marks every descriptor that it opens as not inheritable.
        with suppress(OSError):
            if number > 2 and os.get_inheritable(number):
                inherited.append(number)
    return inherited


def _die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans() -> None:
    """Become the parent of killed launchers' orphans, as a container may have no init for them."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> None:
    """Collect the status of every child that has ended."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            _record_exit(ended[0], os.waitstatus_to_exitcode(ended[1]))


def _record_exit(pid: int, status: int) -> None:
    if child := _running.pop(pid, None):
        child._process.returncode = status
        child.ended.set()


class Stream:
    """This process's end of a child's pipe or socket. It feeds what arrives to a function."""

    def __init__(self) -> None:
        #: Set when no more output can arrive.
        self.ended = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._descriptor = -1

    def open(self, descriptor: int, consume: Consumer) -> None:
        """Take the descriptor over, and pass all that arrives on it to `consume`."""
        self._descriptor, self._consume = descriptor, consume
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read)

    def send(self, data: bytes) -> None:
        """Write a short message to the child, without blocking."""
        with suppress(OSError):  # The child has died, which its status will show.
            os.write(self._descriptor, data)

    def close(self) -> None:
        """Read what is waiting, and close the descriptor."""
        if self._descriptor >= 0:
            # The reads are limited, since a surviving grandchild could write on for ever.
            for _ in range(16):
                if not self._read():
                    break
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1
        self.ended.set()

    def _read(self) -> bool:
        """Read once, and return whether there was any data."""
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
            self.ended.set()
        return bool(chunk)


class Output:
    """A child's output, cut to a limited size.

    It keeps `head` bytes of the start, where the first error is, and `tail` bytes of the end, where
    the crash is. With a `file`, the start is written there as it comes, and the rest by `finish`.
    """

    def __init__(
        self,
        file: BinaryIO | None = None,
        *,
        head: int = 3000,
        tail: int = 3000,
        gap: str = "[{} bytes left out]",
    ) -> None:
        self.tail = bytearray()
        self._memory = io.BytesIO()
        self._file = file or self._memory
        self._head_limit, self._tail_limit, self._gap = head, tail, gap
        self._length = 0

    def add(self, chunk: bytes) -> None:
        """Take the next piece of output."""
        room = max(0, self._head_limit - self._length)
        self._file.write(chunk[:room])
        self.tail += chunk[room:]
        del self.tail[: -self._tail_limit]
        self._length += len(chunk)

    def finish(self) -> None:
        """Write the end of the output to the file."""
        self._file.write(self._format_tail())

    def __str__(self) -> str:
        return (self._memory.getvalue() + self._format_tail()).decode(errors="replace")

    def _format_tail(self) -> bytes:
        missing = self._length - self._head_limit - len(self.tail)
        gap = f"\n{self._gap.format(missing)}\n" if missing > 0 else ""
        return gap.encode() + self.tail


def split_into_lines(consume: Consumer) -> Consumer:
    """Return a consumer that passes each complete line to `consume`, without its newline."""
    pending = b""

    def feed(chunk: bytes) -> None:
        nonlocal pending
        *lines, pending = (pending[-_MAX_LINE_BYTES:] + chunk).split(b"\n")
        for line in lines:
            consume(line)

    return feed


async def wait_for_any(*events: asyncio.Event, seconds: float | None = None) -> bool:
    """Wait until any of the events is set, and return whether that happened in time."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
    return any(event.is_set() for event in events)


async def wait_until_ready(descriptor: int, *, to_write: bool = False) -> None:
    """Wait until a read, or a write, would not block."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    try:
        (loop.add_writer if to_write else loop.add_reader)(descriptor, event.set)
    except PermissionError:  # epoll refuses what never blocks, such as /dev/null.
        return
    try:
        await event.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)
