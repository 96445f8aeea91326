"""Virtual memory management, which PyTorch's expandable segments and NCCL use."""

from ctypes import Structure, byref, c_int, c_uint64, c_void_p

from ucxdiag.worker import cuda
from ucxdiag.worker.allocators.request import Request
from ucxdiag.worker.buffer import Buffer

_PINNED, _ON_DEVICE, _READ_WRITE = 1, 1, 3


class _Properties(Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


def allocate(request: Request) -> Buffer:
    properties = _Properties(type=_PINNED, location_type=_ON_DEVICE, location=request.device)
    granule = cuda.result_of("cuMemGetAllocationGranularity", byref(properties), 0)
    length = -(-request.size // granule) * granule
    handle = cuda.result_of("cuMemCreate", length, byref(properties), 0)
    address = cuda.result_of("cuMemAddressReserve", length, 0, 0, 0)
    cuda.call("cuMemMap", address, length, 0, handle, 0)
    access = (c_int * 3)(_ON_DEVICE, request.device, _READ_WRITE)
    cuda.call("cuMemSetAccess", address, length, access, 1)

    def free() -> None:
        cuda.call("cuMemUnmap", address, length)
        cuda.call("cuMemRelease", handle)
        cuda.call("cuMemAddressFree", address, length)

    return Buffer(address, request.size, free)
