"""CUDA through a C library's import table, which even UCX's oldest hooks can rewrite."""

from ctypes import byref, c_size_t

from ucxdiag.worker import cuda, native
from ucxdiag.worker.allocators.request import Request
from ucxdiag.worker.allocators.runtime import load_runtime
from ucxdiag.worker.buffer import Buffer


def driver(request: Request) -> Buffer:
    return _through("alloc_driver", "cuMemAlloc", request.size)


def runtime(request: Request) -> Buffer:
    load_runtime(request)
    return _through("alloc_runtime", "cudaMalloc", request.size)


def _through(name: str, function: str, size: int) -> Buffer:
    library, address = native.load(name), c_size_t()
    cuda.check(function, library.ucxdiag_allocate(byref(address), c_size_t(size)))
    return Buffer(address.value, size, lambda: library.ucxdiag_free(address))
