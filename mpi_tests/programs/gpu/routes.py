"""Moves 32 MiB of GPU memory a few times: `mpiexec -n 2 python routes.py mpi|nixl`.

With MPI, rank 0 sends a CuPy array. With NIXL, it READs a PyTorch tensor. It prints its GB/s.
"""

import os
import pickle
import sys
import time
from pathlib import Path

SIZE, ROUNDS = 32 << 20, 4
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])


def time_rounds(move):
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        move()
        seconds.append(time.perf_counter() - start)
    if not RANK:
        print(f"{SIZE / min(seconds) / 1e9:.2f} GB/s")


def send_with_mpi():
    import cupy
    from mpi4py import MPI

    world, array = MPI.COMM_WORLD, cupy.zeros(SIZE, "uint8")
    cupy.cuda.runtime.deviceSynchronize()

    def move():
        if RANK:
            world.Recv(array, 0)
        else:
            world.Send(array, 1)  # transfer
        world.Barrier()

    time_rounds(move)


def swap(name, value):
    """Give the other rank a value through the working directory, and return its own."""
    Path(f"{name}.new{RANK}").write_bytes(pickle.dumps(value))
    Path(f"{name}.new{RANK}").rename(f"{name}.{RANK}")
    while not (path := Path(f"{name}.{1 - RANK}")).exists():
        time.sleep(0.01)
    return pickle.loads(path.read_bytes())


def read_with_nixl():
    import torch

    from ucxdiag.axes.transports.nixl import import_nixl

    tensor = torch.full((SIZE,), RANK, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    api = import_nixl()
    agent = api.nixl_agent(f"rank{RANK}", api.nixl_agent_config())
    local = agent.register_memory([(tensor.data_ptr(), SIZE, 0, "")], "VRAM").trim()
    metadata, remote = swap(
        "start", (agent.get_agent_metadata(), agent.get_serialized_descs(local))
    )
    agent.add_remote_agent(metadata)

    def move():
        handle = agent.initialize_xfer("READ", local, agent.deserialize_descs(remote), "rank1")
        agent.transfer(handle)  # transfer
        while agent.check_xfer_state(handle) == "PROC":
            pass
        agent.release_xfer_handle(handle)

    if not RANK:
        time_rounds(move)
    swap("done", None)
    agent.remove_remote_agent(f"rank{1 - RANK}")
    swap("removed", None)
    assert tensor.min().item() == 1


{"mpi": send_with_mpi, "nixl": read_with_nixl}[sys.argv[1]]()
