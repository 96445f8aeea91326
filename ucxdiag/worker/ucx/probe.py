"""A UCX context of our own, to learn what UCX concludes when it asks the driver."""

from ctypes import byref, c_size_t, c_uint64, c_void_p

from ucxdiag.model.cell import MemoryType
from ucxdiag.worker.ucx.library import MEMORY_TYPES, UcxLibrary

#: UCX's structs start with a mask of the fields in use and grow at the end, so a long zeroed
#: array of words serves for every version.
_Words = c_uint64 * 64
_FEATURES_FIELD, _TAG_FEATURE = 1, 1
_ADDRESS_AND_LENGTH_FIELDS, _MEMORY_TYPE_FIELD = 0b011, 0b100


class ProbeContext:
    """Creating it and asking it both change UCX's cache, so use it only after the transfers."""

    def __init__(self, ucx: UcxLibrary) -> None:
        self._ucx, self._context = ucx, c_void_p()
        parameters = _Words(_FEATURES_FIELD, _TAG_FEATURE)
        if ucx.status_of(
            "ucp_init_version", *ucx.version[:2], parameters, None, byref(self._context)
        ):
            self._context = c_void_p()

    def detect(self, address: int, size: int) -> MemoryType | None:
        if not self._context:
            return None
        if self._ucx.version < (1, 11):
            detect = self._ucx.symbols.ucp_memory_type_detect_mds
            return MEMORY_TYPES.get(detect(self._context, c_void_p(address), c_size_t(size)))
        handle, parameters = c_void_p(), _Words(_ADDRESS_AND_LENGTH_FIELDS, address, size)
        if self._ucx.status_of("ucp_mem_map", self._context, parameters, byref(handle)):
            return None
        attributes = _Words(_MEMORY_TYPE_FIELD)
        failed = self._ucx.status_of("ucp_mem_query", handle, attributes)
        self._ucx.status_of("ucp_mem_unmap", self._context, handle)
        return None if failed else MEMORY_TYPES.get(attributes[3])

    def close(self) -> None:
        if self._context:
            self._ucx.symbols.ucp_cleanup(self._context)
