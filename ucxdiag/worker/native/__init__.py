"""The C libraries that are built with the package."""

import ctypes
import os
from functools import cache

from ucxdiag.worker.failures import Unavailable


def _path(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"lib{name}.abi3.so")


@cache
def load(name: str) -> ctypes.CDLL:
    if not os.path.exists(_path(name)):
        raise Unavailable(f"{_path(name)} was not built; install ucxdiag with pip")
    return ctypes.CDLL(_path(name))


def preload(name: str) -> None:
    """Map a library now, and bind its imports at their first call. ctypes would bind them now."""
    ctypes.CDLL(None).dlopen(os.fsencode(_path(name)), os.RTLD_LAZY)
