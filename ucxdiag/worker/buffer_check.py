"""`ucxdiag.check_buffer`: what the driver and UCX make of a buffer in a running program."""

import ctypes
import math
import operator
from dataclasses import dataclass
from typing import Any

from ucxdiag.axes import cuda
from ucxdiag.axes.cuda import MemoryType
from ucxdiag.errors import Unavailable
from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.native import mapped_libraries
from ucxdiag.worker.libucp import UcxLibrary

_ADDRESS_LIMIT = 1 << 64


@dataclass(frozen=True)
class BufferCheck:
    address: int
    size: int
    #: What the CUDA driver says: "host", "cuda" or "cuda-managed". None if it cannot be asked.
    driver: MemoryType | None
    #: What UCX takes it for. None where that cannot be known.
    ucx: MemoryType | None
    #: Whether both put it on the same side, host or GPU. None unless both are known.
    agree: bool | None
    #: How the answers were reached, or why one is missing.
    explanation: str

    def __str__(self) -> str:
        verdict = {True: "they agree", False: "THEY DISAGREE", None: "no comparison"}[self.agree]
        return (
            f"{self.size} bytes at {self.address:#x}: the driver says {self.driver or 'nothing'}, "
            f"UCX says {self.ucx or 'nothing'}; {verdict}. {self.explanation}"
        )


def check_buffer(obj: Any, size: int | None = None) -> BufferCheck:
    """Compare what UCX takes a buffer for with what it is.

    It reads none of the buffer, loads no library, and leaves UCX's cache as it is. Call it after
    MPI or UCX has started, just before the send.

    Args:
        obj: A CuPy, PyTorch, Numba or NumPy array, anything with `__cuda_array_interface__` or
            the buffer protocol, an address, or an `(address, size)` pair.
        size: In bytes. Required with an address; with an array, it overrides the array's own.

    Raises:
        TypeError, ValueError: The arguments describe no buffer.
    """
    address, length = _extent(obj, size)
    actual, driver_note = _ask_driver(address)
    detected, ucx_note = _ask_ucx(address, length, actual)
    agree = (actual == "host") == (detected == "host") if actual and detected else None
    return BufferCheck(address, length, actual, detected, agree, f"{driver_note}{ucx_note}")


def _extent(obj: Any, size: int | None) -> tuple[int, int]:
    if isinstance(obj, tuple) and len(obj) == 2 and size is None:
        obj, size = obj
    if isinstance(obj, ctypes.c_void_p):
        obj = obj.value or 0
    found = (obj, None) if isinstance(obj, int) else _of_array(obj)
    length = found[1] if size is None else operator.index(size)
    if length is None:
        raise TypeError("an address needs a size: check_buffer(address, size)")
    if not 0 <= found[0] <= found[0] + length < _ADDRESS_LIMIT:
        raise ValueError(f"{length} bytes at {found[0]:#x} is no range of addresses")
    return found[0], length


def _of_array(obj: Any) -> tuple[int, int | None]:
    import numpy

    # A tensor that requires gradients refuses to give its array interface.
    if hasattr(obj, "data_ptr") and hasattr(obj, "element_size"):
        strides = [step * obj.element_size() for step in obj.stride()]
        return _span(obj.data_ptr(), obj.shape, strides, obj.element_size())
    interface = getattr(obj, "__cuda_array_interface__", None)
    if interface is None and hasattr(obj, "__index__") and not hasattr(obj, "__len__"):
        return operator.index(obj), None
    if interface is None:
        try:
            interface = numpy.asarray(memoryview(obj)).__array_interface__
        except TypeError:
            raise TypeError(f"{type(obj).__name__} is neither an array nor an address") from None
    item = numpy.dtype(interface["typestr"]).itemsize
    return _span(interface["data"][0] or 0, interface["shape"], interface.get("strides"), item)


def _span(first: int, shape: Any, strides: Any, item: int) -> tuple[int, int]:
    """From the lowest byte of an array to its highest, whichever way its strides run."""
    count = math.prod(shape)
    if not count or strides is None:
        return first, count * item
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return first + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + item


def _ask_driver(address: int) -> tuple[MemoryType | None, str]:
    if not mapped_libraries("cuda"):
        return "host", "No CUDA driver is loaded, so nothing here is GPU memory. "
    try:
        return cuda.memory_type(address), ""
    except (OSError, Unavailable, cuda.CudaError) as error:
        if getattr(error, "code", None) == cuda.NOT_INITIALISED:
            return "host", "CUDA has not started, so nothing here is GPU memory. "
        return None, f"The driver cannot be asked: {error}. "


def _ask_ucx(address: int, size: int, actual: MemoryType | None) -> tuple[MemoryType | None, str]:
    copies = mapped_libraries("ucp")
    if not copies:
        return None, "No UCX is loaded in this process."
    if len(copies) > 1:
        return None, f"Several copies of UCX are loaded: {', '.join(copies)}."
    try:
        ucx = UcxLibrary(copies[0])
        return _conclusion(ucx, address, size, actual)
    except (OSError, AttributeError, ValueError) as error:
        return None, f"{copies[0]} cannot be asked: {error}."


def _conclusion(
    ucx: UcxLibrary, address: int, size: int, actual: MemoryType | None
) -> tuple[MemoryType | None, str]:
    # UCX loads its transport modules when it starts.
    if not mapped_libraries(r"uct_\w+"):
        return None, "UCX has not started, or has no transport modules. Ask again after MPI_Init."
    if not mapped_libraries("uct_cuda"):
        return "host", "This UCX has no CUDA transport, so it takes everything for host memory."
    transports = ucx.configuration().get("UCX_TLS", "all")
    if not allows_cuda_copy(transports):
        return "host", f"UCX_TLS={transports} leaves out cuda_copy, so everything is host memory."
    answer = ucx.look_up(address, size)
    if answer is None and ucx.cache_exists():
        return None, (
            f"UCX {ucx.version_text} keeps its cache where it cannot be asked. It misses memory "
            "from dlsym or a static cudart; `ucxdiag try` shows whether that is the cause."
        )
    if answer is None or answer == "ask":
        return actual, "UCX will ask the driver about it."
    if answer == "host" and actual not in ("host", None):
        return answer, (
            "UCX's hooks missed this allocation, so it will use the CPU on it. Set "
            "UCX_MEMTYPE_CACHE=n before the program starts."
        )
    return answer, "That is the answer of UCX's memory type cache."
