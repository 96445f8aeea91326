"""A started transport, with proof of what carries its messages."""

import ctypes
import os
from collections.abc import Sequence

from ucxdiag.axes import OPERATIONS, TRANSPORTS
from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.transports import Transport, import_layer
from ucxdiag.axes.transports.ucp import load_libucp
from ucxdiag.errors import Unavailable
from ucxdiag.model.worker_protocol import Connected, Segments, WorkOrder
from ucxdiag.native import mapped_files, mapped_libraries, native_library, prepare_mpi4py
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.detection import Detection


class Tap:
    """Counts the messages that the transport hands to UCX. native/tap.c says how."""

    def __init__(self, direct: str | None) -> None:
        """`direct` is the libucp that the transport calls through ctypes, past any tap."""
        self._direct, self._largest = direct, 0
        self._library = native_library("tap")
        self._library.ucxdiag_tap_libucp.restype = ctypes.c_char_p
        self._library.ucxdiag_tap_longest.restype = ctypes.c_ulong
        self._library.ucxdiag_tap_take_keys.restype = ctypes.c_ulong
        self._library.ucxdiag_tap_install()

    def restart(self, watched: Sequence[Buffer] = ()) -> None:
        self._largest = max((buffer.size for buffer in watched), default=0)
        self._library.ucxdiag_tap_reset()
        for buffer in watched:
            self._library.ucxdiag_tap_watch(
                ctypes.c_size_t(buffer.address), ctypes.c_size_t(buffer.size)
            )

    @property
    def saw_messages(self) -> bool:
        return bool(self._direct or self._library.ucxdiag_tap_calls())

    @property
    def longest(self) -> int:
        """Of the messages from the watched buffers. 0 where UCX was only given copies of them."""
        return self._largest if self._direct else int(self._library.ucxdiag_tap_longest())

    def take_keys(self) -> int:
        return int(self._library.ucxdiag_tap_take_keys())

    @property
    def libucp(self) -> str | None:
        path = self._direct or self._library.ucxdiag_tap_libucp()
        return os.path.realpath(os.fsdecode(path)) if path else None


class Connection:
    def __init__(self, order: WorkOrder, channel: Channel) -> None:
        self._order, self._channel = order, channel
        record, options = TRANSPORTS[order.transport], OPERATIONS[order.operation].transport_options
        if order.timed:
            options["timed"] = True
        if record.launched:
            prepare_mpi4py()
        if record.direct:
            load_libucp(order.libucp)
        if record.needs and not record.own_ucx:
            import_layer(record.needs)
            strangers = [path for path in mapped_libraries("ucp") if path != order.libucp]
            if order.libucp and strangers:
                raise Unavailable(f"{record.needs} loads {strangers[0]} instead of the site's UCX")
        self.transport: Transport = record.code(order.side, channel, **options)
        channel.send(Segments([path for path in mapped_files() if path.startswith("/dev/shm/")]))
        self.tap = Tap(mapped_libraries("ucp")[0] if record.direct else None)
        self.detection = Detection(self.tap.libucp) if self.tap.libucp else None

    def prove_path(self) -> None:
        """Call it after allocating: a first message creates the cache, as the cell's own would."""
        self.tap.restart()
        self.transport.trade_host_messages(self._order.seed)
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
                cuda_transports=bool(mapped_libraries("uct_cuda")),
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
