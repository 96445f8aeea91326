"""The driver's allocation calls, each through a looked-up pointer."""

from ctypes import byref, c_size_t
from functools import partial

from ucxdiag.worker import cuda
from ucxdiag.worker.allocators.request import Request
from ucxdiag.worker.buffer import Buffer

_ATTACH_GLOBAL = 1
_ROW_BYTES, _ELEMENT_BYTES = 16, 4
#: The smallest pitch that any driver uses.
_MIN_PITCH = 256
_MIN_ROWS = 1 << 17


def plain(request: Request) -> Buffer:
    address = cuda.result_of("cuMemAlloc_v2", request.size)
    return Buffer(address, request.size, partial(cuda.call, "cuMemFree_v2", address))


def managed(request: Request) -> Buffer:
    address = cuda.result_of("cuMemAllocManaged", request.size, _ATTACH_GLOBAL)
    return Buffer(address, request.size, partial(cuda.call, "cuMemFree_v2", address))


def pinned(request: Request) -> Buffer:
    address = cuda.result_of("cuMemAllocHost_v2", request.size)
    return Buffer(address, request.size, partial(cuda.call, "cuMemFreeHost", address), device=False)


def pitched(request: Request) -> Buffer:
    """The last rows of a tall, narrow array, as a halo exchange sends them."""
    rows, pitch = max(_MIN_ROWS, 2 * request.size // _MIN_PITCH), c_size_t()
    base = cuda.result_of("cuMemAllocPitch_v2", byref(pitch), _ROW_BYTES, rows, _ELEMENT_BYTES)
    rows_sent = -(-request.size // pitch.value)
    address = base + (rows - rows_sent) * pitch.value
    return Buffer(address, request.size, partial(cuda.call, "cuMemFree_v2", base))


def stream_ordered(request: Request) -> Buffer:
    return _from_pool(request.size, "")


def per_thread_stream(request: Request) -> Buffer:
    """What code built with `--default-stream per-thread` calls."""
    return _from_pool(request.size, "_ptsz")


def _from_pool(size: int, suffix: str) -> Buffer:
    address = cuda.result_of(f"cuMemAllocAsync{suffix}", size, None)
    cuda.call("cuCtxSynchronize")

    def free() -> None:
        cuda.call(f"cuMemFreeAsync{suffix}", address, None)
        cuda.call("cuCtxSynchronize")

    return Buffer(address, size, free)
