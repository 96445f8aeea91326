"""Starting the transport, and proving which library carries its messages."""

import ctypes
import os
from collections.abc import Sequence

from ucxdiag.axes import OPERATIONS, TRANSPORTS
from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.transports import Transport, import_transport_package
from ucxdiag.axes.transports.ucp import load_libucp
from ucxdiag.errors import Unavailable
from ucxdiag.model.worker_protocol import Connected, Segments, WorkOrder
from ucxdiag.native import (
    find_mapped_libraries,
    list_mapped_files,
    load_native_library,
    prepare_mpi4py,
)
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.detection import Detection


class Tap:
    """Observes the transport's calls to UCP's send functions, with native/tap.c.

    Calls through ctypes use no import table, so they cannot be observed. For such a transport,
    give the path of the libucp that it calls as `direct_libucp`.
    """

    def __init__(self, direct_libucp: str | None) -> None:
        self._direct_libucp, self._largest_watched = direct_libucp, 0
        self._library = load_native_library("tap")
        self._library.ucxdiag_tap_libucp.restype = ctypes.c_char_p
        self._library.ucxdiag_tap_longest.restype = ctypes.c_ulong
        self._library.ucxdiag_tap_take_keys.restype = ctypes.c_ulong
        self._library.ucxdiag_tap_install()

    def restart(self, watched: Sequence[Buffer] = ()) -> None:
        """Forget the calls so far, and note the sizes of messages from the `watched` buffers."""
        self._largest_watched = max((buffer.size for buffer in watched), default=0)
        self._library.ucxdiag_tap_reset()
        for buffer in watched:
            self._library.ucxdiag_tap_watch(
                ctypes.c_size_t(buffer.address), ctypes.c_size_t(buffer.size)
            )

    @property
    def saw_messages(self) -> bool:
        """Whether a message was given to UCX since the last restart."""
        return bool(self._direct_libucp or self._library.ucxdiag_tap_calls())

    @property
    def largest_message(self) -> int:
        """The size of the largest message from a watched buffer; 0 if UCX only got copies."""
        if self._direct_libucp:
            return self._largest_watched
        return int(self._library.ucxdiag_tap_longest())

    def take_rkey_mask(self) -> int:
        """Return a bit for each UCT component that unpacked a remote key since the last call."""
        return int(self._library.ucxdiag_tap_take_keys())

    @property
    def libucp(self) -> str | None:
        """The real path of the libucp that the transport calls; None if it calls none."""
        path = self._direct_libucp or self._library.ucxdiag_tap_libucp()
        return os.path.realpath(os.fsdecode(path)) if path else None


class Connection:
    """The started transport, with the means to observe UCX under it.

    Creating it raises Unavailable if the transport cannot run on the site's UCX.
    """

    def __init__(self, order: WorkOrder, channel: Channel) -> None:
        self._order, self._channel = order, channel
        record = TRANSPORTS[order.transport]
        options = OPERATIONS[order.operation].transport_options
        if order.timed:
            options["timed"] = True
        if record.needs_launcher:
            prepare_mpi4py()
        if record.calls_libucp:
            load_libucp(order.libucp)
        if record.required_module and not record.own_ucx:
            import_transport_package(record.required_module)
            other_copies = [path for path in find_mapped_libraries("ucp") if path != order.libucp]
            if order.libucp and other_copies:
                raise Unavailable(
                    f"{record.required_module} loads {other_copies[0]} instead of the site's UCX"
                )
        self.transport: Transport = record.code(order.side, channel, **options)
        channel.send(
            Segments([path for path in list_mapped_files() if path.startswith("/dev/shm/")])
        )
        self.tap = Tap(find_mapped_libraries("ucp")[0] if record.calls_libucp else None)
        self.detection = Detection(self.tap.libucp) if self.tap.libucp else None

    def prove_path(self) -> None:
        """Exchange host messages, and tell the supervisor which library carried them.

        Call it after allocating: a first message creates UCX's cache, as the cell's own would.
        Raises Unavailable if the order requires the site's UCX and something else carried them.
        """
        self.tap.restart()
        self.transport.exchange_host_messages(self._order.seed)
        environment = {
            name: os.fsencode(value).decode(errors="replace")
            for name, value in sorted(os.environ.items())
            if name.startswith("UCX_") and name.isascii()
        }
        if not (self.tap.saw_messages and self.detection):
            self._close_detection()
            path = self.transport.describe_non_ucx_path()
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
                cuda_transports=bool(find_mapped_libraries("uct_cuda")),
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
        """Remove our hooks from UCX, wait for the peer, and stop making progress for it."""
        self._close_detection()
        self._channel.swap()
        self._channel.idle = None
