"""NIXL 1.5 under its usual name, with the fault that the variable FAULT_IN_NIXL names."""

import os
import signal
import sys

from nixl_cu12 import _api

from ucxdiag.axes import cuda

sys.modules["nixl._api"] = _api
FAULT, agent = os.environ["FAULT_IN_NIXL"], _api.nixl_agent
make_transfer, add_peer = agent.make_prepped_xfer, agent.add_remote_agent
remove_peer, made = agent.remove_remote_agent, []


def lose_a_block_once(self, operation, local, targets, remote, sources):
    made.append(operation)
    first = int(len(made) == 1)
    return make_transfer(self, operation, local, targets[first:], remote, sources[first:])


def crash_on_the_second_peer(self, metadata):
    if b"second peer" in metadata:
        os.kill(os.getpid(), signal.SIGSEGV)
    return add_peer(self, metadata)


def allocate_as_a_neighbour_would(self, name):
    cuda.call_for_result("cuMemAlloc_v2", 300 << 20)
    return remove_peer(self, name)


if FAULT == "lost-block":
    agent.make_prepped_xfer = lose_a_block_once
elif FAULT == "second-peer":
    agent.add_remote_agent = crash_on_the_second_peer
elif FAULT == "full-gpu" and sys.argv == ["-c"]:  # Only the peer is started that way.
    cuda.Context(0)
    cuda.call_for_result("cuMemAlloc_v2", (16 << 30) - (100 << 20))
elif FAULT == "busy-gpu":
    agent.remove_remote_agent = allocate_as_a_neighbour_would
