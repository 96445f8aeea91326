"""The worker's line to its supervisor. Standard output cannot serve, since UCX logs there."""

import os
import select
from collections.abc import Callable

import msgspec

from ucxdiag.model.worker_protocol import Event, Ready, Share, WorkOrder
from ucxdiag.native import native_library


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._received = b""
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        #: Called while waiting for the peer, which may need this side's transport to make progress.
        self.idle: Callable[[], object] | None = None

    def report_crashes(self) -> None:
        """Take the fatal signals back from whichever library has just claimed them."""
        native_library("crash").ucxdiag_report_crashes(self._descriptor)

    def send(self, event: Event) -> None:
        line = msgspec.json.encode(event) + b"\n"
        while line:
            line = line[os.write(self._descriptor, line) :]

    def read_order(self) -> WorkOrder:
        return msgspec.json.decode(self._read_line(), type=WorkOrder)

    def swap(self, data: bytes = b"") -> bytes:
        """Trade some bytes with the peer without using the transport. It is also a barrier."""
        self.send(Share(data))
        return msgspec.json.decode(self._read_line(), type=Share).data

    def wait_for_turn(self) -> None:
        """Call it just after a swap, when the peer needs no progress from this side."""
        self.send(Ready())
        self._read_line(asleep=True)

    def _read_line(self, *, asleep: bool = False) -> bytes:
        while b"\n" not in self._received:
            while self.idle and not asleep and not self._poll.poll(1):
                self.idle()
            chunk = os.read(self._descriptor, 1 << 16)
            if not chunk:
                os._exit(1)
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        return line
