"""Finding out what UCX takes a cell's buffers for, without disturbing the transfer."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.cuda import MemoryType
from ucxdiag.worker.libucp import MEMORY_TYPES, CacheAnswer, ProbeContext, UcxLibrary

#: UCM_EVENT_MEM_TYPE_ALLOC, UCM_EVENT_MEM_TYPE_FREE and UCM_EVENT_FLAG_EXISTING_ALLOC.
_ALLOCATED, _FREED, _ALSO_EXISTING = 1 << 20, 1 << 21, 1 << 25
_EVENTS = _ALLOCATED | _FREED | _ALSO_EXISTING
_PRIORITY = 2000


class _Event(ctypes.Structure):
    """The `mem_type` member of ucm_event_t."""

    _fields_ = (("address", c_size_t), ("size", c_size_t), ("memory_type", c_int))


class _Region(NamedTuple):
    start: int
    end: int
    answer: CacheAnswer
    #: False for address space that was merely found reserved when listening began.
    hooked: bool


class HookListener:
    """Records the UCM allocation events that fill UCX's memory type cache.

    Create it only where the cache exists: elsewhere it would install hooks that UCX left out.
    """

    def __init__(self, ucx: UcxLibrary) -> None:
        self._ucx = ucx
        self._regions: list[_Region] = []
        # While the handler is being set, UCM reports the allocations that exist already.
        self._scanning = True
        self._callback = CFUNCTYPE(None, c_int, POINTER(_Event), c_void_p)(self._record_event)
        status = ucx.call("ucm_set_event_handler", _EVENTS, _PRIORITY, self._callback, None)
        self._listening = status == 0
        self._scanning = False

    def _record_event(self, kind: int, pointer: Any, _: object) -> None:
        event = pointer.contents
        allocated: CacheAnswer = MEMORY_TYPES.get(event.memory_type) or "ask"
        answer: CacheAnswer = allocated if kind & _ALLOCATED else "host"
        end = event.address + event.size
        self._regions.append(_Region(event.address, end, answer, not self._scanning))

    def _find_latest_region(self, address: int) -> _Region | None:
        for region in reversed(self._regions):
            if region.start <= address < region.end:
                return region
        return None

    def saw_allocation(self, address: int, size: int) -> bool:
        """Whether a hook reported an allocation that holds all of this buffer."""
        region = self._find_latest_region(address)
        return bool(
            region and region.hooked and region.answer != "host" and address + size <= region.end
        )

    def look_up(self, address: int, size: int) -> CacheAnswer:
        """Return what a cache that got the same events would answer."""
        region = self._find_latest_region(address)
        if region is None:
            return "host"
        return region.answer if address + size <= region.end else "ask"

    def close(self) -> None:
        """Remove the handler, which must not run once the interpreter has begun to exit."""
        if self._listening:
            self._ucx.symbols.ucm_unset_event_handler(_EVENTS, self._callback, None)


class Detection:
    """Tells which memory type UCX detects for a buffer, before and after the transfers.

    Create it as soon as the transport has started. Where UCX's cache is private, it then gets the
    same events as that cache, and answers in its place.
    """

    def __init__(self, libucp: str) -> None:
        self.ucx = UcxLibrary(libucp)
        self._probe: ProbeContext | None = None
        self._listener: HookListener | None = None
        if not self.ucx.has_global_cache:
            self.listen()

    def listen(self) -> None:
        """Begin to record allocation events, if UCX has a cache that gets them."""
        if self._listener is None and self.ucx.cache_exists():
            self._listener = HookListener(self.ucx)

    def is_independent_of_history(self, buffer: Buffer) -> bool:
        """Whether UCX would treat this new buffer alike had nothing been allocated before it.

        It would where there is no cache yet, and where a hook has reported the buffer. Otherwise
        the answer depends on whose address range the buffer happened to land in.
        """
        if self._listener is None or not buffer.device:
            return True
        return self._listener.saw_allocation(buffer.address, buffer.size)

    def _ask_cache(self, buffer: Buffer) -> CacheAnswer:
        replay = self._listener.look_up if self._listener else None
        return self.ucx.look_up(buffer.address, buffer.size, replay) or "ask"

    def before_transfer(self, buffer: Buffer) -> MemoryType | None:
        """Return the cache's answer, without changing it; None if UCX will ask the driver."""
        answer = self._ask_cache(buffer)
        return None if answer == "ask" else answer

    def after_transfers(self, buffer: Buffer, actual: MemoryType) -> MemoryType | None:
        """Return what UCX takes the buffer for; None if unknown. This may change UCX's cache."""
        answer = self._ask_cache(buffer)
        if answer == "ask" and actual == "host":
            return "host"
        # A UCX with no CUDA transport ignores its cache, which only managed memory survives.
        if answer == "host" or (answer != "ask" and actual != "cuda-managed"):
            return answer
        if self.ucx.self_check_failure:  # The probe relies on the same layout as the cache.
            return None
        self._probe = self._probe or ProbeContext(self.ucx)
        return self._probe.ask_memory_domains(buffer.address, buffer.size)

    def close(self) -> None:
        """Release the second UCP context and the event handler, if there are any."""
        if self._probe:
            self._probe.close()
        if self._listener:
            self._listener.close()
