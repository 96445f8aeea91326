"""MPI through mpi4py, on whichever MPI library that finds."""

import ctypes
from typing import Any

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.libraries import require
from ucxdiag.axes.records import TransportRecord
from ucxdiag.axes.transports import Transport, Window
from ucxdiag.native import find_mapped_libraries, load_native_library

#: The offset of the component's name in Open MPI's mca_base_component_t.
_COMPONENT_NAME_OFFSET = 84


@TransportRecord(
    "mpi",
    "mpi4py, with its MPI library forced onto UCX",
    programs="MPI programs",
    needs_launcher=True,
    timed_in_c=True,
)
class Mpi(Transport):
    """One rank of an MPI job of two. `api` is the module `mpi4py.MPI`."""

    def connect(self) -> None:
        require("mpi4py").rc(initialize=False, finalize=False)
        self.api = require("mpi4py.MPI")
        if self._threads and not self.api.Is_initialized():
            self.api.Init_thread(self.api.THREAD_MULTIPLE)
        if not self.api.Is_initialized():
            self.api.Init()
        if self._threads and self.api.Query_thread() < self.api.THREAD_MULTIPLE:
            raise RuntimeError("MPI grants a lower thread level than MPI_THREAD_MULTIPLE")
        self.world = self.api.COMM_WORLD
        self.world.Set_errhandler(self.api.ERRORS_RETURN)
        self.peer = 1 - self.side
        if (self.world.rank, self.world.size) != (self.side, 2):
            raise RuntimeError(
                f"MPI made a job of {self.world.size} instead of 2: "
                "the launcher does not suit the MPI library that mpi4py loads"
            )

    def as_memory(self, buffer: Buffer) -> Any:
        """Return the buffer as an object that mpi4py accepts, without copying it."""
        return self.api.buffer.fromaddress(buffer.address, buffer.size)

    def as_message(self, buffer: Buffer) -> list[Any]:
        """Return the buffer as mpi4py's specification of a message of MPI_BYTE."""
        return [self.as_memory(buffer), self.api.BYTE]

    def wait(self, request: Any) -> None:
        """Wait for an MPI request to complete."""
        self.wait_until(request.Test)

    def send(self, buffer: Buffer) -> None:
        self.wait(self.world.Isend(self.as_message(buffer), self.peer))

    def receive(self, buffer: Buffer) -> None:
        self.wait(self.world.Irecv(self.as_message(buffer), self.peer))

    def ping_pong(self, buffer: Buffer, trips: int) -> None:
        """Make the round trips in C, so that Python's own time is not measured."""
        # mpi4py's extension either links to the MPI library or has loaded it globally.
        extension = ctypes.CDLL(self.api.__file__)
        libmpi = extension if hasattr(extension, "MPI_Send") else ctypes.CDLL(None)
        arguments = map(ctypes.c_size_t, (self.world.handle, self.api.BYTE.handle, buffer.address))
        error = load_native_library("ping_pong").ucxdiag_ping_pong(
            libmpi.MPI_Send, libmpi.MPI_Recv, *arguments, buffer.size, self.side, trips
        )
        if error:
            raise self.api.Exception(error)

    def expose(self, buffer: Buffer) -> Window:
        return MpiWindow(self, buffer)

    def progress(self) -> None:
        self.world.Iprobe()

    def close(self) -> None:
        self.api.Finalize()

    def describe_non_ucx_path(self) -> str:
        """Name the PML that Open MPI selected, or describe another MPI's own path."""
        vendor = self.api.get_vendor()[0]
        for path in find_mapped_libraries("mpi"):
            component = getattr(ctypes.CDLL(path), "mca_pml_base_selected_component", None)
            if component is not None:
                start = ctypes.cast(component, ctypes.c_void_p).value or 0
                name = ctypes.string_at(start + _COMPONENT_NAME_OFFSET).decode(errors="replace")
                return f"{vendor}'s {name}"
        return f"{vendor}'s own shared memory or network module"


class MpiWindow(Window):
    """An MPI window, in which each copy lies between two fences."""

    def __init__(self, mpi: Mpi, buffer: Buffer) -> None:
        self._mpi, self._message = mpi, mpi.as_message(buffer)
        self._window = mpi.api.Win.Create(mpi.as_memory(buffer), comm=mpi.world)

    def copy(self, sender: int, *, use_put: bool) -> None:
        self._window.Fence()
        if self._mpi.side == (sender if use_put else 1 - sender):
            access = self._window.Put if use_put else self._window.Get
            access(self._message, self._mpi.peer)
        self._window.Fence()

    def close(self) -> None:
        self._window.Free()
