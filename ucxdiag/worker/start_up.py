"""Starting MPI and CUDA in the `after-traffic` order, for the pytest fixture."""

from ctypes import byref, c_int, c_uint
from typing import Any

from ucxdiag.axes import cuda
from ucxdiag.errors import Unavailable
from ucxdiag.native import prepare_mpi4py
from ucxdiag.worker.loaded import get_loaded_libraries

_MESSAGE_BYTES = 64 << 10


def start_after_traffic() -> None:
    """Start MPI, send host messages, and only then make a CUDA context.

    UCX thus makes its cache before the driver reserves addresses, so that no pass is luck.
    Raises Unavailable where there is no MPI, UCX or GPU, and RuntimeError if it is too late.
    """
    if get_loaded_libraries().has_driver and _has_context():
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
    _send_around_ring(MPI.COMM_WORLD)
    loaded = get_loaded_libraries()
    if not (loaded.libucp_paths and loaded.ucx_started):
        raise Unavailable("this MPI does not use UCX")
    if not loaded.why_no_gpu_support and all(ucx.cache_pending() for ucx in loaded.ucx_libraries):
        raise Unavailable("MPI's messages did not make UCX create its cache; try more ranks")
    try:
        cuda.Context(0)
    except (OSError, MemoryError, cuda.CudaError) as error:
        raise Unavailable(f"no GPU can be used: {error}") from None
    _send_around_ring(MPI.COMM_WORLD)


def _send_around_ring(world: Any) -> None:
    target, source = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    world.Sendrecv(bytes(_MESSAGE_BYTES), target, 0, bytearray(_MESSAGE_BYTES), source, 0)


def _has_context() -> bool:
    try:
        devices = range(cuda.call_for_result("cuDeviceGetCount"))
        return bool(cuda.call_for_result("cuCtxGetCurrent")) or any(
            map(_has_primary_context, devices)
        )
    except (Unavailable, cuda.CudaError):
        # The driver is loaded, but has not been started.
        return False


def _has_primary_context(ordinal: int) -> bool:
    device, active = cuda.call_for_result("cuDeviceGet", ordinal), c_int()
    cuda.call("cuDevicePrimaryCtxGetState", device, byref(c_uint()), byref(active))
    return bool(active.value)
