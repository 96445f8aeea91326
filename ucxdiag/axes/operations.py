"""What a cell does with its buffers. Every operation checks every byte."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any

from ucxdiag.axes.buffer import Buffer, complement
from ucxdiag.axes.cuda import call, result_of
from ucxdiag.axes.exercise import Exercise
from ucxdiag.axes.records import EVERY_PRESET, MIB, SIZES, WHEN_NAMED, Operation, Suspect
from ucxdiag.axes.timing import time_gets, time_puts, time_sends
from ucxdiag.errors import Unavailable

_MPI, _ONE_SIDED = ("mpi",), ("mpi", "nixl")
#: A source and a target of each size.
_PAIRED_SIZES = tuple(size for size in SIZES for _ in range(2))
_UNSUPPORTED = Suspect("gpu-op-unsupported")
#: Rounds are short and many, so that some have the cores to themselves even on a busy host.
_LATENCY_ROUNDS, _SECONDS_PER_ROUND = 60, 0.002


@Operation(
    "send",
    "Send and receive",
    programs="programs that send GPU buffers",
    presets=EVERY_PRESET,
    timing=time_sends,
)
def send(exercise: Exercise) -> None:
    for buffer in exercise.buffers:
        exercise.round_trip(buffer)


@Operation(
    "self",
    "A send to oneself",
    programs="programs that send a GPU buffer to their own rank",
    sizes=_PAIRED_SIZES,
    transports=_MPI,
)
def send_to_self(exercise: Exercise) -> None:
    mpi = exercise.mpi
    for source, target in exercise.sources_and_targets:
        expected = exercise.load(source, exercise.side)
        target.poison(expected)
        exercise.begin(source.size)
        receiving = mpi.world.Irecv(mpi.bytes_of(target), exercise.side)
        mpi.complete(mpi.world.Isend(mpi.bytes_of(source), exercise.side))
        mpi.complete(receiving)
        target.verify(expected)


@Operation(
    "strided",
    "A send with a vector datatype",
    programs="programs that send GPU buffers with derived datatypes",
    transports=_MPI,
)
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
            for start in range(0, count * 2 * block, 2 * block):
                expected[start : start + block] = sent[start : start + block]
            buffer.verify(bytes(expected))
        vector.Free()


@Operation(
    "bcast", "`MPI_Bcast`", programs="programs that call MPI_Bcast on GPU buffers", transports=_MPI
)
def bcast(exercise: Exercise) -> None:
    mpi = exercise.mpi
    for buffer in exercise.buffers:
        for root in (0, 1):
            expected = exercise.load(buffer, root)
            exercise.begin(buffer.size)
            mpi.world.Bcast(mpi.bytes_of(buffer), root)
            buffer.verify(expected)


@Operation(
    "alltoall",
    "`MPI_Alltoall`",
    programs="programs that call MPI_Alltoall on GPU buffers",
    sizes=_PAIRED_SIZES,
    transports=_MPI,
)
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


@Operation(
    "allreduce",
    "`MPI_Allreduce`",
    programs="programs that call MPI_Allreduce on GPU buffers",
    presets=EVERY_PRESET,
    sizes=_PAIRED_SIZES,
    transports=_MPI,
)
def allreduce(exercise: Exercise) -> None:
    _add_up(exercise, exercise.mpi.world.Allreduce)


@Operation(
    "iallreduce",
    "`MPI_Iallreduce`",
    programs="programs that call MPI_Iallreduce on GPU buffers",
    sizes=_PAIRED_SIZES,
    transports=_MPI,
    unsupported=True,
    suspect=_UNSUPPORTED,
)
def iallreduce(exercise: Exercise) -> None:
    mpi = exercise.mpi
    _add_up(exercise, lambda source, target: mpi.complete(mpi.world.Iallreduce(source, target)))


def _add_up(exercise: Exercise, reduce: Callable[[Any, Any], object]) -> None:
    """No byte of a term is over 127, so no sum carries: some of Open MPI's would saturate."""
    mpi, halve = exercise.mpi, bytes(byte >> 1 for byte in range(256))
    for source, target in exercise.sources_and_targets:
        terms = [exercise.data(source.size, side).translate(halve) for side in (0, 1)]
        expected = sum(int.from_bytes(term, "little") for term in terms).to_bytes(
            source.size, "little"
        )
        source.write(terms[exercise.side])
        target.poison(expected)
        exercise.begin(source.size)
        reduce([mpi.memory(source), mpi.api.UINT32_T], [mpi.memory(target), mpi.api.UINT32_T])
        target.verify(expected)


@Operation(
    "put",
    "`MPI_Put`, or NIXL's WRITE",
    programs="programs that put into another's GPU buffers",
    transports=_ONE_SIDED,
    unsupported=True,
    one_sided=True,
    timing=time_puts,
    suspect=_UNSUPPORTED,
)
def put(exercise: Exercise) -> None:
    _between_windows(exercise, pushed=True)


@Operation(
    "get",
    "`MPI_Get`, or NIXL's READ",
    programs="programs that get from another's GPU buffers",
    transports=_ONE_SIDED,
    unsupported=True,
    one_sided=True,
    timing=time_gets,
    suspect=_UNSUPPORTED,
)
def get(exercise: Exercise) -> None:
    _between_windows(exercise, pushed=False)


def _between_windows(exercise: Exercise, *, pushed: bool) -> None:
    for buffer in exercise.buffers:
        exercise.begin(buffer.size)
        window = exercise.transport.expose(buffer)
        for sender in (0, 1):
            expected = exercise.load(buffer, sender)
            window.copy(sender, pushed=pushed)
            buffer.verify(expected)
        window.close()


@Operation(
    "reuse",
    "Sends 64 MiB, frees it, and sends host memory mapped at the same address. Skipped where the "
    "allocator keeps the address",
    programs="programs that free a large GPU buffer and then send host memory",
    # The driver keeps the addresses of smaller allocations for itself after they are freed.
    sizes=(64 * MIB,),
    suspect=Suspect("stale-rcache", verdict="corrupt"),
)
def reuse(exercise: Exercise) -> None:
    """Host memory takes the address of a device buffer that UCX has already sent."""
    (first,) = exercise.buffers
    if not first.device:
        raise Unavailable("reuse starts from a device buffer")
    exercise.round_trip(first)
    exercise.wait_for_peer()
    first.free()
    exercise.buffers[:] = [_host_memory_at(first.address, first.size)]
    exercise.replaced()
    for size in (*SIZES, first.size):
        exercise.round_trip(Buffer(first.address, size, lambda: None, device=False), "reused")


def _host_memory_at(address: int, size: int) -> Buffer:
    """The address is only a hint: MAP_FIXED would take it from a driver or pool that owns it."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = c_void_p
    libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
    libc.munmap.argtypes = [c_void_p, c_size_t]
    start = address - address % mmap.PAGESIZE
    length = address + size - start
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    mapped = libc.mmap(start, length, access, kind, -1, 0)
    if mapped != start:
        libc.munmap(mapped, length)
        raise Unavailable("this allocator keeps its addresses, so host memory cannot take them")
    return Buffer(address, size, lambda: libc.munmap(start, length), device=False)


@Operation(
    "no-context",
    "Sends with no current CUDA context",
    programs="programs that send with no current CUDA context",
    suspect=Suspect("no-cuda-context"),
)
def send_without_context(exercise: Exercise) -> None:
    for buffer in exercise.buffers:
        for sender in (0, 1):
            expected = exercise.load(buffer, sender)
            exercise.context.leave()
            exercise.begin(buffer.size)
            exercise.transport.move(buffer, sender)
            exercise.context.make_current()
            buffer.verify(expected)


@Operation(
    "thread",
    "Asks for `MPI_THREAD_MULTIPLE`, and sends from a thread that never had a CUDA context",
    programs="programs that send from a thread which never chose a GPU",
    presets=EVERY_PRESET,
    threads=True,
    suspect=Suspect("no-cuda-context"),
)
def send_from_thread(exercise: Exercise) -> None:
    """A new thread each time, since a library may leave a context on the one that called it."""
    from concurrent.futures import ThreadPoolExecutor  # Slow to import.

    for buffer in exercise.buffers:
        for sender in (0, 1):
            expected = exercise.load(buffer, sender)
            exercise.begin(buffer.size)
            with ThreadPoolExecutor(1) as helper:
                helper.submit(exercise.transport.move, buffer, sender).result()
            buffer.verify(expected)


@Operation(
    "teardown",
    "Resets the context before the transport shuts down",
    programs="programs that reset the GPU before MPI_Finalize",
    resets_context=True,
    suspect=Suspect("cuda-teardown-order", stage="teardown"),
)
def send_before_teardown(exercise: Exercise) -> None:
    send(exercise)


@Operation(
    "pressure",
    "Sends while a pool holds all but the last megabytes of the GPU, which starves other users",
    programs="programs whose memory pool fills the GPU",
    presets=WHEN_NAMED,
    exclusive=True,
    suspect=Suspect("pool-oom"),
)
def send_under_pressure(exercise: Exercise) -> None:
    """A pool has taken all but the last megabytes of the GPU."""
    exercise.wait_for_peer()
    pool, size = [], 1 << 40
    while size >= 2 * MIB:
        try:
            pool.append(result_of("cuMemAlloc_v2", size))
        except MemoryError:
            size //= 2
    send(exercise)
    exercise.wait_for_peer()
    for address in pool:
        call("cuMemFree_v2", address)


@Operation(
    "bandwidth",
    "Times 32 MiB round trips",
    programs="programs that send large GPU buffers",
    sizes=(32 * MIB,),
    measures="bandwidth",
    timing=time_sends,
)
def bandwidth(exercise: Exercise) -> list[float]:
    return time_sends(exercise)


@Operation(
    "latency",
    "Times round trips of an 8-byte host message",
    programs="programs that send small host messages",
    sizes=(8,),
    allocator="host",
    measures="latency",
)
def latency(exercise: Exercise) -> list[float]:
    """Each side keeps to a core of its own, since the distance between the two counts.

    Neighbouring numbers are often two threads of one core, which would flatter it.
    """
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[min(2 * exercise.side, len(cores) - 1)]])
    (buffer,) = exercise.buffers
    exercise.round_trip(buffer, "warm-up")
    exercise.begin(buffer.size)
    trips, seconds = 1, []
    for _ in range(_LATENCY_ROUNDS):
        # The first side says how long the next round is, in the message itself.
        buffer.write(trips.to_bytes(buffer.size, "little"))
        exercise.transport.ping_pong(buffer, 1)
        message, start = buffer.read(), time.perf_counter()
        trips = int.from_bytes(message, "little")
        exercise.transport.ping_pong(buffer, trips)
        seconds.append((time.perf_counter() - start) / (2 * trips))
        buffer.verify(message)
        trips = max(2, int(_SECONDS_PER_ROUND / (2 * min(seconds))))
    return seconds[1:]
