"""ucx-py and its successor UCXX, through their synchronous layers."""

import ctypes
import os
from types import SimpleNamespace
from typing import Any

from ucxdiag.model.worker_protocol import WorkOrder
from ucxdiag.worker.buffer import Buffer
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.failures import Unavailable
from ucxdiag.worker.mapped import mapped_libraries
from ucxdiag.worker.optional import require
from ucxdiag.worker.transports.base import Transport

_TAG = 1
#: With it on, UCX would leave shared memory out.
_ERROR_HANDLING = False


def _import_layer(package: str, order: WorkOrder) -> None:
    """Both packages add UCX_* variables on import. Those stay, but none of ours may change."""
    ours = {name: value for name, value in os.environ.items() if name.startswith("UCX_")}
    try:
        require(package)
    except Unavailable as error:
        if "undefined symbol: uc" in str(error):
            raise Unavailable(f"{package} needs a newer UCX than the site's") from None
        raise
    os.environ.update(ours)
    strangers = [path for path in mapped_libraries("ucp") if path != order.libucp]
    if order.libucp and strangers:
        raise Unavailable(f"{package} loads {strangers[0]} instead of the site's UCX")


def _exported(buffer: Buffer) -> Any:
    if not buffer.device:
        return memoryview((ctypes.c_ubyte * buffer.size).from_address(buffer.address)).cast("B")
    interface = {"shape": (buffer.size,), "typestr": "|u1", "data": (buffer.address, False)}
    return SimpleNamespace(__cuda_array_interface__={**interface, "version": 3})


class Ucxx(Transport):
    def __init__(self, order: WorkOrder, channel: Channel) -> None:
        super().__init__(order, channel)
        _import_layer("ucxx", order)
        api, self._array = require("ucxx._lib.libucxx"), require("ucxx._lib.arr").Array
        self._tag = api.UCXXTag(_TAG)
        self._worker = api.UCXWorker(api.UCXContext())
        address = api.UCXAddress.create_from_buffer(channel.swap(bytes(self._worker.address)))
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


class UcxPy(Transport):
    def __init__(self, order: WorkOrder, channel: Channel) -> None:
        super().__init__(order, channel)
        _import_layer("ucp", order)
        self._api, self._array = require("ucp._libs.ucx_api"), require("ucp._libs.arr").Array
        self._context = self._api.UCXContext()
        self._worker = self._api.UCXWorker(self._context)
        address = self._api.UCXAddress.from_buffer(channel.swap(bytes(self._worker.get_address())))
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
