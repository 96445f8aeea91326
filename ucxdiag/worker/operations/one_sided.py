"""One-sided transfers between windows on the cell's buffers."""

from ucxdiag.worker.operations.base import Exercise


def put(exercise: Exercise) -> None:
    _between_windows(exercise, pushed=True)


def get(exercise: Exercise) -> None:
    _between_windows(exercise, pushed=False)


def _between_windows(exercise: Exercise, *, pushed: bool) -> None:
    mpi = exercise.mpi
    for buffer in exercise.buffers:
        exercise.begin(buffer.size)
        window = mpi.api.Win.Create(mpi.memory(buffer), comm=mpi.world)
        for sender in (0, 1):
            expected = exercise.load(buffer, sender)
            window.Fence()
            if pushed and exercise.side == sender:
                window.Put(mpi.bytes_of(buffer), mpi.peer)
            elif not pushed and exercise.side != sender:
                window.Get(mpi.bytes_of(buffer), mpi.peer)
            window.Fence()
            buffer.verify(expected)
        window.Free()
