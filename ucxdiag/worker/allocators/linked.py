"""CUDA through a C library's import table, which even UCX's oldest hooks can rewrite."""

from ctypes import byref, c_size_t

from ucxdiag.worker import cuda, native
from ucxdiag.worker.allocators.request import Request
from ucxdiag.worker.allocators.runtime import load_runtime
from ucxdiag.worker.buffer import Buffer


def link() -> None:
    """Have both libraries in the process before UCX starts, as a linked program has.

    UCX remembers import tables by load address, so it can overlook a library that is opened later
    where an unloaded one used to be. The verdict would then hang on the memory layout.
    """
    native.preload("alloc_driver")
    native.preload("alloc_runtime")


def driver(request: Request) -> Buffer:
    return _through("alloc_driver", "cuMemAlloc", request.size)


def runtime(request: Request) -> Buffer:
    load_runtime(request)
    return _through("alloc_runtime", "cudaMalloc", request.size)


def _through(name: str, function: str, size: int) -> Buffer:
    library, address = native.load(name), c_size_t()
    cuda.check(function, library.ucxdiag_allocate(byref(address), c_size_t(size)))
    return Buffer(address.value, size, lambda: library.ucxdiag_free(address))
