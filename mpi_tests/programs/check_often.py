"""Ask about buffers as MPI and then CUDA load, and time the question."""

import json
import timeit
from types import SimpleNamespace

import numpy

from ucxdiag import check_buffer
from ucxdiag.axes import cuda

SIZE, CALLS = 4096, 50
host = numpy.zeros(SIZE)
said = {"at first": str(check_buffer(host))}

from mpi4py import MPI  # noqa: E402

MPI.COMM_WORLD.Sendrecv(host, 0, recvbuf=host.copy())
said["after MPI"] = str(check_buffer(host))
cuda.Context(0)
address = cuda.call_for_result("cuMemAlloc_v2", SIZE)
said["after CUDA"] = str(check_buffer(address, SIZE))


def microseconds(buffer):
    """The best of many short rounds, which other load on the machine does not spoil."""
    return min(timeit.repeat(lambda: check_buffer(buffer), number=CALLS, repeat=100)) / CALLS * 1e6


interface = {"data": (address, False), "shape": (SIZE,), "typestr": "|u1", "version": 3}
buffers = {
    "address": (address, SIZE),
    "device array": SimpleNamespace(__cuda_array_interface__=interface),
    "host array": host,
}
said["microseconds"] = {name: microseconds(buffer) for name, buffer in buffers.items()}
print(json.dumps(said))
