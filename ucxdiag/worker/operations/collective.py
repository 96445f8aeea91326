"""Collectives, in which MPI itself may touch the buffers."""

from collections.abc import Callable
from typing import Any

from ucxdiag.worker.operations.base import Exercise


def bcast(exercise: Exercise) -> None:
    mpi = exercise.mpi
    for buffer in exercise.buffers:
        for root in (0, 1):
            expected = exercise.load(buffer, root)
            exercise.begin(buffer.size)
            mpi.world.Bcast(mpi.bytes_of(buffer), root)
            buffer.verify(expected)


def alltoall(exercise: Exercise) -> None:
    mpi = exercise.mpi
    for source, target in exercise.sources_and_targets:
        half = source.size // 2
        mine = slice(exercise.side * half, (exercise.side + 1) * half)
        expected = b"".join(exercise.data(source.size, sender)[mine] for sender in (0, 1))
        exercise.load(source, exercise.side)
        target.poison(expected)
        exercise.begin(source.size)
        mpi.world.Alltoall(mpi.bytes_of(source), mpi.bytes_of(target))
        target.verify(expected)


def allreduce(exercise: Exercise) -> None:
    _sum(exercise, exercise.mpi.world.Allreduce)


def iallreduce(exercise: Exercise) -> None:
    mpi = exercise.mpi
    _sum(exercise, lambda source, target: mpi.complete(mpi.world.Iallreduce(source, target)))


def _sum(exercise: Exercise, reduce: Callable[[Any, Any], object]) -> None:
    import numpy

    mpi = exercise.mpi
    for source, target in exercise.sources_and_targets:
        # Halved, because some of Open MPI's vector sums saturate where numpy's would wrap.
        terms = [numpy.frombuffer(exercise.data(source.size, side), "u4") >> 1 for side in (0, 1)]
        expected = (terms[0] + terms[1]).tobytes()
        source.write(terms[exercise.side].tobytes())
        target.poison(expected)
        exercise.begin(source.size)
        reduce([mpi.memory(source), mpi.api.UINT32_T], [mpi.memory(target), mpi.api.UINT32_T])
        target.verify(expected)
