"""What UCX takes a cell's buffers for, learnt without disturbing the transfer."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.cuda import MemoryType
from ucxdiag.worker.libucp import MEMORY_TYPES, CacheAnswer, ProbeContext, UcxLibrary

_ALLOCATED, _FREED, _ALSO_EXISTING = 1 << 20, 1 << 21, 1 << 25
_PRIORITY = 2000


class _Event(ctypes.Structure):
    _fields_ = (("address", c_size_t), ("size", c_size_t), ("memory_type", c_int))


class _Region(NamedTuple):
    start: int
    end: int
    answer: CacheAnswer
    #: False for address space that was merely found reserved when listening began.
    hooked: bool


class HookListener:
    """Hears the allocation events that fill UCX's cache.

    Create it only where the cache exists: otherwise it would install hooks that UCX has not.
    """

    def __init__(self, ucx: UcxLibrary) -> None:
        self._ucx = ucx
        self._regions: list[_Region] = []
        self._scanning = True
        self._callback = CFUNCTYPE(None, c_int, POINTER(_Event), c_void_p)(self._note)
        events = _ALLOCATED | _FREED | _ALSO_EXISTING
        self._listening = not ucx.status_of(
            "ucm_set_event_handler", events, _PRIORITY, self._callback, None
        )
        self._scanning = False

    def _note(self, kind: int, pointer: Any, _: object) -> None:
        event = pointer.contents
        allocated: CacheAnswer = MEMORY_TYPES.get(event.memory_type) or "ask"
        answer: CacheAnswer = allocated if kind & _ALLOCATED else "host"
        end = event.address + event.size
        self._regions.append(_Region(event.address, end, answer, not self._scanning))

    def _latest(self, address: int) -> _Region | None:
        return next(
            (one for one in reversed(self._regions) if one.start <= address < one.end), None
        )

    def announced(self, address: int, size: int) -> bool:
        """Whether a hook reported an allocation that holds all of this buffer."""
        region = self._latest(address)
        return bool(
            region and region.hooked and region.answer != "host" and address + size <= region.end
        )

    def look_up(self, address: int, size: int) -> CacheAnswer:
        """What a cache that heard the same events would answer."""
        region = self._latest(address)
        if region is None:
            return "host"
        return region.answer if address + size <= region.end else "ask"

    def close(self) -> None:
        """A hook must not call into Python once the interpreter has begun to exit."""
        if self._listening:
            events = _ALLOCATED | _FREED | _ALSO_EXISTING
            self._ucx.symbols.ucm_unset_event_handler(events, self._callback, None)


class Detection:
    """Create it as soon as the transport has started, so that it hears what an old cache hears."""

    def __init__(self, libucp: str) -> None:
        self.ucx = UcxLibrary(libucp)
        self._probe: ProbeContext | None = None
        self._listener: HookListener | None = None
        if not self.ucx.has_global_cache:
            self.listen()

    def listen(self) -> None:
        if self._listener is None and self.ucx.cache_exists():
            self._listener = HookListener(self.ucx)

    def independent_of_history(self, buffer: Buffer) -> bool:
        """Whether UCX would treat this new buffer alike had nothing been allocated before it.

        It would where there is no cache yet, and where a hook has reported the buffer. Otherwise
        the answer hangs on whose address range the buffer happened to land in.
        """
        if self._listener is None or not buffer.device:
            return True
        return self._listener.announced(buffer.address, buffer.size)

    def _cached(self, buffer: Buffer) -> CacheAnswer:
        replay = self._listener.look_up if self._listener else None
        return self.ucx.look_up(buffer.address, buffer.size, replay) or "ask"

    def before_transfer(self, buffer: Buffer) -> MemoryType | None:
        answer = self._cached(buffer)
        return None if answer == "ask" else answer

    def after_transfers(self, buffer: Buffer, actual: MemoryType) -> MemoryType | None:
        answer = self._cached(buffer)
        if answer == "ask" and actual == "host":
            return "host"
        # A UCX with no CUDA transport ignores its cache, which only managed memory survives.
        if answer == "host" or (answer != "ask" and actual != "cuda-managed"):
            return answer
        self._probe = self._probe or ProbeContext(self.ucx)
        return self._probe.detect(buffer.address, buffer.size)

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        if self._listener:
            self._listener.close()
