"""Python's GPU libraries, each through its own allocation call."""

from typing import Any

from ucxdiag.worker import cuda
from ucxdiag.worker.allocators.request import Request
from ucxdiag.worker.buffer import Buffer
from ucxdiag.worker.failures import Unavailable
from ucxdiag.worker.optional import require


def cuda_python(request: Request) -> Buffer:
    driver = require("cuda.bindings.driver")
    status, pointer = driver.cuMemAlloc(request.size)
    cuda.check("cuda-python's cuMemAlloc", int(status))
    return Buffer(int(pointer), request.size, lambda: driver.cuMemFree(pointer))


def cupy(request: Request) -> Buffer:
    module = require("cupy")
    try:
        module.cuda.Device(request.device).use()
    except module.cuda.runtime.CUDARuntimeError as error:
        raise Unavailable(f"CuPy cannot use this driver: {error}") from None
    arrays = [module.empty(request.size, dtype="u1")]

    def free() -> None:
        arrays.clear()
        module.get_default_memory_pool().free_all_blocks()

    return Buffer(arrays[0].data.ptr, request.size, free)


def rmm(request: Request) -> Buffer:
    module = require("rmm")
    try:
        module.mr.get_current_device_resource()
    except Exception as error:
        raise Unavailable(f"RMM cannot use this driver: {error}") from None
    return _owned_by(module.DeviceBuffer(size=request.size), request.size)


def torch(request: Request) -> Buffer:
    module = require("torch")
    if not module.cuda.is_available():
        raise Unavailable("this PyTorch cannot use CUDA")
    module.cuda.set_device(request.device)
    return _owned_by(module.empty(request.size, dtype=module.uint8, device="cuda"), request.size)


def numba(request: Request) -> Buffer:
    module = require("numba.cuda")
    if not module.is_available():
        raise Unavailable("this Numba cannot use CUDA")
    return _owned_by(module.device_array(request.size, dtype="u1"), request.size)


def _owned_by(array: Any, size: int) -> Buffer:
    owner = [array]
    return Buffer(int(array.__cuda_array_interface__["data"][0]), size, owner.clear)
