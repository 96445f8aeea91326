"""Registers a buffer that UCX misses, which NIXL refuses."""

import ctypes

from ucxdiag.axes.transports.nixl import import_nixl

agent, host = import_nixl().nixl_agent("alone"), ctypes.create_string_buffer(4096)
agent.register_memory([(ctypes.addressof(host), 4096, 0, "")], "DRAM")
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
assert not cuda.cuMemAllocAsync_ptsz(ctypes.byref(address), ctypes.c_size_t(4096), None)
agent.register_memory([(address.value, 4096, 0, "")], "VRAM")
