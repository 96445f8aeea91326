"""One NIXL agent writes a GPU buffer to another before its memset has run, and then after."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

from ucxdiag.axes.transports.nixl import import_nixl

SIZE, ROUNDS = 4096, range(1, 5)
nixl = import_nixl()
cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
cuda.cuCtxSetCurrent(context)
config = nixl.nixl_agent_config(enable_prog_thread=False)
sender, receiver = nixl.nixl_agent("sender", config), nixl.nixl_agent("receiver", config)

address, inbox = c_size_t(), ctypes.create_string_buffer(SIZE)
assert not cuda.cuMemAlloc_v2(byref(address), c_size_t(SIZE))
source = sender.register_memory([(address.value, SIZE, 0, "")], "VRAM").trim()
target = receiver.register_memory([(ctypes.addressof(inbox), SIZE, 0, "")], "DRAM").trim()
sender.add_remote_agent(receiver.get_agent_metadata())
write = sender.initialize_xfer("WRITE", source, target, "receiver")


def finish():
    while sender.check_xfer_state(write) == "PROC":
        receiver.get_new_notifs()
    assert not cuda.cuCtxSynchronize()


for value in ROUNDS:
    cuda.cuMemsetD8Async(address, value, c_size_t(SIZE), None)  # work
    sender.transfer(write)  # sent-early, proved
    finish()
for value in ROUNDS:
    cuda.cuMemsetD8Async(address, value, c_size_t(SIZE), None)
    cuda.cuStreamSynchronize(None)
    sender.transfer(write)
    finish()
    assert set(inbox.raw) == {value}
