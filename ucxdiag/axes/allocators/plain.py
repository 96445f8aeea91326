"""Buffers from the plain allocation calls, which a program can reach in several ways."""

import ctypes
from ctypes import byref, c_size_t

from ucxdiag.axes.buffer import AllocationRequest, Buffer, host_buffer, round_up
from ucxdiag.axes.cuda import call, call_for_result, check_status
from ucxdiag.axes.records import FULL_ONLY, WHEN_NAMED, Allocator
from ucxdiag.errors import Unavailable
from ucxdiag.native import load_native_library

#: CU_MEM_ATTACH_GLOBAL.
_ATTACH_GLOBAL = 1
_GRID_POINTS, _SIZEOF_DOUBLE = 258, 8
#: Each pitched allocation is a list: its base address, then its live buffers' addresses from the
#: highest to the lowest.
_grids: list[list[int]] = []


@Allocator(
    "host",
    "Ordinary host memory",
    programs="programs that send host memory",
    label="host memory",
    on_gpu=False,
)
def allocate_host(request: AllocationRequest) -> Buffer:
    """Allocate ordinary host memory."""
    return host_buffer(request.size)


@Allocator(
    "runtime",
    "`cudaMalloc` through a C library's import table",
    programs="programs linked to a shared cudart that call cudaMalloc",
    label="cudaMalloc",
    plain_memory=True,
)
def allocate_runtime(request: AllocationRequest) -> Buffer:
    """Call cudaMalloc from a C library that imports it, as a linked program does."""
    _load_runtime(request)
    return _allocate_through_import_table("alloc_runtime", "cudaMalloc", request.size)


@Allocator(
    "driver",
    "`cuMemAlloc` through a C library's import table",
    programs="programs linked to the driver that call cuMemAlloc",
    label="cudaMalloc",
    plain_memory=True,
)
def allocate_driver(request: AllocationRequest) -> Buffer:
    """Call cuMemAlloc from a C library that imports it, as a linked program does."""
    return _allocate_through_import_table("alloc_driver", "cuMemAlloc", request.size)


def _allocate_through_import_table(name: str, function: str, size: int) -> Buffer:
    """Allocate through a C library's import table, which even UCX's `reloc` hooks can rewrite."""
    library, address = load_native_library(name), c_size_t()
    check_status(function, library.ucxdiag_allocate(byref(address), c_size_t(size)))
    return Buffer(address.value, size, lambda: library.ucxdiag_free(address))


@Allocator(
    "runtime-dlsym",
    "`cudaMalloc` through a looked-up pointer",
    programs="programs that look cudaMalloc up at run time, as ctypes does",
    label="ctypes, dlsym",
    plain_memory=True,
    missed_by_reloc=True,
)
def allocate_runtime_dlsym(request: AllocationRequest) -> Buffer:
    """Call cudaMalloc through a pointer from dlsym, which bypasses every import table."""
    runtime, address = _load_runtime(request), c_size_t()
    check_status("cudaMalloc", runtime.cudaMalloc(byref(address), c_size_t(request.size)))
    return Buffer(address.value, request.size, lambda: runtime.cudaFree(address))


def _load_runtime(request: AllocationRequest) -> ctypes.CDLL:
    """Load the CUDA runtime, which will use the context that is already current."""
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
    label="Julia, nvcc",
    plain_memory=True,
    missed_by_reloc=True,
)
def allocate_driver_dlsym(request: AllocationRequest) -> Buffer:
    """Call cuMemAlloc through a pointer from dlsym, which bypasses every import table."""
    address = call_for_result("cuMemAlloc_v2", request.size)
    return Buffer(address, request.size, lambda: call("cuMemFree_v2", address))


@Allocator(
    "pitched",
    "The top of a 258^3 grid of doubles from `cuMemAllocPitch`, as `cudaMalloc3D` lays it out",
    programs="stencil codes that send the top planes of a cudaMalloc3D grid",
    label="cudaMalloc3D",
    edge=True,
)
def allocate_pitched(request: AllocationRequest) -> Buffer:
    """Return a buffer at the top of a pitched allocation for a 258^3 grid of doubles.

    Buffers share a grid while it has room, and each lies just below the one before.
    """
    size = round_up(request.size, _SIZEOF_DOUBLE)
    if _grids and _grids[-1][-1] - size >= _grids[-1][0]:
        grid, top = _grids[-1], _grids[-1][-1]
    else:
        pitch, rows = c_size_t(), _GRID_POINTS**2
        base = call_for_result(
            "cuMemAllocPitch_v2", byref(pitch), _GRID_POINTS * _SIZEOF_DOUBLE, rows, 4
        )
        grid, top = [base], base + rows * pitch.value
        _grids.append(grid)
    address = top - size
    grid.append(address)

    def free() -> None:
        grid.remove(address)
        if len(grid) == 1:
            _grids.remove(grid)
            call("cuMemFree_v2", grid[0])

    return Buffer(address, request.size, free)


@Allocator(
    "pinned",
    "`cuMemAllocHost`: page-locked host memory",
    programs="programs that send page-locked host memory",
    label="pinned host memory",
    presets=FULL_ONLY,
    on_gpu=False,
    may_share_process=False,
)
def allocate_pinned(request: AllocationRequest) -> Buffer:
    """Allocate page-locked host memory."""
    address = call_for_result("cuMemAllocHost_v2", request.size)
    return Buffer(address, request.size, lambda: call("cuMemFreeHost", address), device=False)


@Allocator(
    "managed",
    "`cuMemAllocManaged`, which can hang a GPU",
    programs="programs that call cudaMallocManaged",
    label="managed memory",
    presets=WHEN_NAMED,
    may_share_process=False,
    slow_finding="managed-memory",
)
def allocate_managed(request: AllocationRequest) -> Buffer:
    """Allocate managed memory, which both the CPU and the GPU can reach."""
    address = call_for_result("cuMemAllocManaged", request.size, _ATTACH_GLOBAL)
    return Buffer(address, request.size, lambda: call("cuMemFree_v2", address))
