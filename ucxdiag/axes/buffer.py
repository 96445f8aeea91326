"""A buffer of either memory type, and the byte patterns that are sent through it."""

import ctypes
import hashlib
from collections.abc import Callable
from operator import ne
from typing import NamedTuple

from ucxdiag.axes.cuda import call
from ucxdiag.errors import Corrupt

#: A prime, so that a fragment delivered to the wrong offset does not match.
_PERIOD = 65521
_COMPLEMENT = bytes(range(255, -1, -1))


def pattern(seed: str, size: int) -> bytes:
    block = hashlib.shake_128(seed.encode()).digest(min(size, _PERIOD))
    return (block * (size // len(block) + 1))[:size]


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def complement(data: bytes) -> bytes:
    return data.translate(_COMPLEMENT)


class Request(NamedTuple):
    size: int
    #: The ordinal of the GPU whose primary context is current.
    device: int
    cudart: str | None
    #: A socket to a process that exports GPU memory, where one is running already.
    exporter: int | None = None


class Buffer:
    def __init__(
        self, address: int, size: int, free: Callable[[], object], *, device: bool = True
    ) -> None:
        self.address = address
        self.size = size
        self.free = free
        self.device = device

    def write(self, data: bytes) -> None:
        if self.device:
            call("cuMemcpyHtoD_v2", self.address, data, len(data))
            # The copy may return early, and neither MPI nor UCX waits for a stream.
            call("cuCtxSynchronize")
        else:
            ctypes.memmove(self.address, data, len(data))

    def read(self) -> bytes:
        if not self.device:
            return ctypes.string_at(self.address, self.size)
        target = ctypes.create_string_buffer(self.size)
        call("cuMemcpyDtoH_v2", target, self.address, self.size)
        return target.raw

    def poison(self, expected: bytes) -> None:
        """Make every byte differ from the one that should arrive."""
        self.write(complement(expected))

    def verify(self, expected: bytes) -> None:
        found = self.read()
        if found != expected:
            wrong = bytes(map(ne, found, expected))
            raise Corrupt(
                f"{wrong.count(1)} of {self.size} bytes are wrong, from offset {wrong.index(1)}"
            )


def host_buffer(size: int) -> Buffer:
    owner = [ctypes.create_string_buffer(size)]
    return Buffer(ctypes.addressof(owner[0]), size, owner.clear, device=False)
