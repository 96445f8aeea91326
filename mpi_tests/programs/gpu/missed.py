"""As missed.cu, for cuda-python with its switch for per-thread default streams."""

import os
import sys

os.environ["CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"] = "1"

from cuda.bindings import driver
from mpi4py import MPI

import ucxdiag

SIZE, world = 1 << 20, MPI.COMM_WORLD


def must(result):
    assert not result[0], result
    return result[-1]


world.Bcast(bytearray(65536))
must(driver.cuInit(0))
must(driver.cuCtxSetCurrent(must(driver.cuDevicePrimaryCtxRetain(0))))
world.Bcast(bytearray(65536))
pointer = must(driver.cuMemAllocAsync(SIZE, 0))
if sys.argv[2:]:
    assert not ucxdiag.check_buffer(pointer, SIZE)
    assert ucxdiag.notify_buffer(pointer, SIZE) and ucxdiag.check_buffer(pointer, SIZE)
for size in (8, 4096, SIZE):
    must(driver.cuMemsetD8(pointer, 0 if world.rank else 7, SIZE))
    must(driver.cuCtxSynchronize())
    message = [MPI.buffer.fromaddress(int(pointer), size), MPI.BYTE]
    (world.Recv if world.rank else world.Send)(message, 1 - world.rank)  # passed
    copy = bytearray(size)
    must(driver.cuMemcpyDtoH(copy, pointer, size))
    assert copy == b"\7" * size
