"""Buffers from the virtual memory API, with which frameworks build pools that can grow."""

from ctypes import Structure, byref, c_int, c_ubyte, c_void_p

from ucxdiag.axes.buffer import AllocationRequest, Buffer, round_up
from ucxdiag.axes.cuda import ON_DEVICE, PINNED, POSIX_FD, call, call_for_result, device_attribute
from ucxdiag.axes.records import FULL_ONLY, Allocator
from ucxdiag.errors import Unavailable

#: CU_MEM_ACCESS_FLAGS_PROT_READWRITE.
_READ_WRITE = 3
#: Values of CUdevice_attribute.
_HAS_FD_HANDLES, _HAS_VMM_RDMA = 103, 110


class _AllocationProperties(Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("win32_metadata", c_void_p),
        ("compression", c_ubyte),
        ("gpu_direct_rdma_capable", c_ubyte),
        ("reserved", c_ubyte * 6),
    )


@Allocator(
    "vmm",
    "`cuMemCreate` and `cuMemMap`, with `gpuDirectRDMACapable` where the GPU has it",
    programs="programs that map GPU memory with cuMemMap",
    label="pools, cuMemMap",
    slow_finding="async-vmm-ipc",
)
def allocate_vmm(request: AllocationRequest) -> Buffer:
    """Map one physical allocation into a reserved address range."""
    return _create_and_map(request)


@Allocator(
    "vmm-pieces",
    "The same as `vmm`, as one range over many 2 MiB allocations",
    programs="programs that grow a buffer piece by piece with cuMemMap",
    label="pools, cuMemMap",
    presets=FULL_ONLY,
    slow_finding="async-vmm-ipc",
)
def allocate_vmm_pieces(request: AllocationRequest) -> Buffer:
    """Map many physical allocations of the smallest size side by side into one address range."""
    return _create_and_map(request, in_pieces=True)


@Allocator(
    "vmm-fd",
    "The same as `vmm`, with POSIX file descriptor handles",
    programs="programs that map GPU memory which other processes can import",
    label="pools, cuMemMap",
    presets=FULL_ONLY,
    slow_finding="async-vmm-ipc",
)
def allocate_vmm_fd(request: AllocationRequest) -> Buffer:
    """Map one physical allocation that can be exported as a file descriptor."""
    if not device_attribute(_HAS_FD_HANDLES, request.device):
        raise Unavailable("this driver or GPU cannot export memory as a file descriptor")
    return _create_and_map(request, handle_types=POSIX_FD)


def _create_and_map(
    request: AllocationRequest, *, handle_types: int = 0, in_pieces: bool = False
) -> Buffer:
    properties = _AllocationProperties(PINNED, handle_types, ON_DEVICE, request.device)
    properties.gpu_direct_rdma_capable = device_attribute(_HAS_VMM_RDMA, request.device)
    granularity = call_for_result("cuMemGetAllocationGranularity", byref(properties), 0)
    length = round_up(request.size, granularity)
    piece = granularity if in_pieces else length
    address = call_for_result("cuMemAddressReserve", length, 0, 0, 0)
    handles = {}
    for start in range(address, address + length, piece):
        handles[start] = call_for_result("cuMemCreate", piece, byref(properties), 0)
        call("cuMemMap", start, piece, 0, handles[start], 0)
    # The three integers are one CUmemAccessDesc.
    call("cuMemSetAccess", address, length, (c_int * 3)(ON_DEVICE, request.device, _READ_WRITE), 1)

    def free() -> None:
        for start, handle in handles.items():
            call("cuMemUnmap", start, piece)
            call("cuMemRelease", handle)
        call("cuMemAddressFree", address, length)

    return Buffer(address, request.size, free)
