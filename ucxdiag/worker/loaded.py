"""What this process has loaded of CUDA and UCX, read again only after another library loads."""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_int, c_void_p
from functools import cached_property, lru_cache
from operator import attrgetter

from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.native import mapped_libraries
from ucxdiag.worker.libucp import UcxLibrary

#: What asking a library raises where it is not the libucp that its name promises.
UNREADABLE = (OSError, AttributeError, ValueError)


class _LoaderInfo(ctypes.Structure):
    """The start of struct dl_phdr_info."""

    _fields_ = (("before", c_void_p * 4), ("loads", ctypes.c_ulonglong))


# The loader holds its lock during the callback. Were the GIL given up then, a thread that imports
# an extension would deadlock with this one. So the call keeps it, and the callback has no bytecode.
_iterate = ctypes.PyDLL(None).dl_iterate_phdr
_count_loads = PYFUNCTYPE(c_int, POINTER(_LoaderInfo))(attrgetter("contents.loads"))


class Loaded:
    def __init__(self) -> None:
        self.driver = bool(mapped_libraries("cuda"))
        self.copies = mapped_libraries("ucp")
        # UCX loads its transport modules when it starts.
        self.started = bool(mapped_libraries(r"uct_\w+"))

    @cached_property
    def libraries(self) -> list[UcxLibrary]:
        return [UcxLibrary(path) for path in self.copies]

    @cached_property
    def why_blind(self) -> str | None:
        """Why a UCX that has started recognises no GPU memory at all, if that is so."""
        if not mapped_libraries("uct_cuda"):
            return "This UCX has no CUDA transport, so it takes everything for host memory."
        for ucx in self.libraries:
            transports = ucx.configuration.get("UCX_TLS", "all")
            if not allows_cuda_copy(transports):
                return f"UCX_TLS={transports} leaves out cuda_copy, so everything is host memory."
        return None


def loaded_now() -> Loaded:
    return _loaded_after(_iterate(_count_loads, None))


@lru_cache(maxsize=1)
def _loaded_after(_loads: int) -> Loaded:
    return Loaded()
