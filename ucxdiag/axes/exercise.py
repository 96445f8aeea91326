"""The argument that every operation takes, and the steps that operations have in common."""

from collections.abc import Callable
from typing import NamedTuple

from ucxdiag.axes.buffer import Buffer, complement, pattern
from ucxdiag.axes.cuda import Context
from ucxdiag.axes.transports import Transport
from ucxdiag.axes.transports.mpi import Mpi


class Exercise(NamedTuple):
    """One rank's part in one cell: its transport, its CUDA context and its buffers."""

    transport: Transport
    context: Context
    #: An operation that frees or replaces a buffer updates this list, and calls `replaced`.
    buffers: list[Buffer]
    #: This allocates a buffer of the given size with the cell's allocator.
    allocate: Callable[[int], Buffer]
    #: The seed makes this cell's bytes differ from those of every other cell.
    seed: str = ""
    #: This is called with the size of each message before it is sent, so that a crash can name it.
    sending: Callable[[int], object] = lambda size: None
    #: This is called after `buffers` has changed.
    replaced: Callable[[], object] = lambda: None
    #: A timed operation calls this before its timed rounds, to wait until its hosts are idle, and
    #: again after them, to wait until other pairs have been timed.
    wait_for_turn: Callable[[], object] = lambda: None

    @property
    def side(self) -> int:
        """This process's place in the pair: 0 or 1."""
        return self.transport.side

    @property
    def mpi(self) -> Mpi:
        """The transport, for an operation that runs over MPI only."""
        assert isinstance(self.transport, Mpi)
        return self.transport

    @property
    def sources_and_targets(self) -> list[tuple[Buffer, Buffer]]:
        """The buffers in consecutive pairs, for an operation that has two of each size."""
        starts = range(0, len(self.buffers), 2)
        return [(self.buffers[index], self.buffers[index + 1]) for index in starts]

    def wait_for_peer(self) -> None:
        """Wait until the other side gets here, without using the transport that is under test."""
        self.transport.channel.swap()

    def begin_message(self, size: int) -> None:
        """Wait for the other side, and then record that a message of this size comes next."""
        self.wait_for_peer()
        self.sending(size)

    def pause_for_timing(self) -> None:
        """Meet the other side, and sleep until the timed rounds may begin, or other work resume."""
        self.wait_for_peer()
        self.wait_for_turn()

    def make_payload(self, size: int, sender: int, label: str = "") -> bytes:
        """Return the bytes that `sender` sends. A different label gives different bytes."""
        return pattern(f"{self.seed} {size} {sender} {label}", size)

    def prepare_buffer(self, buffer: Buffer, sender: int, label: str = "") -> bytes:
        """Fill the buffer before a transfer, and return the bytes that it should hold afterwards.

        The sender gets those bytes, and the receiver gets their complement.
        """
        expected = self.make_payload(buffer.size, sender, label)
        buffer.write(expected if self.side == sender else complement(expected))
        return expected

    def round_trip(self, buffer: Buffer, label: str = "") -> None:
        """Send the buffer in each direction, and check every byte."""
        for sender in (0, 1):
            expected = self.prepare_buffer(buffer, sender, label)
            self.begin_message(buffer.size)
            self.transport.transfer(buffer, sender)
            buffer.verify(expected)
