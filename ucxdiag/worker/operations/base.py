"""What an operation is, and what it is given to work with."""

from collections.abc import Callable
from typing import NamedTuple

from ucxdiag.model.cell import Bandwidth
from ucxdiag.model.worker_protocol import Stage
from ucxdiag.worker.buffer import Buffer, pattern
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.cuda import Context
from ucxdiag.worker.failures import Unavailable
from ucxdiag.worker.transports.base import Transport
from ucxdiag.worker.transports.mpi import Mpi

KIB, MIB = 1 << 10, 1 << 20
#: UCX copies the first inline and the next two through its own buffers; the last is a rendezvous.
SIZES = (8, 4 * KIB, 64 * KIB, 4 * MIB)
#: A source and a target of each size.
PAIRED_SIZES = tuple(size for size in SIZES for _ in range(2))


class Exercise(NamedTuple):
    """One rank's part in one cell."""

    cell: str
    seed: str
    #: An operation that frees or replaces a buffer updates this list.
    buffers: list[Buffer]
    transport: Transport
    channel: Channel
    context: Context
    #: Reports buffers that have changed since the cell began.
    announce: Callable[[], None]

    @property
    def side(self) -> int:
        return self.transport.side

    @property
    def mpi(self) -> Mpi:
        if not isinstance(self.transport, Mpi):
            raise Unavailable("only MPI has this operation")
        return self.transport

    @property
    def sources_and_targets(self) -> list[tuple[Buffer, Buffer]]:
        return list(zip(self.buffers[::2], self.buffers[1::2], strict=True))

    def begin(self, size: int) -> None:
        """Note the size in case of a crash, and wait until the peer has checked the last one."""
        self.channel.swap()
        self.channel.send(Stage("transfer", self.cell, size))

    def data(self, size: int, sender: int, label: str = "") -> bytes:
        return pattern(f"{self.seed} {self.cell} {size} {sender} {label}", size)

    def load(self, buffer: Buffer, sender: int, label: str = "") -> bytes:
        """Fill the sender's buffer and poison the receiver's. Returns what both should end with."""
        expected = self.data(buffer.size, sender, label)
        if self.side == sender:
            buffer.write(expected)
        else:
            buffer.poison(expected)
        return expected

    def move(self, buffer: Buffer, sender: int) -> None:
        if self.side == sender:
            self.transport.send(buffer)
        else:
            self.transport.receive(buffer)


class Operation(NamedTuple):
    run: Callable[[Exercise], Bandwidth | None]
    sizes: tuple[int, ...] = SIZES
    #: Whether CUDA is shut down before the transport, with the buffers still allocated.
    resets_context: bool = False
