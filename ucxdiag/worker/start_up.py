"""Starting MPI and CUDA in the `after-traffic` order, in a process of the user's."""

from ctypes import byref, c_int, c_uint
from typing import Any

from ucxdiag.axes import cuda
from ucxdiag.errors import Unavailable
from ucxdiag.native import prepare_mpi4py
from ucxdiag.worker.loaded import loaded_now

_MESSAGE_BYTES = 64 << 10


def start_after_traffic() -> None:
    """Let UCX make its cache before the driver reserves addresses, so that no pass is luck."""
    if loaded_now().driver and _has_context():
        raise RuntimeError(
            "a CUDA context was made before the first test, so UCX may recognise a buffer by "
            "luck. Move GPU work out of the imports and into fixtures or tests"
        )
    try:
        prepare_mpi4py()
        from mpi4py import MPI
    except (ImportError, OSError, RuntimeError) as error:
        raise Unavailable(f"MPI does not load: {error}") from None
    if not MPI.Is_initialized():
        MPI.Init_thread()
    _pass_round(MPI.COMM_WORLD)
    loaded = loaded_now()
    if not (loaded.copies and loaded.started):
        raise Unavailable("this MPI does not use UCX")
    if not loaded.why_blind and all(ucx.cache_pending() for ucx in loaded.libraries):
        raise Unavailable("MPI's messages did not make UCX create its cache; try more ranks")
    try:
        cuda.Context(0)
    except (OSError, MemoryError, cuda.CudaError) as error:
        raise Unavailable(f"no GPU can be used: {error}") from None
    _pass_round(MPI.COMM_WORLD)


def _pass_round(world: Any) -> None:
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    world.Sendrecv(bytes(_MESSAGE_BYTES), after, 0, bytearray(_MESSAGE_BYTES), before, 0)


def _has_context() -> bool:
    try:
        devices = range(cuda.result_of("cuDeviceGetCount"))
        return bool(cuda.result_of("cuCtxGetCurrent")) or any(map(_primary_is_active, devices))
    except (Unavailable, cuda.CudaError):
        # The driver is loaded, but has not been started.
        return False


def _primary_is_active(ordinal: int) -> bool:
    device, active = cuda.result_of("cuDeviceGet", ordinal), c_int()
    cuda.call("cuDevicePrimaryCtxGetState", device, byref(c_uint()), byref(active))
    return bool(active.value)
