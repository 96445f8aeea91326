"""A started transport, with proof of what carries its messages."""

import os

from ucxdiag.model.worker_protocol import Connected, Segments, WorkOrder
from ucxdiag.worker.allocators import host
from ucxdiag.worker.buffer import pattern
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.failures import Unavailable
from ucxdiag.worker.mapped import mapped_files
from ucxdiag.worker.tap import Tap
from ucxdiag.worker.transports import TRANSPORTS
from ucxdiag.worker.ucx.detection import Detection

_HOST_MESSAGE_BYTES = 64 << 10


class Connection:
    def __init__(self, order: WorkOrder, channel: Channel) -> None:
        self._order, self._channel = order, channel
        self.transport = TRANSPORTS[order.transport](order, channel)
        channel.idle = self.transport.progress
        channel.send(Segments([path for path in mapped_files() if path.startswith("/dev/shm/")]))
        self.tap = Tap()
        self.detection = Detection(self.tap.libucp) if self.tap.libucp else None

    def trade_host_messages(self) -> None:
        buffer = host.of_size(_HOST_MESSAGE_BYTES)
        for sender in (0, 1):
            expected = pattern(f"{self._order.seed} {sender}", buffer.size)
            if sender == self._order.side:
                buffer.write(expected)
                self.transport.send(buffer)
            else:
                buffer.poison(expected)
                self.transport.receive(buffer)
                buffer.verify(expected)

    def prove_path(self) -> None:
        """Call it after allocating: a first message creates the cache, as the cell's own would."""
        self.tap.restart()
        self.trade_host_messages()
        environment = {
            name: os.fsencode(value).decode(errors="replace")
            for name, value in sorted(os.environ.items())
            if name.startswith("UCX_") and name.isascii()
        }
        if not (self.tap.saw_messages and self.detection):
            self._close_detection()
            path = self.transport.other_path()
            self._channel.send(Connected(path=path, environment=environment))
            if self._order.require_ucx:
                raise Unavailable(f"the messages went through {path}, not through UCX")
            return
        ucx = self.detection.ucx
        self._channel.send(
            Connected(
                path="UCX",
                libucp=self.tap.libucp,
                ucx_version=ucx.version_text,
                cache_active=ucx.cache_exists(),
                environment=environment,
            )
        )
        if self.tap.libucp != ucx.path or self._order.libucp not in (None, ucx.path):
            raise Unavailable(f"the messages went through {self.tap.libucp}, not the site's UCX")

    def _close_detection(self) -> None:
        if self.detection:
            self.detection.close()
            self.detection = None

    def stop_observing(self) -> None:
        self._close_detection()
        self._channel.swap()
        self._channel.idle = None
