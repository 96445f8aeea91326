"""The MPI calls that the `full` preset tries on plain GPU memory, for its table of calls.

Each is made on host buffers and then on GPU buffers with the same contents, and the results must be
equal. The commonest calls are in operations.py, which tests them with more sizes and allocators.
"""

import re
import tempfile
from collections.abc import Iterator

from ucxdiag.axes.buffer import Buffer, halve_bytes, host_buffer
from ucxdiag.axes.exercise import Exercise
from ucxdiag.axes.records import FailureSignature, Operation
from ucxdiag.axes.transports.mpi import Mpi

_DOUBLES = 4096


def _mpi_call(name: str, call: str, *, unsupported: bool = False) -> Operation:
    return Operation(
        name,
        re.sub(r"MPI_\w+", r"`\g<0>`", call),
        programs=f"programs that call {call} on GPU buffers",
        mpi_call=call,
        sizes=(8 * _DOUBLES, 8 * _DOUBLES),
        transports=("mpi",),
        plain_memory_only=True,
        # In some of these calls, one side or both send nothing.
        must_reach_ucx=False,
        unsupported=unsupported,
        failure_signature=FailureSignature("gpu-op-unsupported") if unsupported else None,
    )


class Doubles:
    """A buffer in the forms that mpi4py takes: its bytes, all its doubles, and half of them."""

    def __init__(self, mpi: Mpi, buffer: Buffer) -> None:
        self.memory = mpi.as_memory(buffer)
        self.whole = [self.memory, mpi.api.DOUBLE]
        self.half = [self.memory[: buffer.size // 2], mpi.api.DOUBLE]


def _on_host_then_gpu(exercise: Exercise) -> Iterator[tuple[Mpi, Doubles, Doubles]]:
    """Yield a source and a target in host memory, then the cell's own, and compare the targets."""
    on_host = [host_buffer(buffer.size) for buffer in exercise.buffers]
    for source, target in (on_host, exercise.buffers):
        # With every byte halved, each double is finite, and so is the sum of two.
        source.write(halve_bytes(exercise.make_payload(source.size, exercise.side, "source")))
        target.write(halve_bytes(exercise.make_payload(target.size, exercise.side, "target")))
        exercise.begin_message(source.size)
        yield exercise.mpi, Doubles(exercise.mpi, source), Doubles(exercise.mpi, target)
    exercise.buffers[1].verify(on_host[1].read())


@_mpi_call("sendrecv", "MPI_Sendrecv")
def _call_sendrecv(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Sendrecv(source.whole, mpi.peer, recvbuf=target.whole, source=mpi.peer)


@_mpi_call("sendrecv-replace", "MPI_Sendrecv_replace")
def _call_sendrecv_replace(exercise: Exercise) -> None:
    for mpi, _, target in _on_host_then_gpu(exercise):
        mpi.world.Sendrecv_replace(target.whole, mpi.peer, source=mpi.peer)


@_mpi_call("gather", "MPI_Gather")
def _call_gather(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Gather(source.half, target.whole)


@_mpi_call("scatter", "MPI_Scatter")
def _call_scatter(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Scatter(source.whole, target.half)


@_mpi_call("allgather", "MPI_Allgather")
def _call_allgather(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Allgather(source.half, target.whole)


@_mpi_call("allgatherv", "MPI_Allgatherv")
def _call_allgatherv(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Allgatherv(source.half, target.whole)


@_mpi_call("alltoallv", "MPI_Alltoallv")
def _call_alltoallv(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Alltoallv(source.whole, target.whole)


@_mpi_call("reduce", "MPI_Reduce")
def _call_reduce(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Reduce(source.whole, target.whole)


@_mpi_call("allreduce-in-place", "MPI_Allreduce in place")
def _call_allreduce_in_place(exercise: Exercise) -> None:
    for mpi, _, target in _on_host_then_gpu(exercise):
        mpi.world.Allreduce(mpi.api.IN_PLACE, target.whole)


@_mpi_call("alltoall-in-place", "MPI_Alltoall in place", unsupported=True)
def _call_alltoall_in_place(exercise: Exercise) -> None:
    for mpi, _, target in _on_host_then_gpu(exercise):
        mpi.world.Alltoall(mpi.api.IN_PLACE, target.whole)


@_mpi_call("neighbor-alltoall", "MPI_Neighbor_alltoall", unsupported=True)
def _call_neighbor_alltoall(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        ring = mpi.world.Create_cart([2], periods=[True])
        ring.Neighbor_alltoall(source.whole, target.whole)
        ring.Free()


@_mpi_call("reduce-scatter", "MPI_Reduce_scatter", unsupported=True)
def _call_reduce_scatter(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Reduce_scatter(source.whole, target.half, [_DOUBLES // 2] * 2)


@_mpi_call("reduce-scatter-block", "MPI_Reduce_scatter_block", unsupported=True)
def _call_reduce_scatter_block(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Reduce_scatter_block(source.whole, target.half)


@_mpi_call("scan", "MPI_Scan", unsupported=True)
def _call_scan(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.world.Scan(source.whole, target.whole)


@_mpi_call("ibcast", "MPI_Ibcast", unsupported=True)
def _call_ibcast(exercise: Exercise) -> None:
    for mpi, _, target in _on_host_then_gpu(exercise):
        mpi.wait(mpi.world.Ibcast(target.whole))


@_mpi_call("iallgather", "MPI_Iallgather", unsupported=True)
def _call_iallgather(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.wait(mpi.world.Iallgather(source.half, target.whole))


@_mpi_call("ialltoall", "MPI_Ialltoall", unsupported=True)
def _call_ialltoall(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.wait(mpi.world.Ialltoall(source.whole, target.whole))


@_mpi_call("ireduce", "MPI_Ireduce", unsupported=True)
def _call_ireduce(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.wait(mpi.world.Ireduce(source.whole, target.whole))


@_mpi_call("bsend", "MPI_Bsend", unsupported=True)
def _call_bsend(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.api.Attach_buffer(bytearray(len(source.memory) + mpi.api.BSEND_OVERHEAD))
        mpi.world.Bsend(source.whole, mpi.peer)
        mpi.world.Recv(target.whole, mpi.peer)
        mpi.api.Detach_buffer()


@_mpi_call("accumulate", "MPI_Accumulate", unsupported=True)
def _call_accumulate(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        window = mpi.api.Win.Create(target.memory, comm=mpi.world)
        window.Fence()
        window.Accumulate(source.whole, mpi.peer)
        window.Fence()
        window.Free()


@_mpi_call("pack", "MPI_Pack", unsupported=True)
def _call_pack(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.api.DOUBLE.Pack(source.memory, target.memory, 0, mpi.world)


@_mpi_call("reduce-local", "MPI_Reduce_local", unsupported=True)
def _call_reduce_local(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        mpi.api.SUM.Reduce_local(source.whole, target.whole)


@_mpi_call("file-write", "MPI_File_write and MPI_File_read", unsupported=True)
def _call_file_write(exercise: Exercise) -> None:
    for mpi, source, target in _on_host_then_gpu(exercise):
        # The file loses its name at once, so that a crash leaves nothing behind.
        with tempfile.NamedTemporaryFile() as scratch:
            file = mpi.api.File.Open(mpi.api.COMM_SELF, scratch.name, mpi.api.MODE_RDWR)
        file.Write_at(0, source.whole)
        file.Read_at(0, target.whole)
        file.Close()
