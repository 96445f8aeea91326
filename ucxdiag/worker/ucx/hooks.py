"""Listens to the allocation events that fill UCX's cache."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from ucxdiag.worker.ucx.library import MEMORY_TYPES, CacheAnswer, UcxLibrary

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
    """Create it only where the cache exists: otherwise it would install hooks that UCX has not."""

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
