"""Send buffers that UCX's hooks miss, then free them and send host memory from their addresses."""

import ctypes
import mmap
import sys
from ctypes import c_size_t

from mpi4py import MPI

import ucxdiag
from ucxdiag.axes import ALLOCATORS, cuda
from ucxdiag.axes.buffer import AllocationRequest, Buffer, pattern
from ucxdiag.native import find_mapped_libraries
from ucxdiag.worker.detection import Detection

SIZES = (8, 4096, 2 << 20)
MAP_FIXED = 0x10
allocator, *options = sys.argv[1:]

world = MPI.COMM_WORLD


def send(address, *, device):
    for size in SIZES:
        buffer, expected = Buffer(address, size, None, device=device), pattern(str(size), size)
        (buffer.poison if world.rank else buffer.write)(expected)
        memory = [MPI.buffer.fromaddress(address, size), MPI.BYTE]
        (world.Recv if world.rank else world.Send)(memory, 1 - world.rank)
        buffer.verify(expected)


def map_host_memory(address):
    libc = ctypes.CDLL(None)
    libc.mmap.restype = c_size_t
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
    access = mmap.PROT_READ | mmap.PROT_WRITE
    return libc.mmap(c_size_t(address), c_size_t(SIZES[-1]), access, flags, -1, c_size_t(0))


host = ctypes.create_string_buffer(SIZES[-1])
send(ctypes.addressof(host), device=False)
# What a cell of the matrix would see.
detection = Detection(find_mapped_libraries("ucp")[0])
cuda.Context(0)
buffer = ALLOCATORS[allocator].code(AllocationRequest(SIZES[-1], 0, None))
if "notify" in options:
    assert detection.before_transfer(buffer) == "host"
    assert not ucxdiag.check_buffer(buffer.address, buffer.size)
    assert ucxdiag.notify_buffer(buffer.address, buffer.size)
    assert ucxdiag.check_buffer(buffer.address, buffer.size)
    assert detection.before_transfer(buffer) is None
detection.close()
send(buffer.address, device=True)
print("sent from the GPU", flush=True)

buffer.free()
cuda.call("cuCtxSynchronize")
assert map_host_memory(buffer.address) == buffer.address
send(buffer.address, device=False)
print("sent from the host", flush=True)
