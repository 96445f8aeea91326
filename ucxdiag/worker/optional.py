"""Importing a package that the site may not have, or may have for another CUDA or UCX."""

from importlib import import_module
from typing import Any

from ucxdiag.worker.failures import Unavailable


def require(module: str) -> Any:
    try:
        return import_module(module)
    except Exception as error:
        raise Unavailable(f"{module} cannot be imported: {error}") from None
