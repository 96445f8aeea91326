"""Loading the packages and libraries that a site may not have."""

import ctypes
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ucxdiag.errors import Unavailable


def require(module: str) -> Any:
    """Import a module, or raise Unavailable if it is missing or built for another CUDA or UCX."""
    try:
        return import_module(module)
    except Exception as error:
        raise Unavailable(f"{module} cannot be imported: {error}") from None


def load_nvidia_library(name: str) -> ctypes.CDLL:
    """Load the site's copy of a library, or else one from NVIDIA's wheels, or raise OSError."""
    wheels = find_spec("nvidia")
    folders = (wheels.submodule_search_locations or []) if wheels else []
    in_wheels = [path for folder in folders for path in Path(folder).glob("*/lib/" + name)]
    for path in (name, *in_wheels):
        with suppress(OSError):
            return ctypes.CDLL(str(path))
    raise OSError(f"no {name} loads")
