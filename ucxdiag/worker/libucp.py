"""Asking a loaded libucp for its version, its settings and a pointer's memory type."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_int8, c_size_t, c_uint, c_void_p
from functools import cached_property
from typing import Any, Literal, TypeAlias

from ucxdiag.axes.cuda import MemoryType
from ucxdiag.axes.transports.ucp import FEATURES_FIELD, TAG_FEATURE, UcpParams
from ucxdiag.model.releases import GlobalMemtypeCache, InvertedCacheTest, needs_self_check
from ucxdiag.model.self_check import Interface
from ucxdiag.worker.libguard import guard_covers, run_self_check

#: "ask" means that UCX does not trust its cache for this pointer, and will ask the driver.
CacheAnswer: TypeAlias = MemoryType | Literal["ask"]
#: By ucs_memory_type_t. The number of "unknown" changes between versions.
MEMORY_TYPES: dict[int, MemoryType] = {0: "host", 1: "cuda", 2: "cuda-managed"}
_UCS_ERR_NO_ELEM = -12
_UCS_CONFIG_PRINT_CONFIG = 1


class UcxLibrary:
    """One copy of libucp, called through ctypes."""

    def __init__(self, path: str) -> None:
        self.path = path
        # Look-ups through this handle also reach the libucs and libucm that belong to it.
        self.symbols = ctypes.CDLL(path)
        parts = [c_uint(), c_uint(), c_uint()]
        self.symbols.ucp_get_version(*map(byref, parts))
        self.release = tuple(part.value for part in parts)

    @property
    def version_text(self) -> str:
        """The version as UCX writes it, with dots."""
        return ".".join(map(str, self.release))

    @property
    def has_global_cache(self) -> bool:
        """Whether it has one memory type cache, and not a private one in each context."""
        return GlobalMemtypeCache.holds_for(self.release)

    @cached_property
    def self_check_failure(self) -> str:
        """How its memory type cache failed the self-check, or "" if it passed or needs none."""
        if not needs_self_check(self.release):
            return ""
        return run_self_check(self.symbols, Interface.CACHE)

    def call(self, name: str, *arguments: Any) -> int:
        """Call one of UCX's functions, and return its ucs_status_t: 0 for success."""
        function = getattr(self.symbols, name)
        function.restype = c_int8
        return int(function(*arguments))

    def cache_exists(self) -> bool:
        """Whether UCX has a memory type cache now. Where that is hidden, its settings decide."""
        if self.self_check_failure:
            return not self._is_cache_switched_off()
        if self.has_global_cache:
            return bool(c_void_p.in_dll(self.symbols, "ucs_memtype_cache_global_instance").value)
        return self.configuration.get("UCX_MEMTYPE_CACHE") != "n"

    def cache_pending(self) -> bool:
        """Whether UCX has yet to make its cache. One that is switched off is never made."""
        if not self.has_global_cache or self.cache_exists() or self._is_cache_switched_off():
            return False
        _log_level, memory_events = (c_int * 2).in_dll(self.symbols, "ucm_global_opts")
        return bool(memory_events)

    def _is_cache_switched_off(self) -> bool:
        setting = ctypes.create_string_buffer(16)
        size = c_size_t(len(setting))
        self.call("ucs_global_opts_get_value", b"MEMTYPE_CACHE", setting, size)
        return setting.value == b"n"

    def look_up(
        self, address: int, size: int, replay: Callable[[int, int], CacheAnswer] | None = None
    ) -> CacheAnswer | None:
        """Return the answer that libucp gets from its cache; None if no cache can be asked.

        A missing cache is not asked, since that would create it. `replay` answers for a private
        one. The guard stands between libucp and the cache, so the cache itself does not show it.
        """
        if guard_covers(address):
            return "ask"
        if not self.has_global_cache:
            return replay(address, size) if replay else None
        if self.self_check_failure or not self.cache_exists():
            return None
        return self.ask_global_cache(address, size)

    def ask_global_cache(self, address: int, size: int) -> CacheAnswer:
        """Return the answer of the cache itself, which UCX creates for that if need be."""
        info = (c_int * 64)()
        status = self.call("ucs_memtype_cache_lookup", c_void_p(address), c_size_t(size), info)
        if status == _UCS_ERR_NO_ELEM:
            return "ask" if InvertedCacheTest.holds_for(self.release) else "host"
        return "ask" if status else MEMORY_TYPES.get(info[0], "ask")

    @cached_property
    def configuration(self) -> dict[str, str]:
        """The settings that ucp_init would read, from the environment and from files."""
        libc, config = ctypes.CDLL(None), c_void_p()
        if self.call("ucp_config_read", None, None, byref(config)):
            return {}
        text, length = c_char_p(), c_size_t()
        libc.open_memstream.restype = c_void_p
        stream = c_void_p(libc.open_memstream(byref(text), byref(length)))
        self.symbols.ucp_config_print(config, stream, None, _UCS_CONFIG_PRINT_CONFIG)
        self.symbols.ucp_config_release(config)
        libc.fclose(stream)
        lines = (text.value or b"").decode(errors="replace").splitlines()
        libc.free(text)
        return dict(line.split("=", 1) for line in lines if "=" in line)


class ProbeContext:
    """A second UCP context, through which UCX's own detection of memory types can be run.

    Creating it and asking it both change UCX's cache, so use it only after the transfers.
    """

    def __init__(self, ucx: UcxLibrary) -> None:
        self._ucx, self._context = ucx, c_void_p()
        parameters = UcpParams(FEATURES_FIELD, TAG_FEATURE)
        if ucx.call("ucp_init_version", *ucx.release[:2], parameters, None, byref(self._context)):
            self._context = c_void_p()

    def ask_memory_domains(self, address: int, size: int) -> MemoryType | None:
        """Return what UCX takes a buffer for when its cache has no answer; None if unknown.

        ucp_mem_map would tell too, but it registers the buffer with each RDMA adapter, and that
        fails for the very buffers that UCX has wrong.
        """
        symbols, buffer = self._ucx.symbols, (c_void_p(address), c_size_t(size))
        if self._context and hasattr(symbols, "ucp_memory_detect_slowpath"):
            info = (c_int * 64)()
            symbols.ucp_memory_detect_slowpath(self._context, *buffer, info)
            return MEMORY_TYPES.get(info[0])
        if self._context and hasattr(symbols, "ucp_memory_type_detect_mds"):
            return MEMORY_TYPES.get(symbols.ucp_memory_type_detect_mds(self._context, *buffer))
        return None

    def close(self) -> None:
        """Destroy the context."""
        if self._context:
            self._ucx.symbols.ucp_cleanup(self._context)
