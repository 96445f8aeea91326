"""ucx-py and its successor UCXX, through their low-level APIs, which need no asyncio."""

import ctypes
from types import SimpleNamespace
from typing import Any

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.libraries import require
from ucxdiag.axes.records import TransportRecord
from ucxdiag.axes.transports import Transport

_TAG = 1
#: With endpoint error handling on, UCX would not use shared memory.
_ERROR_HANDLING = False
_PREFER_SITE_UCX = {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true"}


def _as_array(buffer: Buffer) -> Any:
    """Return an object that shows the buffer by the buffer protocol or the CUDA array interface."""
    if not buffer.device:
        return memoryview((ctypes.c_ubyte * buffer.size).from_address(buffer.address)).cast("B")
    interface = {"shape": (buffer.size,), "typestr": "|u1", "data": (buffer.address, False)}
    return SimpleNamespace(__cuda_array_interface__={**interface, "version": 3})


@TransportRecord(
    "ucx-py",
    "ucx-py, which UCXX succeeds",
    programs="ucx-py programs",
    required_module="ucp",
    site_ucx_variables=_PREFER_SITE_UCX,
)
class UcxPy(Transport):
    """A ucx-py worker, with an endpoint to the peer."""

    def connect(self) -> None:
        self._api, self._array = require("ucp._libs.ucx_api"), require("ucp._libs.arr").Array
        self._context = self._api.UCXContext()
        self._worker = self._api.UCXWorker(self._context)
        address = self._api.UCXAddress.from_buffer(
            self.channel.swap(bytes(self._worker.get_address()))
        )
        self._endpoint = self._api.UCXEndpoint.create_from_worker_address(
            self._worker, address, _ERROR_HANDLING
        )

    def send(self, buffer: Buffer) -> None:
        self._post_and_wait(self._api.tag_send_nb, self._endpoint, buffer)

    def receive(self, buffer: Buffer) -> None:
        self._post_and_wait(self._api.tag_recv_nb, self._worker, buffer)

    def _post_and_wait(self, start: Any, target: Any, buffer: Buffer) -> None:
        outcomes: list[Exception | None] = []
        array = self._array(_as_array(buffer))
        request = start(target, array, buffer.size, _TAG, lambda _, error: outcomes.append(error))
        # A send that completes at once returns no request and does not run the callback.
        if request is None and not outcomes:
            return
        self.progress_until(lambda: outcomes)
        if outcomes[0] is not None:
            raise outcomes[0]

    def progress(self) -> None:
        self._worker.progress()

    def close(self) -> None:
        self.take_turns(self._endpoint.close)
        self._worker.close()
        self._context.close()


@TransportRecord(
    "ucxx",
    "UCXX",
    programs="UCXX programs",
    required_module="ucxx",
    site_ucx_variables=_PREFER_SITE_UCX,
)
class Ucxx(Transport):
    """A UCXX worker, with an endpoint to the peer."""

    def connect(self) -> None:
        api, self._array = require("ucxx._lib.libucxx"), require("ucxx._lib.arr").Array
        self._tag = api.UCXXTag(_TAG)
        self._worker = api.UCXWorker(api.UCXContext())
        address = api.UCXAddress.create_from_buffer(self.channel.swap(bytes(self._worker.address)))
        self._endpoint = self._worker.create_endpoint_from_worker_address(address, _ERROR_HANDLING)

    def send(self, buffer: Buffer) -> None:
        self._wait(self._endpoint.tag_send(self._array(_as_array(buffer)), self._tag))

    def receive(self, buffer: Buffer) -> None:
        self._wait(self._endpoint.tag_recv(self._array(_as_array(buffer)), self._tag))

    def _wait(self, request: Any) -> None:
        self.progress_until(lambda: request.completed)
        request.check_error()

    def progress(self) -> None:
        self._worker.progress()

    def close(self) -> None:
        # UCXX closes an endpoint or a worker when the last reference to it goes.
        self.take_turns(lambda: delattr(self, "_endpoint"))
        del self._worker
