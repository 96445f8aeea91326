"""What an operation is given to work with: one rank's part in one cell."""

from collections.abc import Callable
from typing import NamedTuple

from ucxdiag.axes.buffer import Buffer, pattern
from ucxdiag.axes.cuda import Context
from ucxdiag.axes.transports import Transport
from ucxdiag.axes.transports.mpi import Mpi


class Exercise(NamedTuple):
    transport: Transport
    context: Context
    #: An operation that frees or replaces a buffer updates this list, and calls `replaced`.
    buffers: list[Buffer]
    #: Makes this cell's bytes unlike any other's.
    seed: str = ""
    #: Is told each message's size, in case of a crash.
    sending: Callable[[int], object] = lambda size: None
    replaced: Callable[[], object] = lambda: None

    @property
    def side(self) -> int:
        return self.transport.side

    @property
    def mpi(self) -> Mpi:
        assert isinstance(self.transport, Mpi)
        return self.transport

    @property
    def sources_and_targets(self) -> list[tuple[Buffer, Buffer]]:
        return [(self.buffers[at], self.buffers[at + 1]) for at in range(0, len(self.buffers), 2)]

    def wait_for_peer(self) -> None:
        self.transport.line.swap()

    def begin(self, size: int) -> None:
        self.wait_for_peer()
        self.sending(size)

    def data(self, size: int, sender: int, label: str = "") -> bytes:
        return pattern(f"{self.seed} {size} {sender} {label}", size)

    def load(self, buffer: Buffer, sender: int, label: str = "") -> bytes:
        """Fill the sender's buffer and poison the receiver's. Returns what both should end with."""
        expected = self.data(buffer.size, sender, label)
        (buffer.write if self.side == sender else buffer.poison)(expected)
        return expected

    def round_trip(self, buffer: Buffer, label: str = "") -> None:
        for sender in (0, 1):
            expected = self.load(buffer, sender, label)
            self.begin(buffer.size)
            self.transport.move(buffer, sender)
            buffer.verify(expected)
