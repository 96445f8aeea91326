"""Counts the messages that the transport hands to UCX. native/tap.c says how."""

import ctypes
import os
from collections.abc import Iterable

from ucxdiag.worker import native
from ucxdiag.worker.buffer import Buffer


class Tap:
    def __init__(self) -> None:
        self._library = native.load("tap")
        self._library.ucxdiag_tap_libucp.restype = ctypes.c_char_p
        self._library.ucxdiag_tap_install()

    def restart(self, watched: Iterable[Buffer] = ()) -> None:
        self._library.ucxdiag_tap_reset()
        for buffer in watched:
            self._library.ucxdiag_tap_watch(
                ctypes.c_size_t(buffer.address), ctypes.c_size_t(buffer.size)
            )

    @property
    def saw_messages(self) -> bool:
        return bool(self._library.ucxdiag_tap_calls())

    @property
    def saw_buffers(self) -> bool:
        """Whether UCX was given the watched buffers themselves, and not copies of them."""
        return bool(self._library.ucxdiag_tap_watched_calls())

    @property
    def libucp(self) -> str | None:
        path = self._library.ucxdiag_tap_libucp()
        return os.path.realpath(os.fsdecode(path)) if path else None
