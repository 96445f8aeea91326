"""Find out whether UCX takes GPU memory for host memory, and prove a fix."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ucxdiag.worker.buffer_check import BufferCheck, check_buffer
    from ucxdiag.worker.buffer_notice import notify_buffer

__version__ = "0.5.0"
__all__ = ["BufferCheck", "check_buffer", "notify_buffer"]


def __getattr__(name: str) -> Any:
    """Import the public names on first use, since every worker and command imports this file."""
    if name in __all__:
        module = "buffer_notice" if name == "notify_buffer" else "buffer_check"
        value = globals()[name] = getattr(import_module(f"ucxdiag.worker.{module}"), name)
        return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
