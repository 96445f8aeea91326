"""Two ranks exchange a halo that is in GPU memory. The program is correct, but crashes on UCX.

It allocates as code built with `nvcc --default-stream per-thread` does, which UCX's hooks miss.
"""

import ctypes

from mpi4py import MPI

SIZE = 4096
cuda = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
world = MPI.COMM_WORLD


def call(name: str, *arguments: object) -> None:
    """Call a function of the CUDA driver, and stop if it fails."""
    if status := cuda[name](*arguments):
        raise SystemExit(f"{name} failed with error {status}")


world.Bcast(bytearray(65536))  # A real program would share its input here.
context, address = ctypes.c_void_p(), ctypes.c_uint64()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuMemAllocAsync_ptsz", ctypes.byref(address), ctypes.c_size_t(SIZE), None)
call("cuCtxSynchronize")

halo = MPI.buffer.fromaddress(address.value, SIZE)
if world.rank == 0:
    world.Send(halo, dest=1)
else:
    world.Recv(halo, source=0)
    print("The halo arrived.")
