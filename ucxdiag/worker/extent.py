"""Finding the address and size of a user's array or pointer, without reading its bytes."""

import ctypes
import math
import operator
from typing import Any

from ucxdiag.worker.dlpack import is_dlpack, read_layout

_ADDRESS_LIMIT = 1 << 64
_BY_REFERENCE = type(ctypes.byref(ctypes.c_int()))
_POINTERS = (ctypes._Pointer, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p)
#: c_size_t and the other 64-bit integers are aliases of these. Narrower ones hold no address.
_INTEGERS_64 = (ctypes.c_uint64, ctypes.c_int64)


def find_extent(obj: Any, size: int | None) -> tuple[int, int]:
    """Return the address and the size in bytes that the arguments of `check_buffer` describe."""
    if isinstance(obj, tuple) and len(obj) == 2 and size is None:
        obj, size = obj
    address, own_size = _read_pointer(obj), None
    if address is None:
        address, own_size = _find_array_extent(obj)
    length = own_size if size is None else _to_int(size)
    if length is None:
        raise TypeError("an address needs a size: give (address, size)")
    if not 0 <= address <= address + length < _ADDRESS_LIMIT:
        raise ValueError(f"{length} bytes at {address:#x} is no range of addresses")
    return address, length


def _to_int(number: Any) -> int:
    return number.value if isinstance(number, _INTEGERS_64) else operator.index(number)


def _read_pointer(obj: Any) -> int | None:
    """Return the address that an integer or a pointer holds; None for any other object.

    Try this first: a ctypes pointer is a buffer too, but of its own eight bytes.
    """
    if isinstance(obj, (int, *_INTEGERS_64)):
        return _to_int(obj)
    if isinstance(obj, _POINTERS):
        return ctypes.c_size_t.from_buffer(obj).value
    if isinstance(obj, _BY_REFERENCE):
        raise TypeError("byref(x) is where x is kept, not what x points to: pass x itself")
    # cuda-python's pointer has only __int__, as a float has, so it is known by its name.
    if type(obj).__name__.startswith("CUdeviceptr"):
        return int(obj)
    return None


def _find_array_extent(obj: Any) -> tuple[int, int | None]:
    import numpy

    # A tensor that requires gradients refuses to give its array interface.
    if hasattr(obj, "data_ptr") and hasattr(obj, "element_size"):
        strides = [step * obj.element_size() for step in obj.stride()]
        return _compute_span(obj.data_ptr(), obj.shape, strides, obj.element_size())
    interface = getattr(obj, "__cuda_array_interface__", None)
    if interface is None and hasattr(obj, "__index__") and not hasattr(obj, "__len__"):
        return operator.index(obj), None
    if interface is None:
        try:
            interface = numpy.asarray(memoryview(obj)).__array_interface__
        except (TypeError, BufferError):
            if is_dlpack(obj):
                return _find_dlpack_extent(obj)
            raise TypeError(f"{type(obj).__name__} is neither an array nor an address") from None
    item_size = numpy.dtype(interface["typestr"]).itemsize
    first = interface["data"][0] or 0
    return _compute_span(first, interface["shape"], interface.get("strides"), item_size)


def _find_dlpack_extent(obj: Any) -> tuple[int, int]:
    first, shape, strides, bits = read_layout(obj)
    # DLPack's strides count items, and an item may be less than a byte.
    lowest, items = _compute_span(0, shape, strides, 1)
    return first + lowest * bits // 8, (items * bits + 7) // 8


def _compute_span(first: int, shape: Any, strides: Any, item_size: int) -> tuple[int, int]:
    """Return an array's lowest address and its length, whichever way its strides run."""
    count = math.prod(shape)
    if not count or strides is None:
        return first, count * item_size
    offsets = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    lowest = first + sum(offset for offset in offsets if offset < 0)
    return lowest, sum(map(abs, offsets)) + item_size
