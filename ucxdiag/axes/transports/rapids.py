"""ucx-py and its successor UCXX, through their synchronous layers."""

import ctypes
from types import SimpleNamespace
from typing import Any

from ucxdiag.axes.allocators.frameworks import require
from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.records import TransportRecord
from ucxdiag.axes.transports import Transport

_TAG = 1
#: With it on, UCX would leave shared memory out.
_ERROR_HANDLING = False
_NOT_THE_WHEELS = {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true"}


def _exported(buffer: Buffer) -> Any:
    if not buffer.device:
        return memoryview((ctypes.c_ubyte * buffer.size).from_address(buffer.address)).cast("B")
    interface = {"shape": (buffer.size,), "typestr": "|u1", "data": (buffer.address, False)}
    return SimpleNamespace(__cuda_array_interface__={**interface, "version": 3})


@TransportRecord(
    "ucx-py",
    "ucx-py, which UCXX succeeds",
    programs="ucx-py programs",
    needs="ucp",
    site_ucx=_NOT_THE_WHEELS,
)
class UcxPy(Transport):
    def connect(self) -> None:
        self._api, self._array = require("ucp._libs.ucx_api"), require("ucp._libs.arr").Array
        self._context = self._api.UCXContext()
        self._worker = self._api.UCXWorker(self._context)
        address = self._api.UCXAddress.from_buffer(
            self.line.swap(bytes(self._worker.get_address()))
        )
        self._endpoint = self._api.UCXEndpoint.create_from_worker_address(
            self._worker, address, _ERROR_HANDLING
        )

    def send(self, buffer: Buffer) -> None:
        self._complete(self._api.tag_send_nb, self._endpoint, buffer)

    def receive(self, buffer: Buffer) -> None:
        self._complete(self._api.tag_recv_nb, self._worker, buffer)

    def _complete(self, start: Any, target: Any, buffer: Buffer) -> None:
        endings: list[Exception | None] = []
        array = self._array(_exported(buffer))
        request = start(target, array, buffer.size, _TAG, lambda _, error: endings.append(error))
        if request is None and not endings:  # A send that completes at once calls nothing back.
            return

        def done() -> object:
            self.progress()
            return endings

        self.wait_until(done)
        if endings[0] is not None:
            raise endings[0]

    def progress(self) -> None:
        self._worker.progress()

    def close(self) -> None:
        self.take_turns(self._endpoint.close)
        self._worker.close()
        self._context.close()


@TransportRecord("ucxx", "UCXX", programs="UCXX programs", needs="ucxx", site_ucx=_NOT_THE_WHEELS)
class Ucxx(Transport):
    def connect(self) -> None:
        api, self._array = require("ucxx._lib.libucxx"), require("ucxx._lib.arr").Array
        self._tag = api.UCXXTag(_TAG)
        self._worker = api.UCXWorker(api.UCXContext())
        address = api.UCXAddress.create_from_buffer(self.line.swap(bytes(self._worker.address)))
        self._endpoint = self._worker.create_endpoint_from_worker_address(address, _ERROR_HANDLING)

    def send(self, buffer: Buffer) -> None:
        self._complete(self._endpoint.tag_send(self._array(_exported(buffer)), self._tag))

    def receive(self, buffer: Buffer) -> None:
        self._complete(self._endpoint.tag_recv(self._array(_exported(buffer)), self._tag))

    def _complete(self, request: Any) -> None:
        def done() -> object:
            self.progress()
            return request.completed

        self.wait_until(done)
        request.check_error()

    def progress(self) -> None:
        self._worker.progress()

    def close(self) -> None:
        self.take_turns(lambda: delattr(self, "_endpoint"))
        del self._worker
