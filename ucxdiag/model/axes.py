"""The names along each axis of a cell. They are a public contract."""

TRANSPORTS = ("mpi", "ucx-py", "ucxx")

CORE_ALLOCATORS = (
    "host",
    "runtime",
    "driver",
    "runtime-dlsym",
    "driver-dlsym",
    "cuda-python",
    "cupy",
    "async",
    "vmm",
)
#: No UCX release hooks these properly and few programs meet them, so they only warn.
EDGE_ALLOCATORS = ("async-ptsz", "pitched")
EXTRA_ALLOCATORS = ("pinned", "rmm", "torch", "numba")
#: Managed memory can hang a GPU, so no preset includes it.
ALLOCATORS = (*CORE_ALLOCATORS, *EDGE_ALLOCATORS, *EXTRA_ALLOCATORS, "managed")
#: A pass with these says nothing about the GPU.
HOST_ALLOCATORS = ("host", "pinned")

ORDERS = ("alloc-first", "context-first", "init-first", "after-traffic")

OPERATIONS = (
    "send",
    "self",
    "strided",
    "bcast",
    "alltoall",
    "allreduce",
    "iallreduce",
    "put",
    "get",
    "reuse",
    "no-context",
    "teardown",
    "pressure",
    "bandwidth",
)
#: MPI libraries document these as unsupported on GPU buffers, so they only warn.
UNSUPPORTED_OPERATIONS = ("iallreduce", "put", "get")
MPI_OPERATIONS = ("self", "strided", "bcast", "alltoall", "allreduce", "iallreduce", "put", "get")
#: Nothing else may run on their hosts meanwhile.
EXCLUSIVE_OPERATIONS = ("pressure", "bandwidth")

PRESETS = ("quick", "default", "full")
