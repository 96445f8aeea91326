"""Buffers in host or GPU memory, and the byte patterns that are sent through them."""

import ctypes
import hashlib
from collections.abc import Callable
from typing import NamedTuple

from ucxdiag.axes.cuda import call
from ucxdiag.errors import Corrupt

#: A pattern repeats after this many bytes. The number is prime, so that a fragment which is
#: delivered to the wrong offset does not match.
_PERIOD = 65521
_COMPLEMENT = bytes(range(255, -1, -1))


def pattern(seed: str, size: int) -> bytes:
    """Return `size` pseudo-random bytes, which are the same in every process for one seed."""
    block = hashlib.shake_128(seed.encode()).digest(min(size, _PERIOD))
    return (block * (size // len(block) + 1))[:size]


def round_up(size: int, unit: int) -> int:
    """Return the smallest multiple of `unit` that is at least `size`."""
    return (size + unit - 1) // unit * unit


def complement(data: bytes) -> bytes:
    """Return the bytes with every bit inverted."""
    return data.translate(_COMPLEMENT)


def halve_bytes(data: bytes) -> bytes:
    """Return the bytes with each halved, so that no sum of two such numbers overflows."""
    return data.translate(bytes(byte >> 1 for byte in range(256)))


class AllocationRequest(NamedTuple):
    """What an allocator is asked for, and what it may need to allocate that."""

    size: int
    #: The ordinal of the GPU whose primary context is current.
    device: int
    #: The path of the CUDA runtime library, if one was found.
    cudart: str | None
    #: The descriptor of a socket to a process that exports GPU memory, if one is already running.
    exporter: int | None = None


class Buffer:
    """A range of memory, with the function that frees it. `device` is true for GPU memory."""

    def __init__(
        self, address: int, size: int, free: Callable[[], object], *, device: bool = True
    ) -> None:
        self.address = address
        self.size = size
        self.free = free
        self.device = device

    def write(self, data: bytes) -> None:
        """Copy bytes to the start of the buffer, and wait until they are there."""
        if self.device:
            call("cuMemcpyHtoD_v2", self.address, data, len(data))
            # The copy may return early, and neither MPI nor UCX waits for a stream.
            call("cuCtxSynchronize")
        else:
            ctypes.memmove(self.address, data, len(data))

    def read(self) -> bytes:
        """Return a copy of the buffer's contents."""
        if not self.device:
            return ctypes.string_at(self.address, self.size)
        target = ctypes.create_string_buffer(self.size)
        call("cuMemcpyDtoH_v2", target, self.address, self.size)
        return target.raw

    def poison(self, expected: bytes) -> None:
        """Fill the buffer so that every byte differs from the byte that should arrive."""
        self.write(complement(expected))

    def verify(self, expected: bytes) -> None:
        """Raise Corrupt unless the buffer holds exactly these bytes."""
        found = self.read()
        if found != expected:
            # Comparing byte by byte would take many seconds for a large buffer.
            changed_bits = int.from_bytes(found, "big") ^ int.from_bytes(expected, "big")
            rest = changed_bits.to_bytes(self.size, "big").lstrip(b"\0")
            wrong, first = len(rest) - rest.count(0), self.size - len(rest)
            raise Corrupt(f"{wrong} of {self.size} bytes are wrong, from offset {first}")


def host_buffer(size: int) -> Buffer:
    """Allocate a buffer of ordinary host memory."""
    # The list holds the only reference, so clearing it frees the memory.
    owner = [ctypes.create_string_buffer(size)]
    return Buffer(ctypes.addressof(owner[0]), size, owner.clear, device=False)
