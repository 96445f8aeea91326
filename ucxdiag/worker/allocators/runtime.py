"""The CUDA runtime through a looked-up pointer, as Julia and ctypes programs call it."""

import ctypes
from ctypes import byref, c_size_t

from ucxdiag.worker import cuda
from ucxdiag.worker.allocators.request import Request
from ucxdiag.worker.buffer import Buffer
from ucxdiag.worker.failures import Unavailable


def load_runtime(request: Request) -> ctypes.CDLL:
    """It adopts the context that is already current."""
    if request.cudart is None:
        raise Unavailable("no libcudart was found; load the site's CUDA module")
    try:
        return ctypes.CDLL(request.cudart, ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise Unavailable(f"libcudart does not load: {error}") from None


def looked_up(request: Request) -> Buffer:
    library, address = load_runtime(request), c_size_t()
    cuda.check("cudaMalloc", library.cudaMalloc(byref(address), c_size_t(request.size)))
    return Buffer(address.value, request.size, lambda: library.cudaFree(address))
