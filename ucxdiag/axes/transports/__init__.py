"""The layers that programs use to reach UCX. Each file here adds its own."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from ucxdiag.axes.allocators.frameworks import require
from ucxdiag.axes.buffer import Buffer, host_buffer, pattern
from ucxdiag.errors import Unavailable

_SPINS_BEFORE_SLEEP = 200
_HOST_MESSAGE_BYTES = 64 << 10


class Line(Protocol):
    """A way to the peer that is not under test."""

    #: Called while waiting for the peer, which may need this side's transport to make progress.
    idle: Callable[[], object] | None

    def swap(self, data: bytes = b"") -> bytes:
        """Trade some bytes. It is also a barrier."""


class Window(ABC):
    """A buffer on each side, which the other side may read and write. Both make every call."""

    @abstractmethod
    def copy(self, sender: int, *, pushed: bool) -> None:
        """The sender writes its bytes over if `pushed`, and otherwise the other side reads them."""

    @abstractmethod
    def close(self) -> None: ...


class Transport(ABC):
    """Creating one starts UCX and connects the pair."""

    def __init__(
        self, side: int, line: Line, *, timed: bool = False, threads: bool = False
    ) -> None:
        self.side, self.line, self._timed, self._threads = side, line, timed, threads
        self.connect()
        line.idle = self.progress

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def send(self, buffer: Buffer) -> None: ...

    @abstractmethod
    def receive(self, buffer: Buffer) -> None: ...

    @abstractmethod
    def progress(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def expose(self, buffer: Buffer) -> Window:
        raise NotImplementedError

    def other_path(self) -> str:
        """What carries the messages where UCX does not."""
        return "a path that does not call libucp"

    def move(self, buffer: Buffer, sender: int) -> None:
        (self.send if self.side == sender else self.receive)(buffer)

    def trade_host_messages(self, seed: str = "") -> None:
        buffer = host_buffer(_HOST_MESSAGE_BYTES)
        for sender in (0, 1):
            expected = pattern(f"{seed} {sender}", buffer.size)
            (buffer.write if self.side == sender else buffer.poison)(expected)
            self.move(buffer, sender)
            buffer.verify(expected)

    def ping_pong(self, buffer: Buffer, trips: int) -> None:
        for sender in (0, 1) * trips:
            self.move(buffer, sender)

    def take_turns(self, action: Callable[[], object]) -> None:
        """One side acts while the other makes progress, as closing an endpoint requires."""
        self.line.idle = self.progress
        for side in (0, 1):
            if side == self.side:
                action()
            self.line.swap()
        self.line.idle = None

    def wait_until(self, done: Callable[[], object]) -> None:
        """Timed transfers poll without pause; all others leave the core to other processes."""
        spins = 0
        while not done():
            spins += 1
            if self._timed or spins < _SPINS_BEFORE_SLEEP:
                os.sched_yield()
            else:
                time.sleep(0.0005)


def import_layer(package: str) -> None:
    """A package may add UCX_* variables as it loads, as it does for users, but change none."""
    ours = {name: value for name, value in os.environ.items() if name.startswith("UCX_")}
    try:
        require(package)
    except Unavailable as error:
        if "undefined symbol: uc" in str(error.__context__):
            raise Unavailable(f"{package} needs a newer UCX than the site's") from None
        raise
    os.environ.update(ours)
