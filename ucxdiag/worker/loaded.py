"""Which libraries of CUDA and UCX this process has loaded."""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_int, c_void_p
from functools import cached_property, lru_cache
from operator import attrgetter

from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.native import find_mapped_libraries
from ucxdiag.worker.libucp import UcxLibrary

#: What a call may raise if a library has libucp's name but not its symbols.
BAD_LIBRARY_ERRORS = (OSError, AttributeError, ValueError)


class _LoaderInfo(ctypes.Structure):
    """The start of struct dl_phdr_info, up to its count of the libraries ever loaded."""

    _fields_ = (("other_fields", c_void_p * 4), ("dlpi_adds", ctypes.c_ulonglong))


# The loader holds its lock during the callback. Were the GIL given up then, a thread that imports
# an extension would deadlock with this one. So the call keeps it, and the callback has no bytecode.
_dl_iterate_phdr = ctypes.PyDLL(None).dl_iterate_phdr
_read_load_count = PYFUNCTYPE(c_int, POINTER(_LoaderInfo))(attrgetter("contents.dlpi_adds"))


class LoadedLibraries:
    """A snapshot of the CUDA and UCX libraries that this process has mapped."""

    def __init__(self) -> None:
        self.has_driver = bool(find_mapped_libraries("cuda"))
        self.libucp_paths = find_mapped_libraries("ucp")
        # UCX loads its transport modules when it starts.
        self.ucx_started = bool(find_mapped_libraries(r"uct_\w+"))

    @cached_property
    def ucx_libraries(self) -> list[UcxLibrary]:
        """Each loaded copy of libucp, ready to be asked."""
        return [UcxLibrary(path) for path in self.libucp_paths]

    @cached_property
    def why_no_gpu_support(self) -> str | None:
        """Why the started UCX recognises no GPU memory at all; None if it can recognise some."""
        if not find_mapped_libraries("uct_cuda"):
            return "This UCX has no CUDA transport, so it takes everything for host memory."
        for ucx in self.ucx_libraries:
            transports = ucx.configuration.get("UCX_TLS", "all")
            if not allows_cuda_copy(transports):
                return f"UCX_TLS={transports} leaves out cuda_copy, so everything is host memory."
        return None


def get_loaded_libraries() -> LoadedLibraries:
    """Return what is loaded. The memory map is read again only after another library has loaded."""
    return _take_snapshot(_dl_iterate_phdr(_read_load_count, None))


@lru_cache(maxsize=1)
def _take_snapshot(_load_count: int) -> LoadedLibraries:
    return LoadedLibraries()
