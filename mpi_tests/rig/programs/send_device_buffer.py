"""Send a GPU buffer between two ranks, with ctypes and mpi4py alone.

usage: send_device_buffer.py ALLOCATOR [BYTES...]

The buffer is allocated after MPI has carried host messages, which is when a missed
allocation shows. Rank 1 prints "ok" if every byte arrived.
"""

import ctypes
import os
import sys
from ctypes import byref, c_size_t, c_uint64

from mpi4py import MPI

cuda = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
world = MPI.COMM_WORLD
owners: list[object] = []


def call(name: str, *arguments: object) -> None:
    status = cuda[name](*arguments)
    if status:
        sys.exit(f"{name} failed with {status}")


def allocate_vmm(address: c_uint64, size: int) -> None:
    rounded = c_size_t(size + -size % (2 << 20))
    pinned_on_device_0 = (ctypes.c_int * 8)(1, 0, 1, 0)
    read_write_on_device_0 = (ctypes.c_int * 3)(1, 0, 3)
    handle, zero = c_uint64(), c_size_t()
    call("cuMemCreate", byref(handle), rounded, pinned_on_device_0, zero)
    call("cuMemAddressReserve", byref(address), rounded, zero, zero, zero)
    call("cuMemMap", address, rounded, zero, handle, zero)
    call("cuMemSetAccess", address, rounded, read_write_on_device_0, c_size_t(1))


def allocate(allocator: str, size: int) -> int:
    address = c_uint64()
    match allocator:
        case "driver-dlsym":
            call("cuMemAlloc_v2", byref(address), c_size_t(size))
        case "runtime-dlsym":
            ctypes.CDLL("libcudart.so.13").cudaMalloc(byref(address), c_size_t(size))
        case "async":
            call("cuMemAllocAsync", byref(address), c_size_t(size), None)
        case "async-ptsz":
            call("cuMemAllocAsync_ptsz", byref(address), c_size_t(size), None)
        case "vmm":
            allocate_vmm(address, size)
        case "pitched":
            pitch, rows = c_size_t(), 1 << 20
            call(
                "cuMemAllocPitch_v2", byref(address), byref(pitch), c_size_t(16), c_size_t(rows), 4
            )
            return address.value + pitch.value * rows - max(size, pitch.value)
        case "cuda-python":
            from cuda.bindings import driver

            return int(driver.cuMemAlloc(size)[1])
        case "cupy":
            import cupy

            array = cupy.empty(size, dtype="u1")
            owners.append(array)
            return int(array.data.ptr)
        case library:
            # A C library whose allocate() has cuMemAlloc's signature.
            ctypes.CDLL(library).allocate(byref(address), c_size_t(size))
    return address.value


def host_message() -> None:
    world.Sendrecv(bytes(64 << 10), 1 - world.rank, recvbuf=bytearray(64 << 10))


def transfer(address: int, size: int) -> bool:
    pattern = world.bcast(os.urandom(size))
    buffer = [MPI.buffer.fromaddress(address, size), MPI.BYTE]
    if world.rank == 0:
        call("cuMemcpyHtoD_v2", c_uint64(address), pattern, c_size_t(size))
        call("cuCtxSynchronize")
        world.Send(buffer, 1)
        return True
    world.Recv(buffer, 0)
    received = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", received, c_uint64(address), c_size_t(size))
    return bool(received.raw == pattern)


def main(allocator: str, *sizes: str) -> None:
    context = ctypes.c_void_p()
    host_message()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    host_message()
    intact = [transfer(allocate(allocator, size), size) for size in map(int, sizes or ["16"])]
    if world.rank == 1:
        print("ok" if all(intact) else "corrupt")


main(*sys.argv[1:])
