"""Buffers from the plain allocation calls, which a program can reach in several ways."""

import ctypes
from ctypes import byref, c_size_t

from ucxdiag.axes.buffer import Buffer, Request, host_buffer, round_up
from ucxdiag.axes.cuda import call, check, result_of
from ucxdiag.axes.records import FULL_ONLY, WHEN_NAMED, Allocator
from ucxdiag.errors import Unavailable
from ucxdiag.native import native_library

_ATTACH_GLOBAL = 1
_GRID_POINTS, _DOUBLE = 258, 8
#: What each grid has handed out: its base, then the address of each live buffer, downwards.
_grids: list[list[int]] = []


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
    missed_by_reloc=True,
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
    missed_by_reloc=True,
)
def allocate_driver_dlsym(request: Request) -> Buffer:
    address = result_of("cuMemAlloc_v2", request.size)
    return Buffer(address, request.size, lambda: call("cuMemFree_v2", address))


@Allocator(
    "pitched",
    "The top of a 258^3 grid of doubles from `cuMemAllocPitch`, as `cudaMalloc3D` lays it out",
    programs="stencil codes that send the top planes of a cudaMalloc3D grid",
    edge=True,
)
def allocate_pitched(request: Request) -> Buffer:
    """The top of a 258^3 grid of doubles. Buffers share a grid, each below the last."""
    size = round_up(request.size, _DOUBLE)
    if _grids and _grids[-1][-1] - size >= _grids[-1][0]:
        grid, top = _grids[-1], _grids[-1][-1]
    else:
        pitch, rows = c_size_t(), _GRID_POINTS**2
        grid = [result_of("cuMemAllocPitch_v2", byref(pitch), _GRID_POINTS * _DOUBLE, rows, 4)]
        top = grid[0] + rows * pitch.value
        _grids.append(grid)
    grid.append(top - size)

    def free() -> None:
        grid.remove(top - size)
        if len(grid) == 1:
            _grids.remove(grid)
            call("cuMemFree_v2", grid[0])

    return Buffer(top - size, request.size, free)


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
