"""libucp itself, through calls that every supported UCX release has."""

import ctypes
import os
from ctypes import byref, c_int8, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p
from typing import Any

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.records import WHEN_NAMED, TransportRecord
from ucxdiag.axes.transports import Transport
from ucxdiag.errors import Unavailable
from ucxdiag.native import load_native_library

#: Any of UCP's parameter structs. Each starts with a mask of the fields in use and grows at the
#: end, so a long zeroed array of 64-bit words serves for every release.
UcpParams = c_uint64 * 64
#: UCP_PARAM_FIELD_FEATURES and UCP_FEATURE_TAG.
FEATURES_FIELD, TAG_FEATURE = 1, 1
#: UCP_WORKER_PARAM_FIELD_THREAD_MODE, UCS_THREAD_MODE_SINGLE and UCS_THREAD_MODE_MULTI.
_THREAD_MODE_FIELD, _SINGLE, _MULTI = 1, 0, 2
#: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS and UCP_EP_CLOSE_MODE_FLUSH.
_ADDRESS_FIELD, _FLUSH = 1, 1
#: UCS_INPROGRESS and UCS_ERR_LAST.
_IN_PROGRESS, _LAST_ERROR = 1, -100


def load_libucp(path: str | None = None) -> ctypes.CDLL:
    """Load libucp from `path` if that exists, and otherwise by its name.

    Once a copy has been loaded by its path, loading by name finds that same copy.
    """
    try:
        return ctypes.CDLL(path if path and os.path.exists(path) else "libucp.so.0")
    except OSError as error:
        raise Unavailable(f"UCX does not load: {error}") from None


@TransportRecord(
    "ucp",
    "libucp itself, with no MPI and no other package",
    programs="programs that call UCX directly",
    presets=WHEN_NAMED,
    calls_libucp=True,
    timed_in_c=True,
)
class Ucp(Transport):
    """A UCP context and worker, with an endpoint to the peer."""

    def load_library(self) -> ctypes.CDLL:
        """Return the libucp to call."""
        return load_libucp()

    def connect(self) -> None:
        self._api = self.load_library()
        self._context, self._worker, self._endpoint = c_void_p(), c_void_p(), c_void_p()
        version = [c_uint(), c_uint(), c_uint()]
        self._api.ucp_get_version(*map(byref, version))
        features = UcpParams(FEATURES_FIELD, TAG_FEATURE)
        self._call("ucp_init_version", *version[:2], features, None, byref(self._context))
        mode = UcpParams(_THREAD_MODE_FIELD, _MULTI if self._threads else _SINGLE)
        self._call("ucp_worker_create", self._context, mode, byref(self._worker))
        address, length = c_void_p(), c_size_t()
        self._call("ucp_worker_get_address", self._worker, byref(address), byref(length))
        peer_address = ctypes.create_string_buffer(
            self.channel.swap(ctypes.string_at(address, length.value))
        )
        self._api.ucp_worker_release_address(self._worker, address)
        parameters = UcpParams(_ADDRESS_FIELD, ctypes.addressof(peer_address))
        self._call("ucp_ep_create", self._worker, parameters, byref(self._endpoint))

    def _call(self, name: str, *arguments: Any) -> None:
        self._check(name, c_int8(getattr(self._api, name)(*arguments)).value)

    def _check(self, name: str, status: int) -> None:
        if status:
            self._api.ucs_status_string.restype = ctypes.c_char_p
            raise RuntimeError(f"{name}: {self._api.ucs_status_string(status).decode()}")

    def _call_and_wait(self, name: str, *arguments: Any) -> None:
        """Call a non-blocking function, which returns a request or a status, and wait for it."""
        start = getattr(self._api, name)
        start.restype = c_ssize_t
        request = start(*arguments)
        if _LAST_ERROR <= request <= 0:
            self._check(name, request)
            return

        def status() -> int:
            return c_int8(self._api.ucp_request_check_status(c_void_p(request))).value

        self.progress_until(lambda: status() != _IN_PROGRESS)
        self._check(name, status())
        self._api.ucp_request_free(c_void_p(request))

    def send(self, buffer: Buffer) -> None:
        address, size, tag = map(c_size_t, (buffer.address, buffer.size, 0))
        self._call_and_wait("ucp_tag_send_nbx", self._endpoint, address, size, tag, UcpParams())

    def receive(self, buffer: Buffer) -> None:
        address, size, tag, mask = map(c_size_t, (buffer.address, buffer.size, 0, 0))
        self._call_and_wait("ucp_tag_recv_nbx", self._worker, address, size, tag, mask, UcpParams())

    def ping_pong(self, buffer: Buffer, trips: int) -> None:
        """Make the round trips in C, so that Python's own time is not measured."""
        names = ("tag_send_nbx", "tag_recv_nbx", "worker_progress", "request_check_status")
        calls = [self._api["ucp_" + name] for name in (*names, "request_free")]
        arguments = self._worker, self._endpoint, c_size_t(buffer.address), c_size_t(buffer.size)
        status = load_native_library("ping_pong").ucxdiag_ucp_ping_pong(
            *calls, *arguments, self.side, trips
        )
        self._check("a small message", status)

    def progress(self) -> None:
        self._api.ucp_worker_progress(self._worker)

    def close(self) -> None:
        self.take_turns(lambda: self._call_and_wait("ucp_ep_close_nb", self._endpoint, _FLUSH))
        self._api.ucp_worker_destroy(self._worker)
        self._api.ucp_cleanup(self._context)
