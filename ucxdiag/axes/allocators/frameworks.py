"""Buffers from GPU frameworks and libraries, each through its own allocation call."""

import os
from ctypes import byref, c_size_t
from typing import Any

from ucxdiag.axes.buffer import AllocationRequest, Buffer
from ucxdiag.axes.cuda import check_status
from ucxdiag.axes.libraries import load_nvidia_library, require
from ucxdiag.axes.records import FULL_ONLY, Allocator
from ucxdiag.errors import Unavailable


@Allocator(
    "cuda-python",
    "`cuMemAlloc` through the cuda-python package",
    programs="cuda-python programs",
    label="Python",
    plain_memory=True,
    optional=True,
)
def allocate_cuda_python(request: AllocationRequest) -> Buffer:
    """Allocate with cuda-python's binding of cuMemAlloc."""
    driver = require("cuda.bindings.driver")
    status, pointer = driver.cuMemAlloc(request.size)
    check_status("cuda-python's cuMemAlloc", int(status))
    return Buffer(int(pointer), request.size, lambda: driver.cuMemFree(pointer))


@Allocator(
    "cupy",
    "An array from CuPy's pool",
    programs="CuPy programs",
    label="Python",
    plain_memory=True,
    optional=True,
)
def allocate_cupy(request: AllocationRequest) -> Buffer:
    """Allocate an array from CuPy's memory pool."""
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
    label="RAPIDS",
    presets=FULL_ONLY,
    required_module="rmm",
    optional=True,
    may_share_process=False,
)
def allocate_rmm(request: AllocationRequest) -> Buffer:
    """Allocate a DeviceBuffer from RMM's current memory resource."""
    rmm = require("rmm")
    try:
        rmm.mr.get_current_device_resource()
    except Exception as error:
        raise Unavailable(f"RMM cannot use this driver: {error}") from None
    return _wrap_array(rmm.DeviceBuffer(size=request.size), request.size)


@Allocator(
    "torch",
    "A tensor from PyTorch's caching allocator",
    programs="PyTorch programs",
    label="PyTorch",
    presets=FULL_ONLY,
    required_module="torch",
    optional=True,
    may_share_process=False,
)
def allocate_torch(request: AllocationRequest) -> Buffer:
    """Allocate a PyTorch tensor, with the site's own allocator settings."""
    return _allocate_tensor(request)


@Allocator(
    "torch-expandable",
    "A PyTorch tensor, with `expandable_segments:True`",
    programs="PyTorch programs with expandable segments",
    label="PyTorch",
    presets=FULL_ONLY,
    required_module="torch",
    optional=True,
    may_share_process=False,
    slow_finding="async-vmm-ipc",
)
def allocate_torch_expandable(request: AllocationRequest) -> Buffer:
    """Allocate a PyTorch tensor in an expandable segment."""
    buffer = _allocate_tensor(request, "expandable_segments:True")
    segments = require("torch").cuda.memory_snapshot()
    if not any(segment.get("is_expandable") for segment in segments):
        raise Unavailable("this PyTorch did not use expandable segments")
    return buffer


@Allocator(
    "torch-async",
    "A PyTorch tensor, with `backend:cudaMallocAsync`",
    programs="PyTorch programs with the cudaMallocAsync backend",
    label="PyTorch",
    presets=FULL_ONLY,
    required_module="torch",
    optional=True,
    may_share_process=False,
    slow_finding="async-vmm-ipc",
)
def allocate_torch_async(request: AllocationRequest) -> Buffer:
    """Allocate a PyTorch tensor from the cudaMallocAsync backend."""
    buffer = _allocate_tensor(request, "backend:cudaMallocAsync")
    if require("torch").cuda.get_allocator_backend() != "cudaMallocAsync":
        raise Unavailable("this PyTorch did not use cudaMallocAsync")
    return buffer


def _allocate_tensor(request: AllocationRequest, setting: str = "") -> Buffer:
    """Allocate a tensor. A `setting` replaces the site's configuration of PyTorch's allocator."""
    # PyTorch reads these variables only once, so they are changed before it is imported.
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
    return _wrap_array(tensor, request.size)


@Allocator(
    "jax",
    "An array from JAX's default allocator, without preallocation",
    programs="JAX programs",
    label="JAX",
    presets=FULL_ONLY,
    required_module="jax",
    optional=True,
    may_share_process=False,
    slow_finding="async-vmm-ipc",
)
def allocate_jax(request: AllocationRequest) -> Buffer:
    """Allocate an array from JAX's default allocator."""
    # With preallocation, JAX would take 75% of every GPU instead of growing as needed.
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
    label="NCCL",
    presets=FULL_ONLY,
    optional=True,
    may_share_process=False,
    slow_finding="async-vmm-ipc",
)
def allocate_nccl(request: AllocationRequest) -> Buffer:
    """Allocate with ncclMemAlloc."""
    try:
        nccl = load_nvidia_library("libnccl.so.2")
    except OSError as error:
        raise Unavailable(f"{error}; load the site's NCCL module") from None
    if not hasattr(nccl, "ncclMemAlloc"):
        raise Unavailable("this NCCL has no ncclMemAlloc, which came with 2.19")
    address = c_size_t()
    status = nccl.ncclMemAlloc(byref(address), c_size_t(request.size))
    if status:
        raise Unavailable(f"ncclMemAlloc failed with error {status}; NCCL_DEBUG=WARN says why")
    return Buffer(address.value, request.size, lambda: nccl.ncclMemFree(address))


@Allocator(
    "numba",
    "A Numba device array",
    programs="Numba programs",
    label="Python",
    presets=FULL_ONLY,
    required_module="numba",
    optional=True,
    may_share_process=False,
)
def allocate_numba(request: AllocationRequest) -> Buffer:
    """Allocate a Numba device array."""
    numba = require("numba.cuda")
    if not numba.is_available():
        raise Unavailable("this Numba cannot use CUDA")
    return _wrap_array(numba.device_array(request.size, dtype="u1"), request.size)


def _wrap_array(array: Any, size: int) -> Buffer:
    """Return a Buffer that keeps the array alive until the Buffer is freed."""
    owner = [array]
    return Buffer(int(array.__cuda_array_interface__["data"][0]), size, owner.clear)
