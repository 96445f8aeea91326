"""Uses each native library as a worker does, with real MPICH and UCX, and then crashes."""

import ctypes
import os

from ucxdiag.inventory.probes.libmpi import import_mpi
from ucxdiag.native import load_native_library, preload
from ucxdiag.worker.connection import Tap

preload("alloc_driver")
preload("alloc_runtime")
MPI = import_mpi()
tap, world = Tap(None), MPI.COMM_WORLD
tap.restart()
message = ctypes.create_string_buffer(b"" if world.rank else b"8 bytes.", 8)
libmpi = ctypes.CDLL(None)
words = map(ctypes.c_size_t, (world.handle, MPI.BYTE.handle, ctypes.addressof(message)))
error = load_native_library("ping_pong").ucxdiag_ping_pong(
    libmpi.MPI_Send, libmpi.MPI_Recv, *words, 8, world.rank, 3
)
assert message.raw == b"8 bytes."
world.Barrier()
if world.rank:
    world.Barrier()  # Until the other has crashed.
print(os.uname().machine, error, tap.saw_messages, os.path.basename(tap.libucp), flush=True)
load_native_library("crash").ucxdiag_report_crashes(1)
ctypes.memset(4096, 0, 1)
