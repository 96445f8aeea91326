"""Calling the guard library. A copy that the process has loaded is preferred to our own."""

import ctypes
from ctypes import c_char_p, c_size_t, c_void_p

from ucxdiag.model.self_check import Interface
from ucxdiag.native import library_path, load_native_library

#: What `notify` returns. Anything else means that it could not be done.
IN_EFFECT, NO_UCX_YET = 0, 1
#: This handle finds the symbols of preloaded libraries, and of any opened globally later.
_PROCESS = ctypes.CDLL(None)


def guard_covers(address: int) -> bool:
    """Whether the guard, or an earlier notify, makes UCX ask the driver about this address."""
    function = getattr(_PROCESS, "ucxdiag_guard_covers", None)
    return bool(function and function(c_void_p(address)))


def notify(address: int, size: int) -> int:
    """Make UCX ask the driver about this buffer, and return the C function's status."""
    if not hasattr(_PROCESS, "ucxdiag_notify_buffer"):
        # It is opened globally, so that a UCX that loads later binds to it.
        ctypes.CDLL(library_path("guard"), ctypes.RTLD_GLOBAL)
    return int(_PROCESS.ucxdiag_notify_buffer(c_void_p(address), c_size_t(size)))


def run_self_check(libucp: ctypes.CDLL, interface: Interface) -> str:
    """Return why a libucp's interface cannot be relied on, or "". Each is checked only once."""
    # A library that is not opened globally hooks nothing.
    guard = _PROCESS if hasattr(_PROCESS, "ucxdiag_self_check") else load_native_library("guard")
    guard.ucxdiag_self_check.restype = c_char_p
    failure: bytes = guard.ucxdiag_self_check(libucp.ucp_get_version, interface.value)
    return failure.decode(errors="replace")
