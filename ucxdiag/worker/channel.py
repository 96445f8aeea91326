"""The worker's socket to its supervisor. Standard output cannot serve, since UCX logs there."""

import os
import select
from collections.abc import Callable

import msgspec

from ucxdiag.model.worker_protocol import Event, PeerData, Ready, WorkOrder
from ucxdiag.native import load_native_library


class Channel:
    """Sends events to the supervisor, and exchanges bytes with the peer by way of it.

    The worker exits if the supervisor closes the socket.
    """

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._received = b""
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        #: Called while waiting for the peer, which may need this side's transport to make progress.
        self.idle: Callable[[], object] | None = None

    def install_crash_handler(self) -> None:
        """Have fatal signals reported on this channel.

        Call it again after any library may have installed signal handlers of its own.
        """
        load_native_library("crash").ucxdiag_report_crashes(self._descriptor)

    def send(self, event: Event) -> None:
        """Send an event to the supervisor."""
        unsent = msgspec.json.encode(event) + b"\n"
        while unsent:
            unsent = unsent[os.write(self._descriptor, unsent) :]

    def read_order(self) -> WorkOrder:
        """Return the work order, which is the supervisor's first message."""
        return msgspec.json.decode(self._read_line(), type=WorkOrder)

    def swap(self, data: bytes = b"") -> bytes:
        """Send bytes to the peer and return its own, without the transport. It is a barrier too."""
        self.send(PeerData(data))
        return msgspec.json.decode(self._read_line(), type=PeerData).data

    def wait_for_turn(self) -> None:
        """Sleep until no other pair would disturb this pair's timing, or be disturbed by it.

        Call it just after an exchange with the peer, which then needs no progress from this side.
        """
        self.send(Ready())
        self._read_line(make_progress=False)

    def _read_line(self, *, make_progress: bool = True) -> bytes:
        while b"\n" not in self._received:
            while self.idle and make_progress and not self._poll.poll(1):
                self.idle()
            chunk = os.read(self._descriptor, 1 << 16)
            if not chunk:
                os._exit(1)
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        return line
