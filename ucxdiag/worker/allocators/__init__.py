"""Every way of getting a buffer. What UCX sees depends on how each one reaches CUDA."""

from ucxdiag.worker.allocators import driver, host, libraries, linked, runtime, vmm
from ucxdiag.worker.allocators.request import Allocator

ALLOCATORS: dict[str, Allocator] = {
    "host": host.allocate,
    "runtime": linked.runtime,
    "driver": linked.driver,
    "runtime-dlsym": runtime.looked_up,
    "driver-dlsym": driver.plain,
    "cuda-python": libraries.cuda_python,
    "cupy": libraries.cupy,
    "async": driver.stream_ordered,
    "vmm": vmm.allocate,
    "async-ptsz": driver.per_thread_stream,
    "pitched": driver.pitched,
    "pinned": driver.pinned,
    "rmm": libraries.rmm,
    "torch": libraries.torch,
    "numba": libraries.numba,
    "managed": driver.managed,
}
