"""`ucxdiag.check_buffer`: what the driver and UCX make of a buffer in a running program."""

from dataclasses import dataclass
from typing import Any

from ucxdiag.axes import cuda
from ucxdiag.axes.cuda import MemoryType
from ucxdiag.errors import Unavailable
from ucxdiag.worker.extent import find_extent
from ucxdiag.worker.loaded import BAD_LIBRARY_ERRORS, LoadedLibraries, get_loaded_libraries


@dataclass(frozen=True)
class BufferCheck:
    """The answer of `check_buffer`. It is true only if the driver and UCX are known to agree."""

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

    def __bool__(self) -> bool:
        """Return False also where nothing could be compared, so that no assert passes unchecked."""
        return self.agree is True

    def __str__(self) -> str:
        verdict = {True: "they agree", False: "THEY DISAGREE", None: "no comparison"}[self.agree]
        return (
            f"{self.size} bytes at {self.address:#x}: the driver says {self.driver or 'nothing'}, "
            f"UCX says {self.ucx or 'nothing'}; {verdict}. {self.explanation}"
        )


def check_buffer(obj: Any, size: int | None = None) -> BufferCheck:
    """Compare what UCX takes a buffer for with what it is.

    It reads none of the buffer, loads neither CUDA nor UCX, and leaves UCX's cache as it is. Call
    it after MPI or UCX has started, just before the send.

    Args:
        obj: A CuPy, PyTorch, Numba or NumPy array, anything with `__cuda_array_interface__`,
            DLPack or the buffer protocol, an address, or an `(address, size)` pair. An address
            is an integer, a ctypes pointer or 64-bit integer, or a `CUdeviceptr`.
        size: In bytes. Required with an address; with an array, it overrides the array's own.

    Raises:
        TypeError, ValueError: The arguments describe no buffer.
    """
    address, length = find_extent(obj, size)
    loaded = get_loaded_libraries()
    actual, driver_note = ask_driver(loaded, address)
    detected, ucx_note = _ask_ucx(loaded, address, length, actual)
    agree = (actual == "host") == (detected == "host") if actual and detected else None
    return BufferCheck(address, length, actual, detected, agree, f"{driver_note}{ucx_note}")


def ask_driver(loaded: LoadedLibraries, address: int) -> tuple[MemoryType | None, str]:
    """Return the address's real memory type, if it can be known, and a note for the explanation."""
    if not loaded.has_driver:
        return "host", "No CUDA driver is loaded, so nothing here is GPU memory. "
    try:
        return cuda.memory_type(address), ""
    except (OSError, Unavailable, cuda.CudaError) as error:
        if getattr(error, "code", None) == cuda.NOT_INITIALISED:
            return "host", "CUDA has not started, so nothing here is GPU memory. "
        return None, f"The driver cannot be asked: {error}. "


def _ask_ucx(
    loaded: LoadedLibraries, address: int, size: int, actual: MemoryType | None
) -> tuple[MemoryType | None, str]:
    """Return what UCX takes the buffer for, if that can be known, and the explanation."""
    if not loaded.libucp_paths:
        return None, "No UCX is loaded in this process."
    if len(loaded.libucp_paths) > 1:
        return None, f"Several copies of UCX are loaded: {', '.join(loaded.libucp_paths)}."
    if not loaded.ucx_started:
        return None, "UCX has not started, or has no transport modules. Ask again after MPI_Init."
    try:
        return _ask_started_ucx(loaded, address, size, actual)
    except BAD_LIBRARY_ERRORS as error:
        return None, f"{loaded.libucp_paths[0]} cannot be asked: {error}."


def _ask_started_ucx(
    loaded: LoadedLibraries, address: int, size: int, actual: MemoryType | None
) -> tuple[MemoryType | None, str]:
    if loaded.why_no_gpu_support:
        return "host", loaded.why_no_gpu_support
    (ucx,) = loaded.ucx_libraries
    if failure := ucx.self_check_failure:
        return None, f"UCX {ucx.version_text} failed the self-check, so it is not asked: {failure}."
    answer = ucx.look_up(address, size)
    if answer is None and ucx.cache_exists():
        return None, (
            f"UCX {ucx.version_text} keeps its cache where it cannot be asked. It misses memory "
            "from dlsym or a static cudart; `ucxdiag try` shows whether that is the cause."
        )
    # Host memory is taken for what it is in every start-up order.
    if answer is None and actual != "host" and ucx.cache_pending():
        return None, (
            "Cannot know yet: UCX has not made its cache, and misses only what is allocated "
            "afterwards. Send a message first; under pytest, use the ucx_after_traffic fixture."
        )
    if answer is None or answer == "ask":
        return actual, "UCX will ask the driver about it."
    if answer == "host" and actual not in ("host", None):
        return answer, (
            "UCX's hooks missed this allocation, so it will use the CPU on it. Pass it to "
            "ucxdiag.notify_buffer, or set UCX_MEMTYPE_CACHE=n before the program starts."
        )
    return answer, "That is the answer of UCX's memory type cache."
