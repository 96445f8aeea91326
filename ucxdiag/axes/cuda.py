"""The CUDA driver through ctypes. Every call goes through a looked-up pointer."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from ucxdiag.errors import Unavailable

MemoryType: TypeAlias = Literal["host", "cuda", "cuda-managed"]

OUT_OF_MEMORY, NOT_INITIALISED = 2, 3
#: The driver and the runtime share these: too old a driver, or a feature that the GPU lacks.
_UNSUPPORTED = (35, 36, 801, 803, 804)
_MEMORY_TYPE, _IS_MANAGED = 2, 8
_DEVICE_MEMORY = 2
#: In the properties of a pool or a mapped allocation: its type, location and handle type.
PINNED, ON_DEVICE, POSIX_FD = 1, 1, 1


class CudaError(Exception):
    def __init__(self, what: str, code: int) -> None:
        name = c_char_p()
        libcuda().cuGetErrorName(code, byref(name))
        super().__init__(f"{what} failed with error {code} " + (name.value or b"").decode())
        self.code = code


@lru_cache
def libcuda() -> ctypes.CDLL:
    """Loaded globally, as it is in a program that links it."""
    return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)


def check(what: str, code: int) -> None:
    if code == OUT_OF_MEMORY:
        raise MemoryError(f"{what}: the GPU is out of memory")
    if code in _UNSUPPORTED:
        raise Unavailable(f"this driver or GPU does not support {what} (CUDA error {code})")
    if code:
        raise CudaError(what, code)


def call(name: str, *arguments: Any) -> None:
    """Call a driver function. Plain integers are passed 64 bits wide, so addresses survive."""
    function = getattr(libcuda(), name, None)
    if function is None:
        raise Unavailable(f"this driver has no {name}")
    check(name, function(*(c_size_t(one) if isinstance(one, int) else one for one in arguments)))


def result_of(name: str, *arguments: Any) -> int:
    """Call a driver function that answers through its first argument."""
    result = c_size_t()
    call(name, byref(result), *arguments)
    return result.value


def device_attribute(attribute: int, device: int) -> int:
    """0 where the driver is too old to know it."""
    value = c_int()
    return 0 if libcuda().cuDeviceGetAttribute(byref(value), attribute, device) else value.value


class Context:
    """The primary context of one GPU, current on this thread."""

    def __init__(self, wanted: int) -> None:
        call("cuInit", 0)
        self.ordinal = wanted % result_of("cuDeviceGetCount")
        self._device = result_of("cuDeviceGet", self.ordinal)
        self._handle = result_of("cuDevicePrimaryCtxRetain", self._device)
        self.make_current()

    def make_current(self) -> None:
        call("cuCtxSetCurrent", self._handle)

    def leave(self) -> None:
        call("cuCtxSetCurrent", None)

    def reset(self) -> None:
        call("cuDevicePrimaryCtxReset_v2", self._device)


def memory_type(address: int) -> MemoryType:
    """What the driver says that a pointer is. It needs no context and reads no memory."""
    kind, managed = c_uint(), c_uint()
    attributes = (c_int * 2)(_MEMORY_TYPE, _IS_MANAGED)
    answers = (c_void_p * 2)(ctypes.addressof(kind), ctypes.addressof(managed))
    call("cuPointerGetAttributes", 2, attributes, answers, address)
    if managed.value:
        return "cuda-managed"
    return "cuda" if kind.value == _DEVICE_MEMORY else "host"
