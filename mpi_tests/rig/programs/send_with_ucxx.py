"""Move a GPU buffer between two UCXX workers, and print the UCX version and the result."""

import ctypes
import os

import ucxx
from cuda.bindings import driver
from ucxx._lib.arr import Array
from ucxx._lib.libucxx import UCXContext, UCXWorker, UCXXTag

SIZE = 1 << 20


class DeviceBuffer:
    def __init__(self) -> None:
        self.address = int(driver.cuMemAlloc(SIZE)[1])
        self.__cuda_array_interface__ = {
            "data": (self.address, False),
            "shape": (SIZE,),
            "typestr": "|u1",
            "version": 3,
        }


driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
context = UCXContext()
sender, receiver = UCXWorker(context), UCXWorker(context)
endpoint = sender.create_endpoint_from_worker_address(receiver.address, False)

pattern, source, target = os.urandom(SIZE), DeviceBuffer(), DeviceBuffer()
driver.cuMemcpyHtoD(source.address, pattern, SIZE)
requests = [
    endpoint.tag_send(Array(source), UCXXTag(1)),
    receiver.tag_recv(Array(target), UCXXTag(1)),
]
while not all(request.completed for request in requests):
    sender.progress()
    receiver.progress()
received = ctypes.create_string_buffer(SIZE)
driver.cuMemcpyDtoH(received, target.address, SIZE)
print(".".join(map(str, ucxx.get_ucx_version())), "ok" if received.raw == pattern else "corrupt")
