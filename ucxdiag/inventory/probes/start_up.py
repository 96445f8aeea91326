"""Starting UCX, and starting MPI, as a job would. A failure ends the probe with its error."""

import ctypes
import os
from collections.abc import Callable

from ucxdiag.axes.buffer import host_buffer
from ucxdiag.axes.transports.ucp import Ucp
from ucxdiag.inventory.probes import Answers, linker
from ucxdiag.inventory.probes.libmpi import import_mpi


class _Handshake:
    """A control channel that answers a worker's address by calling a function."""

    idle: Callable[[], object] | None = None

    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        self._answer = answer

    def swap(self, data: bytes = b"") -> bytes:
        return self._answer(data)


def probe_ucx_start(libucp: str) -> Answers:
    """Create two UCP contexts with a worker each, connect them, and send one host message.

    An endpoint from a worker to itself would prove little, since it needs no real transport.
    """
    library, sides, addresses = linker.load(libucp), list[Ucp](), list[bytes]()

    class Side(Ucp):
        def load_library(self) -> ctypes.CDLL:
            return library

        def progress(self) -> None:
            for side in sides:
                Ucp.progress(side)

    def start_second_side(first_address: bytes) -> bytes:
        def exchange(second_address: bytes) -> bytes:
            addresses.append(second_address)
            return first_address

        sides.append(Side(1, _Handshake(exchange)))
        return addresses[0]

    sides.insert(0, Side(0, _Handshake(start_second_side)))
    sides[0].send(host_buffer(8))
    sides[1].receive(host_buffer(8))
    yield {"started": True}


def probe_mpi_start(libmpi: str) -> Answers:
    """Start MPI as a job of one process, and ask it whether it supports CUDA."""
    os.environ.update(MPI4PY_RC_INITIALIZE="0", MPI4PY_LIBMPI=libmpi)
    # Open MPI 4 starts a daemon for a lone process, and would look for an ssh that it never runs.
    os.environ.update(OMPI_MCA_plm="isolated")
    api = import_mpi()
    api.Init()
    yield {"started": True, "supports_cuda": _ask_cuda_support(api.__file__)}
    api.Finalize()


def _ask_cuda_support(extension: str) -> bool | None:
    """Return the library's own answer, or None if it has no way to be asked."""
    for library in (linker.load(extension), ctypes.CDLL(None)):
        if hasattr(library, "MPIX_Query_cuda_support"):
            # Open MPI 4 answers for how it was built, even where its support is switched off.
            has_switch = hasattr(library, "opal_cuda_support")
            is_on = not has_switch or ctypes.c_bool.in_dll(library, "opal_cuda_support").value
            return bool(library.MPIX_Query_cuda_support()) and is_on
    return None
