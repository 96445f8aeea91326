"""Races between CuPy's memsets and mpi4py, and the same exchange done rightly."""

import cupy
from mpi4py import MPI

SIZE, ROUNDS = 1024, range(1, 5)
world = MPI.COMM_WORLD
peer = 1 - world.rank
inbox = bytearray(SIZE)


def send_early(array, stream, value):
    array.data.memset_async(value, SIZE, stream)  # work
    world.Send(array, peer)  # sent-early, proved


def overwrite_in_flight(array, stream, value):
    request = world.Isend(array, peer)  # used-in-flight, proved
    array.data.memset_async(value, SIZE, stream)  # work
    request.Wait()


def synchronise_first(array, stream, value):
    array.data.memset_async(value, SIZE, stream)
    stream.synchronize()
    world.Send(array, peer)


for case in (send_early, overwrite_in_flight, synchronise_first):
    array, stream = cupy.empty(SIZE, "u1"), cupy.cuda.Stream(non_blocking=True)
    for value in ROUNDS:
        receive = world.Irecv(inbox, peer)
        case(array, stream, value)
        receive.Wait()
        stream.synchronize()
    array.data.memset(0, SIZE)
    cupy.cuda.Device().synchronize()
assert set(inbox) == {ROUNDS[-1]}
