"""The C libraries that are built with the package."""

import ctypes
import os
from functools import cache

from ucxdiag.worker.failures import Unavailable


@cache
def load(name: str) -> ctypes.CDLL:
    path = os.path.join(os.path.dirname(__file__), f"lib{name}.abi3.so")
    if not os.path.exists(path):
        raise Unavailable(f"{path} was not built; install ucxdiag with pip")
    return ctypes.CDLL(path)
