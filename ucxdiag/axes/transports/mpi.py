"""mpi4py, on whichever MPI library it finds."""

import ctypes
from typing import Any

from ucxdiag.axes.allocators.frameworks import require
from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.records import TransportRecord
from ucxdiag.axes.transports import Transport, Window
from ucxdiag.native import mapped_libraries, native_library

#: Of the name in Open MPI's mca_base_component_t.
_COMPONENT_NAME_OFFSET = 84


@TransportRecord(
    "mpi",
    "mpi4py, with its MPI library forced onto UCX",
    programs="MPI programs",
    launched=True,
    timed_in_c=True,
)
class Mpi(Transport):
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

    def memory(self, buffer: Buffer) -> Any:
        return self.api.buffer.fromaddress(buffer.address, buffer.size)

    def bytes_of(self, buffer: Buffer) -> list[Any]:
        return [self.memory(buffer), self.api.BYTE]

    def complete(self, request: Any) -> None:
        self.wait_until(request.Test)

    def send(self, buffer: Buffer) -> None:
        self.complete(self.world.Isend(self.bytes_of(buffer), self.peer))

    def receive(self, buffer: Buffer) -> None:
        self.complete(self.world.Irecv(self.bytes_of(buffer), self.peer))

    def ping_pong(self, buffer: Buffer, trips: int) -> None:
        linked = ctypes.CDLL(self.api.__file__)
        libmpi = linked if hasattr(linked, "MPI_Send") else ctypes.CDLL(None)
        words = map(ctypes.c_size_t, (self.world.handle, self.api.BYTE.handle, buffer.address))
        error = native_library("ping_pong").ucxdiag_ping_pong(
            libmpi.MPI_Send, libmpi.MPI_Recv, *words, buffer.size, self.side, trips
        )
        if error:
            raise self.api.Exception(error)

    def expose(self, buffer: Buffer) -> Window:
        return MpiWindow(self, buffer)

    def progress(self) -> None:
        self.world.Iprobe()

    def close(self) -> None:
        self.api.Finalize()

    def other_path(self) -> str:
        vendor = self.api.get_vendor()[0]
        for path in mapped_libraries("mpi"):
            component = getattr(ctypes.CDLL(path), "mca_pml_base_selected_component", None)
            if component is not None:
                start = ctypes.cast(component, ctypes.c_void_p).value or 0
                name = ctypes.string_at(start + _COMPONENT_NAME_OFFSET).decode(errors="replace")
                return f"{vendor}'s {name}"
        return f"{vendor}'s own shared memory or network module"


class MpiWindow(Window):
    def __init__(self, mpi: Mpi, buffer: Buffer) -> None:
        self._mpi, self._bytes = mpi, mpi.bytes_of(buffer)
        self._window = mpi.api.Win.Create(mpi.memory(buffer), comm=mpi.world)

    def copy(self, sender: int, *, pushed: bool) -> None:
        self._window.Fence()
        if (self._mpi.side == sender) == pushed:
            (self._window.Put if pushed else self._window.Get)(self._bytes, self._mpi.peer)
        self._window.Fence()

    def close(self) -> None:
        self._window.Free()
