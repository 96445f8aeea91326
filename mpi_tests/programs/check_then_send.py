"""Ask about a dlsym buffer, then send it to this very process, as the first public report did."""

import ctypes
import json
import sys
from types import SimpleNamespace

import numpy
from mpi4py import MPI

import ucxdiag

SIZE = 4096
world = MPI.COMM_WORLD


def to_self(source):
    world.Sendrecv(source, 0, recvbuf=bytearray(SIZE), source=0)


if "early" in sys.argv:
    ucxdiag.check_buffer(bytearray(SIZE))
else:
    to_self(bytearray(SIZE))
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(SIZE)) == 0

interface = {"data": (address.value, False), "shape": (SIZE // 4,), "typestr": "<f4", "version": 3}
device = ucxdiag.check_buffer(SimpleNamespace(__cuda_array_interface__=interface))
assert device == ucxdiag.check_buffer(address.value, SIZE)
host = ucxdiag.check_buffer(numpy.zeros(SIZE))
print(json.dumps([[check.driver, check.ucx, check.agree] for check in (device, host)]), flush=True)
to_self([MPI.buffer.fromaddress(address.value, SIZE), MPI.BYTE])
