"""The guard library's functions, in a process that has them."""

import ctypes
from ctypes import c_void_p

#: It finds what was preloaded, and also what is opened globally later.
_PROCESS = ctypes.CDLL(None)


def covers(address: int) -> bool:
    """Whether the guard, or an earlier notify, makes UCX ask the driver about this address."""
    function = getattr(_PROCESS, "ucxdiag_guard_covers", None)
    return bool(function and function(c_void_p(address)))
