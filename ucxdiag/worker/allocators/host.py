"""Ordinary memory: the control."""

import ctypes
import mmap
from ctypes import c_int, c_long, c_size_t, c_void_p

from ucxdiag.worker.allocators.request import Request
from ucxdiag.worker.buffer import Buffer
from ucxdiag.worker.failures import Unavailable


def allocate(request: Request) -> Buffer:
    return of_size(request.size)


def of_size(size: int) -> Buffer:
    owner = [ctypes.create_string_buffer(size)]
    return Buffer(ctypes.addressof(owner[0]), size, owner.clear, device=False)


def at_address(address: int, size: int) -> Buffer:
    libc = ctypes.CDLL(None)
    libc.mmap.restype = c_void_p
    libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
    libc.munmap.argtypes = [c_void_p, c_size_t]
    start = address - address % mmap.PAGESIZE
    length = address + size - start
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    # Only a hint: MAP_FIXED would pull the range from under a driver or a pool that still owns it.
    mapped = libc.mmap(start, length, access, kind, -1, 0)
    if mapped != start:
        libc.munmap(mapped, length)
        raise Unavailable("this allocator keeps its addresses, so host memory cannot take them")
    return Buffer(address, size, lambda: libc.munmap(start, length), device=False)
