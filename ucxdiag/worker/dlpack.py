"""Reading where a DLPack tensor lies, without taking it over.

A consumer renames the capsule and must then free the tensor. This module leaves the name, so the
capsule frees the tensor itself, and a capsule that the caller passed in can still be consumed.
"""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int32, c_int64, c_size_t, c_void_p, py_object
from typing import Any, NamedTuple

_CUDA, _CUDA_MANAGED = 2, 13
_DO_NOT_SYNCHRONISE = -1
_MAJOR_VERSION = 1
#: The offset of the DLTensor in the struct that a capsule points to, by the capsule's name.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = (
        ("data", c_size_t),
        ("device", c_int32 * 2),
        ("dimensions", c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Layout(NamedTuple):
    """Where a tensor's items lie in memory."""

    #: The address of the item at index zero, which need not be the lowest.
    first_item: int
    shape: list[int]
    #: Counted in items. None for a contiguous tensor.
    strides: list[int] | None
    item_bits: int


def is_dlpack(obj: Any) -> bool:
    """Whether the object exports a DLPack tensor, or is a capsule that may hold one."""
    return hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule"


def read_layout(obj: Any) -> Layout:
    """Return the layout of a DLPack producer or capsule. Raise TypeError if it cannot be read."""
    capsule = _export(obj) if hasattr(obj, "__dlpack__") else obj
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise TypeError("the capsule holds no DLPack tensor, or has been consumed")
    start, offset = _capsule_pointer(capsule, name), _TENSOR_OFFSETS[name]
    if offset and (major := ctypes.c_uint32.from_address(start).value) != _MAJOR_VERSION:
        raise TypeError(f"DLPack {major} is not supported")
    tensor = _Tensor.from_address(start + offset)
    return Layout(
        tensor.data + tensor.byte_offset,
        tensor.shape[: tensor.dimensions],
        tensor.strides[: tensor.dimensions] if tensor.strides else None,
        tensor.bits * tensor.lanes,
    )


def _export(obj: Any) -> Any:
    on_gpu = obj.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    stream = _DO_NOT_SYNCHRONISE if on_gpu else None
    try:
        return obj.__dlpack__(stream=stream, max_version=(_MAJOR_VERSION, 0), copy=False)
    except TypeError:
        # Producers from before DLPack 1.0 know no other keyword.
        return obj.__dlpack__(stream=stream)
