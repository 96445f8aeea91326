"""Racy and correct uses of CuPy and PyTorch: `mpiexec -n 2 python races.py ROUNDS CASE...`.

It exits with 1 if a correct case goes wrong. scripts/check-races reads the decorators, and the
comments "work" and "transfer". Their arguments mean what those of the macros in races.cuh do.
"""

import os
import sys

from mpi4py import MPI

COUNT = 4096
WORLD = MPI.COMM_WORLD
RANK, PEER = WORLD.rank, 1 - WORLD.rank
#: Each name has the function for one round, and whether it is correct.
CASES = {}
failures = []

if any(name.startswith("torch") for name in sys.argv[2:]):
    import torch
if any(name.startswith("cupy") for name in sys.argv[2:]):
    import cupy


def register(is_correct):
    return lambda function: CASES.update(
        {function.__name__.replace("_", "-"): (function, is_correct)}
    )


def racy(kinds):
    return register(is_correct=False)


def correct(notes=""):
    return register(is_correct=True)


def expect_filled(array, number):
    if array.tolist() != [number] * len(array):
        failures.append("wrong data")


def receive(array, value):
    WORLD.Recv(array, PEER)
    expect_filled(array, value)


@racy("sent-early")
def cupy_send_early(array, value):
    if RANK:
        return receive(array, value)
    array.fill(value)  # work
    return WORLD.Send(array, PEER)  # transfer


@racy("used-in-flight")
def cupy_reuse_in_flight(array, value):
    if RANK:
        return WORLD.Recv(array, PEER)
    request = WORLD.Isend(array, PEER)  # transfer
    array.fill(value)  # work
    return request.Wait()


@racy("used-in-flight")
def cupy_read_before_wait(array, value):
    if not RANK:
        return WORLD.Send(array, PEER)
    request = WORLD.Irecv(array, PEER)  # transfer
    total = array + value  # work
    request.Wait()
    return total


@racy("sent-early")
def torch_send_early(array, value):
    if RANK:
        return receive(array, value)
    array.fill_(value)  # work
    return WORLD.Send(array, PEER)  # transfer


@racy("used-in-flight")
def torch_reuse_in_flight(array, value):
    if RANK:
        return WORLD.Recv(array, PEER)
    request = WORLD.Isend(array, PEER)  # transfer
    array.fill_(value)  # work
    return request.Wait()


@racy("used-in-flight")
def torch_read_before_wait(array, value):
    if not RANK:
        return WORLD.Send(array, PEER)
    request = WORLD.Irecv(array, PEER)  # transfer
    total = array + value  # work
    request.Wait()
    return total


@racy("sent-early")
def torch_side_stream(array, value):
    if RANK:
        return receive(array, value)
    with torch.cuda.stream(torch.cuda.Stream()):
        array.fill_(value)  # work
    torch.cuda.current_stream().synchronize()
    return WORLD.Send(array, PEER)  # transfer


@correct()
def cupy_stream_sync(array, value):
    if RANK:
        return receive(array, value)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array.fill(value)
        stream.synchronize()
    return WORLD.Send(array, PEER)


@correct()
def cupy_get(array, value):
    if RANK:
        return receive(array, value)
    array.fill(value)
    array[:1].get()
    return WORLD.Send(array, PEER)


def exchange_beside_work(array, value, synchronize):
    """Exchange the array's ends, while kernels use its middle and its neighbours in the pool."""
    sent, middle, received = array[:1024], array[1024:-1024], array[-1024:]
    sent[:] = value
    synchronize()
    middle += 1
    requests = [WORLD.Irecv(received, PEER), WORLD.Isend(sent, PEER)]
    middle += 1
    doubled = sent + sent
    MPI.Request.Waitall(requests)
    expect_filled(received, value)
    expect_filled(middle, 1)
    expect_filled(doubled, 2 * value)


@correct()
def cupy_beside(array, value):
    exchange_beside_work(array, value, cupy.cuda.runtime.deviceSynchronize)


@correct()
def torch_beside(array, value):
    exchange_beside_work(array, value, torch.cuda.synchronize)


@correct()
def torch_item(array, value):
    if RANK:
        return receive(array, value)
    array.fill_(value)
    array[0].item()
    return WORLD.Send(array, PEER)


@correct()
def torch_cpu(array, value):
    if RANK:
        receive(array, value)
        return receive(array, value)
    array.fill_(value)
    WORLD.Send(array.cpu(), PEER)
    return WORLD.Send(array, PEER)


@correct()
def torch_wait_stream(array, value):
    if RANK:
        return receive(array, value)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        array.fill_(value)
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda.current_stream().synchronize()
    return WORLD.Send(array, PEER)


@correct()
def torch_graph(array, value):
    if RANK:
        return receive(array, value)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        array.add_(value + 1)
    graph.replay()
    torch.cuda.current_stream().synchronize()
    return WORLD.Send(array, PEER)


@correct("alone")
def torch_profiler(array, value):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        exchange_beside_work(array, value, torch.cuda.synchronize)
    on_gpu = [event for event in profile.events() if event.device_type.name == "CUDA"]
    if not any("elementwise" in event.name for event in on_gpu):
        failures.append("the profiler saw no kernel")


def make_array(name):
    """Return COUNT copies of -1 on an idle GPU, from the library that the case is named for."""
    if name.startswith("torch"):
        array = torch.full((COUNT,), -1.0, device="cuda")
        torch.cuda.synchronize()
    else:
        array = cupy.full(COUNT, -1.0)
        cupy.cuda.runtime.deviceSynchronize()
    return array


def main():
    if len(sys.argv) < 3 or not CASES.keys() >= set(sys.argv[2:]):
        sys.exit(f"usage: races.py ROUNDS CASE...\nThe cases are {', '.join(CASES)}.")
    status = 0
    for name in sys.argv[2:]:
        function, is_correct = CASES[name]
        failures.clear()
        # Every array is kept, so that no round's work is still queued on the next one's memory.
        arrays = []
        for value in range(1, int(sys.argv[1]) + 1):
            arrays.append(make_array(name))
            WORLD.Barrier()
            function(arrays[-1], value)
        arrays.append(make_array(name))
        if failures:
            print(f"{name}: rank {RANK}: {failures[0]}", file=sys.stderr)
            status |= is_correct
    return status


if __name__ == "__main__":
    exit_status = main()
    if "torch-profiler" in sys.argv:
        # PyTorch's profiler sometimes frees memory twice at exit, with or without `watch`.
        MPI.Finalize()
        os._exit(exit_status)
    sys.exit(exit_status)
