"""Buffers from GPU frameworks and libraries, each through its own allocation call."""

import ctypes
import os
from contextlib import suppress
from ctypes import byref, c_size_t
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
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


@Allocator(
    "cuda-python", "That package's `cuMemAlloc`", programs="cuda-python programs", optional=True
)
def allocate_cuda_python(request: Request) -> Buffer:
    driver = require("cuda.bindings.driver")
    status, pointer = driver.cuMemAlloc(request.size)
    check("cuda-python's cuMemAlloc", int(status))
    return Buffer(int(pointer), request.size, lambda: driver.cuMemFree(pointer))


@Allocator("cupy", "An array from CuPy's pool", programs="CuPy programs", optional=True)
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
    optional=True,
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
    optional=True,
    may_share=False,
)
def allocate_torch(request: Request) -> Buffer:
    return _tensor(request)


@Allocator(
    "torch-expandable",
    "The same with `expandable_segments:True`",
    programs="PyTorch programs with expandable segments",
    presets=FULL_ONLY,
    needs="torch",
    optional=True,
    may_share=False,
    if_slow="async-vmm-ipc",
)
def allocate_torch_expandable(request: Request) -> Buffer:
    buffer = _tensor(request, "expandable_segments:True")
    if not any(one.get("is_expandable") for one in require("torch").cuda.memory_snapshot()):
        raise Unavailable("this PyTorch did not use expandable segments")
    return buffer


@Allocator(
    "torch-async",
    "The same with `backend:cudaMallocAsync`",
    programs="PyTorch programs with the cudaMallocAsync backend",
    presets=FULL_ONLY,
    needs="torch",
    optional=True,
    may_share=False,
    if_slow="async-vmm-ipc",
)
def allocate_torch_async(request: Request) -> Buffer:
    buffer = _tensor(request, "backend:cudaMallocAsync")
    if require("torch").cuda.get_allocator_backend() != "cudaMallocAsync":
        raise Unavailable("this PyTorch did not use cudaMallocAsync")
    return buffer


def _tensor(request: Request, setting: str = "") -> Buffer:
    """PyTorch reads its allocator's setting once. With none given, the site's holds."""
    if setting:
        os.environ.pop("PYTORCH_ALLOC_CONF", None)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = setting
    torch = require("torch")
    try:
        if not torch.cuda.is_available():
            raise Unavailable("this PyTorch cannot use CUDA")
        torch.cuda.set_device(request.device)
        tensor = torch.empty(request.size, dtype=torch.uint8, device="cuda")
    except RuntimeError as error:
        if "Unrecognized" not in str(error):
            raise
        raise Unavailable(f"this PyTorch does not know the setting: {error}") from None
    torch.cuda.synchronize()
    return _owned_by(tensor, request.size)


@Allocator(
    "jax",
    "An array from JAX's default allocator, without preallocation",
    programs="JAX programs",
    presets=FULL_ONLY,
    needs="jax",
    optional=True,
    may_share=False,
    if_slow="async-vmm-ipc",
)
def allocate_jax(request: Request) -> Buffer:
    """JAX's default allocator, growing as needed instead of taking 75% of every GPU."""
    os.environ.pop("XLA_PYTHON_CLIENT_ALLOCATOR", None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = require("jax")
    try:
        jax.config.update("jax_cuda_visible_devices", str(request.device))
        gpu = jax.devices("cuda")[0]
    except (AttributeError, RuntimeError) as error:
        raise Unavailable(f"this JAX cannot use CUDA: {error}") from None
    array = jax.device_put(require("numpy").zeros(request.size, "u1"), gpu).block_until_ready()
    return Buffer(array.unsafe_buffer_pointer(), request.size, array.delete)


@Allocator(
    "nccl",
    "`ncclMemAlloc`, from the site's NCCL or NVIDIA's wheel",
    programs="programs that call ncclMemAlloc",
    presets=FULL_ONLY,
    optional=True,
    may_share=False,
    if_slow="async-vmm-ipc",
)
def allocate_nccl(request: Request) -> Buffer:
    try:
        nccl, address = nvidia_library("libnccl.so.2"), c_size_t()
    except OSError as error:
        raise Unavailable(f"{error}; load the site's NCCL module") from None
    if not hasattr(nccl, "ncclMemAlloc"):
        raise Unavailable("this NCCL has no ncclMemAlloc, which came with 2.19")
    status = nccl.ncclMemAlloc(byref(address), c_size_t(request.size))
    if status:
        raise Unavailable(f"ncclMemAlloc failed with error {status}; NCCL_DEBUG=WARN says why")
    return Buffer(address.value, request.size, lambda: nccl.ncclMemFree(address))


def nvidia_library(name: str) -> ctypes.CDLL:
    """The site's, or else that of NVIDIA's wheels. Raises OSError."""
    wheels = find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or []
    for path in (name, *(one for folder in folders for one in Path(folder).glob("*/lib/" + name))):
        with suppress(OSError):
            return ctypes.CDLL(str(path))
    raise OSError(f"no {name} loads")


@Allocator(
    "numba",
    "A Numba device array",
    programs="Numba programs",
    presets=FULL_ONLY,
    needs="numba",
    optional=True,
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
