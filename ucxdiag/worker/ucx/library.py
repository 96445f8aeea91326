"""A loaded libucp, and the questions that it can answer without being changed by them."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_int8, c_size_t, c_uint, c_void_p
from typing import Any, Literal, TypeAlias

from ucxdiag.model.cell import MemoryType

#: "ask" means that UCX does not trust its cache for this pointer, and will ask the driver.
CacheAnswer: TypeAlias = MemoryType | Literal["ask"]

#: By ucs_memory_type_t. The number of "unknown" changes between versions.
MEMORY_TYPES: dict[int, MemoryType] = {0: "host", 1: "cuda", 2: "cuda-managed"}
_NO_ELEMENT = -12
_PRINT_VALUES = 1


class UcxLibrary:
    def __init__(self, path: str) -> None:
        self.path = path
        # Look-ups through this handle also reach the libucs and libucm that belong to it.
        self.symbols = ctypes.CDLL(path)
        parts = [c_uint(), c_uint(), c_uint()]
        self.symbols.ucp_get_version(*map(byref, parts))
        self.version = tuple(part.value for part in parts)

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def has_global_cache(self) -> bool:
        """Before 1.12 each context has a cache of its own, which nobody else can reach."""
        return self.version >= (1, 12)

    def status_of(self, name: str, *arguments: Any) -> int:
        function = getattr(self.symbols, name)
        function.restype = c_int8
        return int(function(*arguments))

    def cache_exists(self) -> bool:
        if self.has_global_cache:
            return bool(c_void_p.in_dll(self.symbols, "ucs_memtype_cache_global_instance").value)
        return self.configuration().get("UCX_MEMTYPE_CACHE") != "n"

    def look_up(self, address: int, size: int) -> CacheAnswer:
        """The global cache's answer. A missing cache is not asked, since that would create it."""
        if not self.cache_exists():
            return "ask"
        info = (c_int * 64)()
        status = self.status_of("ucs_memtype_cache_lookup", c_void_p(address), c_size_t(size), info)
        if status == _NO_ELEMENT:
            # 1.12.0 alone has this test inverted.
            return "ask" if self.version == (1, 12, 0) else "host"
        return "ask" if status else MEMORY_TYPES.get(info[0], "ask")

    def configuration(self) -> dict[str, str]:
        """The settings that ucp_init would read now, from the environment and from files."""
        libc, config = ctypes.CDLL(None), c_void_p()
        if self.status_of("ucp_config_read", None, None, byref(config)):
            return {}
        text, length = c_char_p(), c_size_t()
        libc.open_memstream.restype = c_void_p
        stream = c_void_p(libc.open_memstream(byref(text), byref(length)))
        self.symbols.ucp_config_print(config, stream, None, _PRINT_VALUES)
        self.symbols.ucp_config_release(config)
        libc.fclose(stream)
        lines = (text.value or b"").decode(errors="replace").splitlines()
        libc.free(text)
        return dict(line.split("=", 1) for line in lines if "=" in line)
