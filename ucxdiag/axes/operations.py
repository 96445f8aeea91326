"""The operations that a cell can carry out on its buffers. Every operation checks every byte."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any

from ucxdiag.axes.buffer import Buffer, complement, halve_bytes
from ucxdiag.axes.cuda import call, call_for_result
from ucxdiag.axes.exercise import Exercise
from ucxdiag.axes.records import EVERY_PRESET, MIB, SIZES, WHEN_NAMED, FailureSignature, Operation
from ucxdiag.axes.timing import time_gets, time_plain_transfers, time_puts, time_sends
from ucxdiag.errors import Unavailable

_MPI, _ONE_SIDED = ("mpi",), ("mpi", "nixl")
#: These sizes give an operation a source and a target buffer of each usual size.
_PAIRED_SIZES = tuple(size for size in SIZES for _ in range(2))
_UNSUPPORTED = FailureSignature("gpu-op-unsupported")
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
    """Send each buffer in both directions."""
    for buffer in exercise.buffers:
        exercise.round_trip(buffer)


@Operation(
    "self",
    "A send to oneself",
    programs="programs that send a GPU buffer to their own rank",
    label="sends to oneself",
    sizes=_PAIRED_SIZES,
    transports=_MPI,
)
def send_to_self(exercise: Exercise) -> None:
    """Send from each source buffer to a target buffer of the same rank."""
    mpi = exercise.mpi
    for source, target in exercise.sources_and_targets:
        expected = exercise.prepare_buffer(source, exercise.side)
        target.poison(expected)
        exercise.begin_message(source.size)
        receiving = mpi.world.Irecv(mpi.as_message(target), exercise.side)
        mpi.wait(mpi.world.Isend(mpi.as_message(source), exercise.side))
        mpi.wait(receiving)
        target.verify(expected)


@Operation(
    "strided",
    "A send with a vector datatype",
    programs="programs that send GPU buffers with derived datatypes",
    label="derived datatypes",
    transports=_MPI,
)
def strided(exercise: Exercise) -> None:
    """Send every other block of each buffer, and check that the blocks between stay unchanged."""
    mpi = exercise.mpi
    for buffer in exercise.buffers:
        block = max(2, buffer.size // 64)
        count = buffer.size // (2 * block)
        vector = mpi.api.BYTE.Create_vector(count, block, 2 * block).Commit()
        message = [mpi.as_memory(buffer), 1, vector]
        for sender in (0, 1):
            sent = exercise.prepare_buffer(buffer, sender)
            exercise.begin_message(buffer.size)
            if exercise.side == sender:
                mpi.wait(mpi.world.Isend(message, mpi.peer))
                continue
            mpi.wait(mpi.world.Irecv(message, mpi.peer))
            expected = bytearray(complement(sent))
            for start in range(0, count * 2 * block, 2 * block):
                expected[start : start + block] = sent[start : start + block]
            buffer.verify(bytes(expected))
        vector.Free()


@Operation(
    "bcast",
    "`MPI_Bcast`",
    programs="programs that call MPI_Bcast on GPU buffers",
    transports=_MPI,
    mpi_call="MPI_Bcast",
)
def bcast(exercise: Exercise) -> None:
    """Broadcast each buffer from each rank in turn."""
    mpi = exercise.mpi
    for buffer in exercise.buffers:
        for root in (0, 1):
            expected = exercise.prepare_buffer(buffer, root)
            exercise.begin_message(buffer.size)
            mpi.world.Bcast(mpi.as_message(buffer), root)
            buffer.verify(expected)


@Operation(
    "alltoall",
    "`MPI_Alltoall`",
    programs="programs that call MPI_Alltoall on GPU buffers",
    mpi_call="MPI_Alltoall",
    sizes=_PAIRED_SIZES,
    transports=_MPI,
)
def alltoall(exercise: Exercise) -> None:
    """Send one half of each source buffer to each rank, with MPI_Alltoall."""
    mpi = exercise.mpi
    for source, target in exercise.sources_and_targets:
        half = source.size // 2
        own_half = slice(exercise.side * half, (exercise.side + 1) * half)
        expected = b"".join(
            exercise.make_payload(source.size, sender)[own_half] for sender in (0, 1)
        )
        exercise.prepare_buffer(source, exercise.side)
        target.poison(expected)
        exercise.begin_message(source.size)
        mpi.world.Alltoall(mpi.as_message(source), mpi.as_message(target))
        target.verify(expected)


@Operation(
    "allreduce",
    "`MPI_Allreduce`",
    programs="programs that call MPI_Allreduce on GPU buffers",
    mpi_call="MPI_Allreduce",
    presets=EVERY_PRESET,
    sizes=_PAIRED_SIZES,
    transports=_MPI,
)
def allreduce(exercise: Exercise) -> None:
    """Sum the two ranks' source buffers with MPI_Allreduce."""
    _check_sums(exercise, exercise.mpi.world.Allreduce)


@Operation(
    "iallreduce",
    "`MPI_Iallreduce`",
    programs="programs that call MPI_Iallreduce on GPU buffers",
    mpi_call="MPI_Iallreduce",
    sizes=_PAIRED_SIZES,
    transports=_MPI,
    unsupported=True,
    failure_signature=_UNSUPPORTED,
)
def iallreduce(exercise: Exercise) -> None:
    """Sum the two ranks' source buffers with MPI_Iallreduce."""
    mpi = exercise.mpi
    _check_sums(exercise, lambda source, target: mpi.wait(mpi.world.Iallreduce(source, target)))


def _check_sums(exercise: Exercise, reduce: Callable[[Any, Any], object]) -> None:
    mpi = exercise.mpi
    for source, target in exercise.sources_and_targets:
        # On overflow, some of Open MPI's sums would saturate instead of wrapping around.
        terms = [halve_bytes(exercise.make_payload(source.size, side)) for side in (0, 1)]
        total = sum(int.from_bytes(term, "little") for term in terms)
        expected = total.to_bytes(source.size, "little")
        source.write(terms[exercise.side])
        target.poison(expected)
        exercise.begin_message(source.size)
        reduce([mpi.as_memory(source), mpi.api.UINT32_T], [mpi.as_memory(target), mpi.api.UINT32_T])
        target.verify(expected)


@Operation(
    "put",
    "`MPI_Put`, or NIXL's WRITE",
    programs="programs that put into another's GPU buffers",
    mpi_call="MPI_Put",
    transports=_ONE_SIDED,
    unsupported=True,
    one_sided=True,
    timing=time_puts,
    failure_signature=_UNSUPPORTED,
)
def put(exercise: Exercise) -> None:
    """Write each buffer into the peer's, from each side in turn."""
    _copy_between_windows(exercise, use_put=True)


@Operation(
    "get",
    "`MPI_Get`, or NIXL's READ",
    programs="programs that get from another's GPU buffers",
    mpi_call="MPI_Get",
    transports=_ONE_SIDED,
    unsupported=True,
    one_sided=True,
    timing=time_gets,
    failure_signature=_UNSUPPORTED,
)
def get(exercise: Exercise) -> None:
    """Read the peer's buffer into each of this side's, from each side in turn."""
    _copy_between_windows(exercise, use_put=False)


def _copy_between_windows(exercise: Exercise, *, use_put: bool) -> None:
    for buffer in exercise.buffers:
        exercise.begin_message(buffer.size)
        window = exercise.transport.expose(buffer)
        for sender in (0, 1):
            expected = exercise.prepare_buffer(buffer, sender)
            window.copy(sender, use_put=use_put)
            buffer.verify(expected)
        window.close()


@Operation(
    "reuse",
    "Sends 64 MiB, frees it, and sends host memory mapped at the same address. Skipped where the "
    "allocator keeps the address",
    programs="programs that free a large GPU buffer and then send host memory",
    label="reused addresses",
    # The driver keeps the addresses of smaller allocations for itself after they are freed.
    sizes=(64 * MIB,),
    failure_signature=FailureSignature("stale-rcache", verdict="corrupt"),
)
def reuse(exercise: Exercise) -> None:
    """Send a GPU buffer, free it, and then send host memory that has the same address."""
    (gpu_buffer,) = exercise.buffers
    if not gpu_buffer.device:
        raise Unavailable("reuse starts from a device buffer")
    exercise.round_trip(gpu_buffer)
    exercise.wait_for_peer()
    gpu_buffer.free()
    exercise.buffers[:] = [_map_host_memory_at(gpu_buffer.address, gpu_buffer.size)]
    exercise.replaced()
    for size in (*SIZES, gpu_buffer.size):
        exercise.round_trip(Buffer(gpu_buffer.address, size, lambda: None, device=False), "reused")


def _map_host_memory_at(address: int, size: int) -> Buffer:
    """Map host memory at an address, or raise Unavailable if that address is not free."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = c_void_p
    libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
    libc.munmap.argtypes = [c_void_p, c_size_t]
    start = address - address % mmap.PAGESIZE
    length = address + size - start
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    # MAP_FIXED would take the address away from a driver or pool that still owns it.
    mapped = libc.mmap(start, length, access, kind, -1, 0)
    if mapped != start:
        libc.munmap(mapped, length)
        raise Unavailable("this allocator keeps its addresses, so host memory cannot take them")
    return Buffer(address, size, lambda: libc.munmap(start, length), device=False)


@Operation(
    "renew",
    "Sends 64 MiB, frees it, and sends new GPU memory that has the same address. Skipped where "
    "the allocator gives another address",
    programs="programs that free a GPU buffer and send the next one that they allocate",
    label="reused addresses",
    sizes=(64 * MIB,),
    failure_signature=FailureSignature("ipc-stale-handle"),
)
def renew(exercise: Exercise) -> None:
    """Send a GPU buffer, free it, and then send a new one that has the same address."""
    (old,) = exercise.buffers
    if not old.device:
        raise Unavailable("renew needs a device buffer")
    exercise.round_trip(old)
    exercise.wait_for_peer()
    old.free()
    new = exercise.buffers[0] = exercise.allocate(old.size)
    exercise.replaced()
    if new.address != old.address:
        raise Unavailable("this allocator gave the new buffer another address")
    exercise.round_trip(new, "renewed")


@Operation(
    "no-context",
    "Sends with no current CUDA context",
    programs="programs that send with no current CUDA context",
    label="no CUDA context",
    failure_signature=FailureSignature("no-cuda-context"),
)
def send_without_context(exercise: Exercise) -> None:
    """Send each buffer in both directions while the thread has no current CUDA context."""
    for buffer in exercise.buffers:
        for sender in (0, 1):
            expected = exercise.prepare_buffer(buffer, sender)
            exercise.context.clear_current()
            exercise.begin_message(buffer.size)
            exercise.transport.transfer(buffer, sender)
            exercise.context.make_current()
            buffer.verify(expected)


@Operation(
    "thread",
    "Asks for `MPI_THREAD_MULTIPLE`, and sends from a thread that never had a CUDA context",
    programs="programs that send from a thread which never chose a GPU",
    label="a second thread",
    presets=EVERY_PRESET,
    threads=True,
    failure_signature=FailureSignature("no-cuda-context"),
)
def send_from_thread(exercise: Exercise) -> None:
    """Send each buffer in both directions, from a thread that has never had a CUDA context."""
    # This module is slow to import, and no other operation needs it.
    from concurrent.futures import ThreadPoolExecutor

    for buffer in exercise.buffers:
        for sender in (0, 1):
            expected = exercise.prepare_buffer(buffer, sender)
            exercise.begin_message(buffer.size)
            # Each message gets a new thread, since a library may leave a context on its caller.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(exercise.transport.transfer, buffer, sender).result()
            buffer.verify(expected)


@Operation(
    "own-context",
    "Sends in a context from `cuCtxCreate`, with the GPU's primary context never started",
    programs="programs that make their own CUDA context with cuCtxCreate, as OSU 5.3 does",
    label="cuCtxCreate",
    presets=EVERY_PRESET,
    plain_memory_only=True,
    own_context=True,
    failure_signature=FailureSignature("primary-context-needed"),
)
def send_in_own_context(exercise: Exercise) -> None:
    """Send as `send` does. The worker has made the context that the record asks for."""
    send(exercise)


@Operation(
    "teardown",
    "Resets the context before the transport shuts down",
    programs="programs that reset the GPU before MPI_Finalize",
    label="cudaDeviceReset",
    resets_context=True,
    failure_signature=FailureSignature("cuda-teardown-order", stage="teardown"),
)
def send_before_teardown(exercise: Exercise) -> None:
    """Send as `send` does. The worker resets the context afterwards, as the record asks."""
    send(exercise)


@Operation(
    "pressure",
    "Sends while a pool holds all but the last megabytes of the GPU, which starves other users",
    programs="programs whose memory pool fills the GPU",
    label="a full GPU",
    presets=WHEN_NAMED,
    exclusive=True,
    failure_signature=FailureSignature("pool-oom"),
)
def send_under_pressure(exercise: Exercise) -> None:
    """Send each buffer in both directions while all but the last megabytes of the GPU are taken."""
    exercise.wait_for_peer()
    pool, size = [], 1 << 40
    while size >= 2 * MIB:
        try:
            pool.append(call_for_result("cuMemAlloc_v2", size))
        except MemoryError:
            size //= 2
    send(exercise)
    exercise.wait_for_peer()
    for address in pool:
        call("cuMemFree_v2", address)


@Operation(
    "bandwidth",
    "Times 32 MiB messages, or NIXL's READ",
    programs="programs that send large GPU buffers",
    presets=EVERY_PRESET,
    plain_memory_only=True,
    transports=("mpi", "ucx-py", "ucxx", "ucp", "nixl"),
    sizes=(32 * MIB,),
    measures="bandwidth",
    timing=time_plain_transfers,
)
def bandwidth(exercise: Exercise) -> list[float]:
    """Time transfers of one large buffer, and return each round's seconds per message."""
    return time_plain_transfers(exercise)


@Operation(
    "latency",
    "Times round trips of an 8-byte host message",
    programs="programs that send small host messages",
    label="small messages",
    sizes=(8,),
    allocator="host",
    measures="latency",
)
def latency(exercise: Exercise) -> list[float]:
    """Time round trips of a small host message, and return each round's seconds per message."""
    # Each side is bound to a core of its own, since the latency depends on which two are used.
    # Neighbouring CPU numbers are often two threads of one core, which would be unusually fast.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[min(2 * exercise.side, len(cores) - 1)]])
    (buffer,) = exercise.buffers
    exercise.round_trip(buffer, "warm-up")
    exercise.begin_message(buffer.size)
    exercise.pause_for_timing()
    trips, seconds = 1, []
    for _ in range(_LATENCY_ROUNDS):
        # Side 0 chooses the number of trips in the next round, and sends it as the message.
        buffer.write(trips.to_bytes(buffer.size, "little"))
        exercise.transport.ping_pong(buffer, 1)
        message, start = buffer.read(), time.perf_counter()
        trips = int.from_bytes(message, "little")
        exercise.transport.ping_pong(buffer, trips)
        seconds.append((time.perf_counter() - start) / (2 * trips))
        buffer.verify(message)
        trips = max(2, int(_SECONDS_PER_ROUND / (2 * min(seconds))))
    exercise.pause_for_timing()
    # The first round has a single trip, and only serves to choose the length of the next.
    return seconds[1:]
