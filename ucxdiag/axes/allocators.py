"""Buffers from CUDA's own calls. What UCX sees depends on how each one reaches the driver."""

import ctypes
from ctypes import Structure, byref, c_char, c_int, c_size_t, c_uint64, c_void_p
from functools import lru_cache

from ucxdiag.axes.buffer import Buffer, Request, host_buffer
from ucxdiag.axes.cuda import call, check, libcuda, result_of
from ucxdiag.axes.records import FULL_ONLY, WHEN_NAMED, Allocator
from ucxdiag.errors import Unavailable
from ucxdiag.native import native_library

_PINNED, _ON_DEVICE, _READ_WRITE, _POSIX_FD = 1, 1, 3, 1
_POOL_HANDLE_TYPES = 119
_ATTACH_GLOBAL = 1
_ROW_BYTES, _ELEMENT_BYTES = 16, 4
#: The smallest pitch that any driver uses.
_MIN_PITCH = 256
_MIN_ROWS = 1 << 17


@Allocator(
    "host",
    "It does not: ordinary host memory",
    programs="programs that send host memory",
    on_gpu=False,
)
def allocate_host(request: Request) -> Buffer:
    return host_buffer(request.size)


@Allocator(
    "runtime",
    "`cudaMalloc` through a C library's import table",
    programs="programs linked to a shared cudart that call cudaMalloc",
)
def allocate_runtime(request: Request) -> Buffer:
    _load_runtime(request)
    return _through_import_table("alloc_runtime", "cudaMalloc", request.size)


@Allocator(
    "driver",
    "`cuMemAlloc` through a C library's import table",
    programs="programs linked to the driver that call cuMemAlloc",
)
def allocate_driver(request: Request) -> Buffer:
    return _through_import_table("alloc_driver", "cuMemAlloc", request.size)


def _through_import_table(name: str, function: str, size: int) -> Buffer:
    """Even UCX's oldest hooks can rewrite such a table."""
    linked, address = native_library(name), c_size_t()
    check(function, linked.ucxdiag_allocate(byref(address), c_size_t(size)))
    return Buffer(address.value, size, lambda: linked.ucxdiag_free(address))


@Allocator(
    "runtime-dlsym",
    "`cudaMalloc` through a looked-up pointer",
    programs="programs that look cudaMalloc up at run time, as ctypes does",
)
def allocate_runtime_dlsym(request: Request) -> Buffer:
    runtime, address = _load_runtime(request), c_size_t()
    check("cudaMalloc", runtime.cudaMalloc(byref(address), c_size_t(request.size)))
    return Buffer(address.value, request.size, lambda: runtime.cudaFree(address))


def _load_runtime(request: Request) -> ctypes.CDLL:
    """It adopts the context that is already current."""
    if request.cudart is None:
        raise Unavailable("no libcudart was found; load the site's CUDA module")
    try:
        return ctypes.CDLL(request.cudart, ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise Unavailable(f"libcudart does not load: {error}") from None


@Allocator(
    "driver-dlsym",
    "`cuMemAlloc` through a looked-up pointer",
    programs="Julia programs and those built with nvcc's default static cudart",
)
def allocate_driver_dlsym(request: Request) -> Buffer:
    address = result_of("cuMemAlloc_v2", request.size)
    return Buffer(address, request.size, lambda: call("cuMemFree_v2", address))


@Allocator(
    "async",
    "`cuMemAllocAsync`",
    programs="programs that call cudaMallocAsync",
    if_slow="async-vmm-ipc",
)
def allocate_async(request: Request) -> Buffer:
    return _stream_ordered("cuMemAllocAsync", "", request.size)


@Allocator(
    "async-ptsz",
    "`cuMemAllocAsync_ptsz`",
    programs="programs built with per-thread streams that call cudaMallocAsync",
    edge=True,
    if_slow="async-vmm-ipc",
)
def allocate_async_ptsz(request: Request) -> Buffer:
    """What code built with `--default-stream per-thread` calls."""
    return _stream_ordered("cuMemAllocAsync", "_ptsz", request.size)


@Allocator(
    "pool",
    "`cuMemAllocFromPoolAsync`, from a pool with POSIX file descriptor handles",
    programs="programs that call cudaMallocFromPoolAsync",
    presets=FULL_ONLY,
    if_slow="async-vmm-ipc",
)
def allocate_pool(request: Request) -> Buffer:
    return _stream_ordered("cuMemAllocFromPoolAsync", "", request.size, _own_pool(request.device))


class _PoolProperties(Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("win32_attributes", c_void_p),
        ("reserved", c_char * 64),
    )


@lru_cache
def _own_pool(device: int) -> int:
    if not _attribute(_POOL_HANDLE_TYPES, device) & _POSIX_FD:
        raise Unavailable("this driver or GPU has no memory pools that can be exported")
    properties = _PoolProperties(_PINNED, _POSIX_FD, _ON_DEVICE, device)
    return result_of("cuMemPoolCreate", byref(properties))


def _attribute(attribute: int, device: int) -> int:
    """0 where the driver is too old to know it."""
    value = c_int()
    return 0 if libcuda().cuDeviceGetAttribute(byref(value), attribute, device) else value.value


def _stream_ordered(function: str, suffix: str, size: int, *pool: int) -> Buffer:
    address = result_of(function + suffix, size, *pool, None)
    call("cuCtxSynchronize")

    def free() -> None:
        call(f"cuMemFreeAsync{suffix}", address, None)
        call("cuCtxSynchronize")

    return Buffer(address, size, free)


class _AllocationProperties(Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


@Allocator(
    "vmm",
    "`cuMemCreate` and `cuMemMap`",
    programs="programs that map GPU memory with cuMemMap",
    if_slow="async-vmm-ipc",
)
def allocate_vmm(request: Request) -> Buffer:
    properties = _AllocationProperties(_PINNED, 0, _ON_DEVICE, request.device)
    granule = result_of("cuMemGetAllocationGranularity", byref(properties), 0)
    length = -(-request.size // granule) * granule
    handle = result_of("cuMemCreate", length, byref(properties), 0)
    address = result_of("cuMemAddressReserve", length, 0, 0, 0)
    call("cuMemMap", address, length, 0, handle, 0)
    call("cuMemSetAccess", address, length, (c_int * 3)(_ON_DEVICE, request.device, _READ_WRITE), 1)

    def free() -> None:
        call("cuMemUnmap", address, length)
        call("cuMemRelease", handle)
        call("cuMemAddressFree", address, length)

    return Buffer(address, request.size, free)


@Allocator(
    "pitched",
    "The last rows of a narrow `cuMemAllocPitch` array",
    programs="stencil codes that send the top of a cudaMalloc3D grid",
    edge=True,
)
def allocate_pitched(request: Request) -> Buffer:
    """The last rows of a tall, narrow array, as a halo exchange sends them."""
    rows, pitch = max(_MIN_ROWS, 2 * request.size // _MIN_PITCH), c_size_t()
    base = result_of("cuMemAllocPitch_v2", byref(pitch), _ROW_BYTES, rows, _ELEMENT_BYTES)
    rows_sent = -(-request.size // pitch.value)
    address = base + (rows - rows_sent) * pitch.value
    return Buffer(address, request.size, lambda: call("cuMemFree_v2", base))


@Allocator(
    "pinned",
    "`cuMemAllocHost`: page-locked host memory",
    programs="programs that send page-locked host memory",
    presets=FULL_ONLY,
    on_gpu=False,
    may_share=False,
)
def allocate_pinned(request: Request) -> Buffer:
    address = result_of("cuMemAllocHost_v2", request.size)
    return Buffer(address, request.size, lambda: call("cuMemFreeHost", address), device=False)


@Allocator(
    "managed",
    "`cuMemAllocManaged`, which can hang a GPU",
    programs="programs that call cudaMallocManaged",
    presets=WHEN_NAMED,
    may_share=False,
    if_slow="managed-memory",
)
def allocate_managed(request: Request) -> Buffer:
    address = result_of("cuMemAllocManaged", request.size, _ATTACH_GLOBAL)
    return Buffer(address, request.size, lambda: call("cuMemFree_v2", address))
