"""The address and size that an object of the user's stands for. None of its bytes are read."""

import ctypes
import math
import operator
from typing import Any

from ucxdiag.worker.dlpack import is_dlpack, layout_of

_ADDRESS_LIMIT = 1 << 64
_BY_REFERENCE = type(ctypes.byref(ctypes.c_int()))
_POINTERS = (ctypes._Pointer, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p)
#: c_size_t and the other 64-bit integers are aliases of these. Narrower ones hold no address.
_WORDS = (ctypes.c_uint64, ctypes.c_int64)


def extent_of(obj: Any, size: int | None) -> tuple[int, int]:
    if isinstance(obj, tuple) and len(obj) == 2 and size is None:
        obj, size = obj
    address, own_size = _address_in(obj), None
    if address is None:
        address, own_size = _of_array(obj)
    length = own_size if size is None else _integer(size)
    if length is None:
        raise TypeError("an address needs a size: give (address, size)")
    if not 0 <= address <= address + length < _ADDRESS_LIMIT:
        raise ValueError(f"{length} bytes at {address:#x} is no range of addresses")
    return address, length


def _integer(number: Any) -> int:
    return number.value if isinstance(number, _WORDS) else operator.index(number)


def _address_in(obj: Any) -> int | None:
    """The pointer that an object holds. ctypes objects are buffers too, but of their own bytes."""
    if isinstance(obj, (int, *_WORDS)):
        return _integer(obj)
    if isinstance(obj, _POINTERS):
        return ctypes.c_size_t.from_buffer(obj).value
    if isinstance(obj, _BY_REFERENCE):
        raise TypeError("byref(x) is where x is kept, not what x points to: pass x itself")
    # cuda-python's has only __int__, and so has a float.
    if type(obj).__name__.startswith("CUdeviceptr"):
        return int(obj)
    return None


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
        except (TypeError, BufferError):
            if is_dlpack(obj):
                return _of_dlpack(obj)
            raise TypeError(f"{type(obj).__name__} is neither an array nor an address") from None
    item = numpy.dtype(interface["typestr"]).itemsize
    return _span(interface["data"][0] or 0, interface["shape"], interface.get("strides"), item)


def _of_dlpack(obj: Any) -> tuple[int, int]:
    first, shape, strides, bits = layout_of(obj)
    # Its strides count items, and an item may be less than a byte.
    lowest, items = _span(0, shape, strides, 1)
    return first + lowest * bits // 8, (items * bits + 7) // 8


def _span(first: int, shape: Any, strides: Any, item: int) -> tuple[int, int]:
    """From the lowest byte of an array to its highest, whichever way its strides run."""
    count = math.prod(shape)
    if not count or strides is None:
        return first, count * item
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return first + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + item
