"""The CUDA driver API through ctypes, which looks each function up with dlsym."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import lru_cache
from typing import Any, Literal, TypeAlias
from uuid import UUID

from ucxdiag.errors import Unavailable

MemoryType: TypeAlias = Literal["host", "cuda", "cuda-managed"]

#: Values of CUresult.
_OUT_OF_MEMORY, NOT_INITIALISED = 2, 3
#: These errors mean that the driver is too old or the GPU lacks a feature. The runtime API has the
#: same numbers for them.
_UNSUPPORTED = (35, 36, 801, 803, 804)
#: Values of CUpointer_attribute.
_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL = 2, 8, 9
#: CU_MEMORYTYPE_DEVICE.
_DEVICE_MEMORY = 2
#: The allocation type, location type and handle type in the properties of a pool or of cuMemCreate.
PINNED, ON_DEVICE, POSIX_FD = 1, 1, 1


class CudaError(Exception):
    """A CUDA call failed. `code` is the number that it returned."""

    def __init__(self, what: str, code: int) -> None:
        name = c_char_p()
        libcuda().cuGetErrorName(code, byref(name))
        super().__init__(f"{what} failed with error {code} " + (name.value or b"").decode())
        self.code = code


@lru_cache
def libcuda() -> ctypes.CDLL:
    """Return the driver's library, loaded with RTLD_GLOBAL as in a program that links to it."""
    return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)


def check_status(what: str, code: int) -> None:
    """Raise MemoryError, Unavailable or CudaError if the CUDA call `what` returned an error."""
    if code == _OUT_OF_MEMORY:
        raise MemoryError(f"{what}: the GPU is out of memory")
    if code in _UNSUPPORTED:
        raise Unavailable(f"this driver or GPU does not support {what} (CUDA error {code})")
    if code:
        raise CudaError(what, code)


def call(name: str, *args: Any) -> None:
    """Call a driver function, and raise an exception if it fails."""
    function = getattr(libcuda(), name, None)
    if function is None:
        raise Unavailable(f"this driver has no {name}")
    # ctypes would cut a plain integer to 32 bits, which is too narrow for an address.
    check_status(name, function(*(c_size_t(arg) if isinstance(arg, int) else arg for arg in args)))


def call_for_result(name: str, *arguments: Any) -> int:
    """Call a driver function whose first parameter is its output, and return that output."""
    result = c_size_t()
    call(name, byref(result), *arguments)
    return result.value


def device_attribute(attribute: int, device: int) -> int:
    """Return an attribute of a GPU, or 0 if the driver is too old to know that attribute."""
    value = c_int()
    return 0 if libcuda().cuDeviceGetAttribute(byref(value), attribute, device) else value.value


def read_uuid(driver: ctypes.CDLL, device: int) -> str:
    """Return the UUID of a GPU or of a MIG instance, without a prefix."""
    identity = ctypes.create_string_buffer(16)
    # Only the newer call tells MIG instances apart.
    getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)(identity, device)
    return str(UUID(bytes=identity.raw))


class Context:
    """A context on one GPU. Creating it makes it current on the calling thread.

    `wanted` is the GPU's ordinal, which wraps around where there are fewer GPUs. The context is
    the GPU's primary one, unless `own` asks for a new one from cuCtxCreate.
    """

    def __init__(self, wanted: int, own: bool = False) -> None:
        call("cuInit", 0)
        self.ordinal = wanted % call_for_result("cuDeviceGetCount")
        self._device = call_for_result("cuDeviceGet", self.ordinal)
        if own:
            self._handle = call_for_result("cuCtxCreate_v2", 0, self._device)
        else:
            self._handle = call_for_result("cuDevicePrimaryCtxRetain", self._device)
        self.make_current()

    def read_uuid(self) -> str:
        """Return the GPU's UUID, without a prefix."""
        return read_uuid(libcuda(), self._device)

    def make_current(self) -> None:
        """Make this the calling thread's context."""
        call("cuCtxSetCurrent", self._handle)

    def clear_current(self) -> None:
        """Leave the calling thread with no current context."""
        call("cuCtxSetCurrent", None)

    def reset(self) -> None:
        """Destroy the context and all its allocations, as cudaDeviceReset does."""
        call("cuDevicePrimaryCtxReset_v2", self._device)


def memory_type(address: int) -> MemoryType:
    """Ask the driver for a pointer's memory type. This needs no context and reads no memory."""
    kind, managed = c_uint(), c_uint()
    attributes = (c_int * 2)(_MEMORY_TYPE, _IS_MANAGED)
    answers = (c_void_p * 2)(ctypes.addressof(kind), ctypes.addressof(managed))
    call("cuPointerGetAttributes", 2, attributes, answers, address)
    if managed.value:
        return "cuda-managed"
    return "cuda" if kind.value == _DEVICE_MEMORY else "host"


def find_device(address: int) -> int:
    """Ask the driver for the ordinal of the GPU that a pointer belongs to."""
    return call_for_result("cuPointerGetAttribute", _DEVICE_ORDINAL, address)


def read_free_memory() -> int:
    """Ask the driver how many bytes no process is using on the current context's GPU."""
    return call_for_result("cuMemGetInfo_v2", byref(c_size_t()))
