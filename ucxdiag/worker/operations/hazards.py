"""Plain sends in the states that programs get CUDA into."""

from ucxdiag.worker import cuda
from ucxdiag.worker.allocators import host
from ucxdiag.worker.buffer import Buffer
from ucxdiag.worker.failures import Unavailable
from ucxdiag.worker.operations.base import MIB, SIZES, Exercise
from ucxdiag.worker.operations.point_to_point import round_trip, send


def reuse(exercise: Exercise) -> None:
    """Host memory takes the address of a device buffer that UCX has already sent."""
    (first,) = exercise.buffers
    if not first.device:
        raise Unavailable("reuse starts from a device buffer")
    round_trip(exercise, first)
    exercise.channel.swap()
    first.free()
    exercise.buffers[:] = [host.at_address(first.address, first.size)]
    exercise.announce()
    for size in (*SIZES, first.size):
        round_trip(exercise, Buffer(first.address, size, lambda: None, device=False), "reused")


def no_context(exercise: Exercise) -> None:
    """As on a helper thread that never chose a device."""
    for buffer in exercise.buffers:
        for sender in (0, 1):
            expected = exercise.load(buffer, sender)
            exercise.context.leave()
            exercise.begin(buffer.size)
            exercise.move(buffer, sender)
            exercise.context.make_current()
            buffer.verify(expected)


def pressure(exercise: Exercise) -> None:
    """A pool has taken all but the last megabytes of the GPU."""
    exercise.channel.swap()
    pool, size = [], 1 << 40
    while size >= 2 * MIB:
        try:
            pool.append(cuda.result_of("cuMemAlloc_v2", size))
        except MemoryError:
            size //= 2
    send(exercise)
    exercise.channel.swap()
    for address in pool:
        cuda.call("cuMemFree_v2", address)
