"""The interface to a library through which programs reach UCX. Each module here implements it."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from ucxdiag.axes.buffer import Buffer, complement, host_buffer, pattern
from ucxdiag.axes.libraries import require
from ucxdiag.errors import Unavailable

_SPINS_BEFORE_SLEEP = 200
_HOST_MESSAGE_BYTES = 64 << 10


class ControlChannel(Protocol):
    """A connection between the two sides of a pair that does not use the transport under test."""

    #: This is called while waiting for the peer, which may need this side's transport to progress.
    idle: Callable[[], object] | None

    def swap(self, data: bytes = b"") -> bytes:
        """Send bytes to the peer and return the bytes that it sent. This is also a barrier."""


class Window(ABC):
    """A buffer on each side that the other side may read and write. Both sides make every call."""

    @abstractmethod
    def copy(self, sender: int, *, use_put: bool) -> None:
        """Copy the sender's buffer to the other side's, by a put or else by that side's get."""

    @abstractmethod
    def close(self) -> None:
        """End the other side's access to the buffer."""


class Transport(ABC):
    """One side of a connected pair of processes. Creating it starts UCX and connects the pair.

    `side` is 0 or 1. With `timed`, waiting never sleeps. With `threads`, any thread may send.
    """

    #: False where GPU memory moves only by puts and gets, and `send` is for host messages.
    sends_gpu_memory = True

    def __init__(
        self, side: int, channel: ControlChannel, *, timed: bool = False, threads: bool = False
    ) -> None:
        self.side, self.channel, self._timed, self._threads = side, channel, timed, threads
        self.connect()
        channel.idle = self.progress

    @abstractmethod
    def connect(self) -> None:
        """Start UCX and connect to the peer."""

    @abstractmethod
    def send(self, buffer: Buffer) -> None:
        """Send the buffer to the peer, and wait until the send is complete."""

    @abstractmethod
    def receive(self, buffer: Buffer) -> None:
        """Wait for the peer's next message, and receive it into the buffer."""

    @abstractmethod
    def progress(self) -> None:
        """Let the library advance its outstanding transfers, without blocking."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect and shut the library down. Both sides must call this."""

    def expose(self, buffer: Buffer) -> Window:
        """Open the buffer to the peer's puts and gets, in a transport that has those."""
        raise NotImplementedError

    def describe_non_ucx_path(self) -> str:
        """Describe what carried the messages, for a run in which they did not reach UCX."""
        return "a path that does not call libucp"

    def transfer(self, buffer: Buffer, sender: int) -> None:
        """Send the buffer if this side is the sender, and otherwise receive into it."""
        action = self.send if self.side == sender else self.receive
        action(buffer)

    def exchange_host_messages(self, seed: str = "") -> None:
        """Send a message from host memory in each direction, and check every byte."""
        buffer = host_buffer(_HOST_MESSAGE_BYTES)
        for sender in (0, 1):
            expected = pattern(f"{seed} {sender}", buffer.size)
            buffer.write(expected if self.side == sender else complement(expected))
            self.transfer(buffer, sender)
            buffer.verify(expected)

    def ping_pong(self, buffer: Buffer, trips: int) -> None:
        """Send the buffer from side 0 to side 1 and back, `trips` times."""
        for sender in (0, 1) * trips:
            self.transfer(buffer, sender)

    def take_turns(self, action: Callable[[], object]) -> None:
        """Run an action on each side in turn, while the other side's transport makes progress.

        Closing an endpoint needs this.
        """
        self.channel.idle = self.progress
        for side in (0, 1):
            if side == self.side:
                action()
            self.channel.swap()
        self.channel.idle = None

    def wait_until(self, done: Callable[[], object]) -> None:
        """Poll until `done` returns a true value.

        A timed transport never sleeps. Any other soon does, to leave the core to other processes.
        """
        spins = 0
        while not done():
            spins += 1
            if self._timed or spins < _SPINS_BEFORE_SLEEP:
                os.sched_yield()
            else:
                time.sleep(0.0005)

    def progress_until(self, done: Callable[[], object]) -> None:
        """Make progress until `done` returns a true value."""

        def poll() -> object:
            self.progress()
            return done()

        self.wait_until(poll)


def import_transport_package(package: str) -> None:
    """Import a transport's package, and undo its changes to UCX_* variables that were already set.

    Variables that the package adds are kept, since its users get those too.
    """
    settings = {name: value for name, value in os.environ.items() if name.startswith("UCX_")}
    try:
        require(package)
    except Unavailable as error:
        if "undefined symbol: uc" in str(error.__context__):
            raise Unavailable(f"{package} needs a newer UCX than the site's") from None
        raise
    os.environ.update(settings)
