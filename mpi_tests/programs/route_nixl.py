"""`route_nixl.py OPERATION...`: rank 1 reads or writes rank 0's GPU memory, and notifies it.

Rank 0 starts rank 1 itself, and sends its metadata through a pipe.
"""

import ctypes
import os
import pickle
import subprocess
import sys
from ctypes import byref, c_size_t, c_void_p

from ucxdiag.axes.transports.nixl import import_nixl

SIZE, ROUNDS = 4 << 20, 6
operations, is_asker = sys.argv[1:], "ROUTE_PIPE" in os.environ
if not is_asker:
    reading, writing = os.pipe()
    asker = subprocess.Popen(
        [sys.executable, *sys.argv],
        env={**os.environ, "RANK": "1", "WORLD_SIZE": "2", "ROUTE_PIPE": str(reading)},
        pass_fds=[reading],
    )

nixl = import_nixl()
cuda, context, address = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_size_t()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
cuda.cuCtxSetCurrent(context)
assert not cuda.cuMemAlloc_v2(byref(address), c_size_t(SIZE))
config = nixl.nixl_agent_config(enable_prog_thread=False)
agent = nixl.nixl_agent("asker" if is_asker else "owner", config)
own = agent.register_memory([(address.value, SIZE, 0, "")], "VRAM").trim()


def read(transfer):
    return agent.transfer(transfer)  # read


def write(transfer):
    return agent.transfer(transfer)  # write


def ask():
    with open(int(os.environ["ROUTE_PIPE"]), "rb") as pipe:
        metadata, theirs = pickle.load(pipe)
        agent.add_remote_agent(metadata)
        remote = agent.get_xfer_descs([(theirs, SIZE, 0)], "VRAM")
        for operation in operations * ROUNDS:
            transfer = agent.initialize_xfer(operation, own, remote, "owner", b"done" * 100)
            state = read(transfer) if operation == "READ" else write(transfer)
            while state == "PROC":
                state = agent.check_xfer_state(transfer)
            assert state == "DONE"
        agent.send_notif("owner", b"goodbye")
        os.set_blocking(pipe.fileno(), False)
        while pipe.read() is None:
            agent.get_new_notifs()


def serve():
    with open(writing, "wb") as pipe:
        pickle.dump((agent.get_agent_metadata(), address.value), pipe)
        pipe.flush()
        awaited = len(operations) * ROUNDS + 1
        while awaited and asker.poll() is None:
            awaited -= len(agent.get_new_notifs().get("asker", []))
    assert asker.wait() == 0


ask() if is_asker else serve()
