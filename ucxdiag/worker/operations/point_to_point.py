"""Sends and receives."""

from ucxdiag.worker.buffer import Buffer, complement
from ucxdiag.worker.operations.base import Exercise


def round_trip(exercise: Exercise, buffer: Buffer, label: str = "") -> None:
    for sender in (0, 1):
        expected = exercise.load(buffer, sender, label)
        exercise.begin(buffer.size)
        exercise.move(buffer, sender)
        buffer.verify(expected)


def send(exercise: Exercise) -> None:
    for buffer in exercise.buffers:
        round_trip(exercise, buffer)


def to_self(exercise: Exercise) -> None:
    mpi = exercise.mpi
    for source, target in exercise.sources_and_targets:
        expected = exercise.load(source, exercise.side)
        target.poison(expected)
        exercise.begin(source.size)
        receiving = mpi.world.Irecv(mpi.bytes_of(target), exercise.side)
        mpi.complete(mpi.world.Isend(mpi.bytes_of(source), exercise.side))
        mpi.complete(receiving)
        target.verify(expected)


def strided(exercise: Exercise) -> None:
    """Every other block of the buffer; the blocks between must stay as they were."""
    mpi = exercise.mpi
    for buffer in exercise.buffers:
        block = max(2, buffer.size // 64)
        count = buffer.size // (2 * block)
        vector = mpi.api.BYTE.Create_vector(count, block, 2 * block).Commit()
        message = [mpi.memory(buffer), 1, vector]
        for sender in (0, 1):
            sent = exercise.load(buffer, sender)
            exercise.begin(buffer.size)
            if exercise.side == sender:
                mpi.complete(mpi.world.Isend(message, mpi.peer))
                continue
            mpi.complete(mpi.world.Irecv(message, mpi.peer))
            expected = bytearray(complement(sent))
            for start in range(0, buffer.size, 2 * block):
                expected[start : start + block] = sent[start : start + block]
            buffer.verify(bytes(expected))
        vector.Free()
