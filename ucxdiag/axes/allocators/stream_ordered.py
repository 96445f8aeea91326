"""Buffers from the driver's memory pools, which are allocated on a stream or by a graph."""

from ctypes import Structure, byref, c_char, c_int, c_size_t, c_void_p
from functools import lru_cache

from ucxdiag.axes.buffer import AllocationRequest, Buffer
from ucxdiag.axes.cuda import ON_DEVICE, PINNED, POSIX_FD, call, call_for_result, device_attribute
from ucxdiag.axes.records import FULL_ONLY, Allocator
from ucxdiag.errors import Unavailable

#: Values of CUdevice_attribute.
_HAS_POOLS, _POOL_HANDLE_TYPES = 115, 119


class _PoolProperties(Structure):
    """CUmemPoolProps."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("win32_attributes", c_void_p),
        ("reserved", c_char * 64),
    )


class _AllocationNode(Structure):
    """CUDA_MEM_ALLOC_NODE_PARAMS."""

    _fields_ = (
        ("pool", _PoolProperties),
        ("access", c_void_p),
        ("access_count", c_size_t),
        ("size", c_size_t),
        ("address", c_size_t),
    )


@Allocator(
    "async",
    "`cuMemAllocAsync`",
    programs="programs that call cudaMallocAsync",
    label="pools, cuMemMap",
    slow_finding="async-vmm-ipc",
)
def allocate_async(request: AllocationRequest) -> Buffer:
    """Allocate from the GPU's default pool, on the default stream."""
    return _allocate_on_stream("cuMemAllocAsync", "", request.size)


@Allocator(
    "async-ptsz",
    "`cuMemAllocAsync_ptsz`",
    programs="programs built with per-thread streams that call cudaMallocAsync",
    label="per-thread streams",
    edge=True,
    slow_finding="async-vmm-ipc",
)
def allocate_async_ptsz(request: AllocationRequest) -> Buffer:
    """Allocate from the default pool, as code built with `--default-stream per-thread` does."""
    return _allocate_on_stream("cuMemAllocAsync", "_ptsz", request.size)


@Allocator(
    "pool",
    "`cuMemAllocFromPoolAsync`, from a pool with POSIX file descriptor handles",
    programs="programs that call cudaMallocFromPoolAsync",
    label="pools, cuMemMap",
    presets=FULL_ONLY,
    slow_finding="async-vmm-ipc",
)
def allocate_pool(request: AllocationRequest) -> Buffer:
    """Allocate from a pool that the program has created."""
    pool = _get_pool(request.device, "")
    return _allocate_on_stream("cuMemAllocFromPoolAsync", "", request.size, pool)


@Allocator(
    "pool-ptsz",
    "`cuMemAllocFromPoolAsync_ptsz`, from a pool with POSIX file descriptor handles",
    programs="programs built with per-thread streams that call cudaMallocFromPoolAsync",
    label="per-thread streams",
    edge=True,
    slow_finding="async-vmm-ipc",
)
def allocate_pool_ptsz(request: AllocationRequest) -> Buffer:
    """Allocate from the program's own pool, as code with per-thread default streams does."""
    pool = _get_pool(request.device, "_ptsz")
    return _allocate_on_stream("cuMemAllocFromPoolAsync", "_ptsz", request.size, pool)


@lru_cache
def _get_pool(device: int, suffix: str) -> int:
    """Return the pool for the entry point that has this suffix, creating it on first use.

    With one pool for both, an entry point could return an address that UCX has already learnt
    through the other.
    """
    if not device_attribute(_POOL_HANDLE_TYPES, device) & POSIX_FD:
        raise Unavailable("this driver or GPU has no memory pools that can be exported")
    return call_for_result(
        "cuMemPoolCreate", byref(_PoolProperties(PINNED, POSIX_FD, ON_DEVICE, device))
    )


def _allocate_on_stream(function: str, suffix: str, size: int, *pool: int) -> Buffer:
    address = call_for_result(function + suffix, size, *pool, None)
    call("cuCtxSynchronize")

    def free() -> None:
        call(f"cuMemFreeAsync{suffix}", address, None)
        call("cuCtxSynchronize")

    return Buffer(address, size, free)


@Allocator(
    "graph",
    "`cuGraphAddMemAllocNode`, then a launch",
    programs="programs whose CUDA graphs have allocation nodes",
    label="CUDA graphs",
    edge=True,
    slow_finding="async-vmm-ipc",
)
def allocate_graph(request: AllocationRequest) -> Buffer:
    """Launch a graph that has one allocation node, and return the memory that it allocated."""
    if not device_attribute(_HAS_POOLS, request.device):
        raise Unavailable("this driver or GPU has no memory pools, which allocation nodes need")
    node = _AllocationNode(_PoolProperties(PINNED, 0, ON_DEVICE, request.device), size=request.size)
    graph = call_for_result("cuGraphCreate", 0)
    call_for_result("cuGraphAddMemAllocNode", graph, None, 0, byref(node))
    executable = call_for_result("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, None)
    call("cuCtxSynchronize")

    def free() -> None:
        call("cuMemFree_v2", node.address)
        call("cuGraphExecDestroy", executable)
        call("cuGraphDestroy", graph)

    return Buffer(node.address, request.size, free)
