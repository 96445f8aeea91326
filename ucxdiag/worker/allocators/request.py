"""The signature that every allocator has."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ucxdiag.worker.buffer import Buffer


class Request(NamedTuple):
    size: int
    #: The ordinal of the GPU whose primary context is current.
    device: int
    cudart: str | None


#: Raises Unavailable where it cannot run.
Allocator: TypeAlias = Callable[[Request], Buffer]
