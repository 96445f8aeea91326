"""Buffers from Python's GPU packages, each through its own allocation call."""

from importlib import import_module
from typing import Any

from ucxdiag.axes.buffer import Buffer, Request
from ucxdiag.axes.cuda import check
from ucxdiag.axes.records import FULL_ONLY, Allocator
from ucxdiag.errors import Unavailable


def require(module: str) -> Any:
    """Import a package that the site may not have, or may have for another CUDA or UCX."""
    try:
        return import_module(module)
    except Exception as error:
        raise Unavailable(f"{module} cannot be imported: {error}") from None


@Allocator("cuda-python", "That package's `cuMemAlloc`", programs="cuda-python programs")
def allocate_cuda_python(request: Request) -> Buffer:
    driver = require("cuda.bindings.driver")
    status, pointer = driver.cuMemAlloc(request.size)
    check("cuda-python's cuMemAlloc", int(status))
    return Buffer(int(pointer), request.size, lambda: driver.cuMemFree(pointer))


@Allocator("cupy", "An array from CuPy's pool", programs="CuPy programs")
def allocate_cupy(request: Request) -> Buffer:
    cupy = require("cupy")
    try:
        cupy.cuda.Device(request.device).use()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise Unavailable(f"CuPy cannot use this driver: {error}") from None
    arrays = [cupy.empty(request.size, dtype="u1")]

    def free() -> None:
        arrays.clear()
        cupy.get_default_memory_pool().free_all_blocks()

    return Buffer(arrays[0].data.ptr, request.size, free)


@Allocator(
    "rmm",
    "An RMM `DeviceBuffer`",
    programs="RAPIDS programs",
    presets=FULL_ONLY,
    needs="rmm",
    may_share=False,
)
def allocate_rmm(request: Request) -> Buffer:
    rmm = require("rmm")
    try:
        rmm.mr.get_current_device_resource()
    except Exception as error:
        raise Unavailable(f"RMM cannot use this driver: {error}") from None
    return _owned_by(rmm.DeviceBuffer(size=request.size), request.size)


@Allocator(
    "torch",
    "A tensor from PyTorch's caching allocator",
    programs="PyTorch programs",
    presets=FULL_ONLY,
    needs="torch",
    may_share=False,
)
def allocate_torch(request: Request) -> Buffer:
    torch = require("torch")
    if not torch.cuda.is_available():
        raise Unavailable("this PyTorch cannot use CUDA")
    torch.cuda.set_device(request.device)
    return _owned_by(torch.empty(request.size, dtype=torch.uint8, device="cuda"), request.size)


@Allocator(
    "numba",
    "A Numba device array",
    programs="Numba programs",
    presets=FULL_ONLY,
    needs="numba",
    may_share=False,
)
def allocate_numba(request: Request) -> Buffer:
    numba = require("numba.cuda")
    if not numba.is_available():
        raise Unavailable("this Numba cannot use CUDA")
    return _owned_by(numba.device_array(request.size, dtype="u1"), request.size)


def _owned_by(array: Any, size: int) -> Buffer:
    owner = [array]
    return Buffer(int(array.__cuda_array_interface__["data"][0]), size, owner.clear)
