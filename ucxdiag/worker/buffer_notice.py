"""`ucxdiag.notify_buffer`: make UCX recognise a buffer that its hooks missed."""

import warnings
from typing import Any

from ucxdiag.errors import Unavailable
from ucxdiag.worker import libguard
from ucxdiag.worker.buffer_check import ask_driver
from ucxdiag.worker.extent import find_extent
from ucxdiag.worker.loaded import BAD_LIBRARY_ERRORS, get_loaded_libraries


def notify_buffer(obj: Any, size: int | None = None) -> bool:
    """Make UCX ask the driver about this buffer's allocation whenever it is used.

    Call it once for each allocation, after MPI or UCX has started. Nothing is needed when the
    buffer is freed. The arguments are those of `check_buffer`.

    Returns:
        Whether it is in effect. If not, a RuntimeWarning says why: the buffer may be one that UCX
        recognises anyway, so this is no reason to end the job.

    Raises:
        TypeError, ValueError: The arguments describe no buffer.
    """
    address, length = find_extent(obj, size)
    try:
        obstacle = _notify(address, length) if length else None
    except (Unavailable, *BAD_LIBRARY_ERRORS) as error:
        obstacle = f"{error}."
    if obstacle:
        # With no address in it, Python shows it once for each calling line.
        warnings.warn(f"ucxdiag.notify_buffer: {obstacle}", RuntimeWarning, stacklevel=2)
    return not obstacle


def _notify(address: int, size: int) -> str | None:
    """Tell UCX about the buffer. Return why that has no effect, or None if it has."""
    status, loaded = libguard.notify(address, size), get_loaded_libraries()
    if status not in (libguard.IN_EFFECT, libguard.NO_UCX_YET):
        versions = " and ".join(ucx.version_text for ucx in loaded.ucx_libraries)
        failures = filter(None, (ucx.self_check_failure for ucx in loaded.ucx_libraries))
        reason = next((f", because it failed the self-check: {one}" for one in failures), "")
        return (
            f"UCX {versions or 'in this process'} could not be told about the buffer{reason}. "
            "Set UCX_MEMTYPE_CACHE=n before the program starts."
        )
    if status == libguard.NO_UCX_YET or not loaded.ucx_started:
        return "No UCX has started, so it may have no effect. Call it after MPI_Init."
    if loaded.why_no_gpu_support and ask_driver(loaded, address)[0] != "host":
        return loaded.why_no_gpu_support
    return None
