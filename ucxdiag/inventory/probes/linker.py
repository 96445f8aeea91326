"""Asking the dynamic linker what it loads, and from where."""

import ctypes
import os

_libc = ctypes.CDLL(None)
_libc.dlopen.restype = ctypes.c_void_p
_libc.dlerror.restype = ctypes.c_char_p


def load(name: str, mode: int = os.RTLD_LOCAL) -> ctypes.CDLL:
    """Load a library with lazy binding, as UCX and MPI do.

    ctypes alone binds every symbol at once, and so refuses some libraries that they would load.
    """
    # Looking this function up after dlopen would clear the error.
    dlerror = _libc.dlerror
    handle = _libc.dlopen(os.fsencode(name), os.RTLD_LAZY | mode)
    if not handle:
        raise OSError(os.fsdecode(dlerror() or b"unknown error"))
    return ctypes.CDLL(name, handle=handle)


def unload(library: ctypes.CDLL) -> None:
    """Close a library that `load` has opened."""
    _libc.dlclose(ctypes.c_void_p(library._handle))


def address_of(library: ctypes.CDLL, symbol: str) -> int:
    """Return the address of a symbol in a library or its dependencies."""
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))


def file_of(library: ctypes.CDLL, symbol: str) -> str:
    """Return which of a library and its dependencies defines `symbol`, with links unresolved."""
    info = (ctypes.c_char_p * 4)()
    _libc.dladdr(ctypes.c_void_p(address_of(library, symbol)), info)
    return os.fsdecode(info[0] or b"")
