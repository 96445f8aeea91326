"""One process that exports GPU memory by CUDA IPC to all of a rank's concurrent workers.

Each worker would otherwise start its own exporter, and the driver makes contexts one at a time.
"""

import socket
import sys
from collections.abc import Mapping

from ucxdiag.axes.allocators.unallocated import EXPORTER
from ucxdiag.process.children import Child

#: Appended to the exporter's program. It serves each socket that is sent to its standard input.
_SERVE_MANY = """
control = socket.socket(fileno=0)
while descriptors := socket.recv_fds(control, 1, 1)[1]:
    threading.Thread(target=serve, args=descriptors, daemon=True).start()
"""


class SharedExporter:
    """The exporting process, which is started when it is first needed and again if it has died."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._running: tuple[Child, socket.socket] | None = None

    def connect(self, device: int) -> socket.socket:
        """Return a socket for one worker. What is exported over it is freed when it closes."""
        if self._running is None or self._running[0].status is not None:
            self.close()
            self._running = self._start(device)
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._running[1], [b"\0"], [theirs.fileno()])
        return ours

    def _start(self, device: int) -> tuple[Child, socket.socket]:
        command = [sys.executable, "-I", "-S", "-c", EXPORTER + _SERVE_MANY, str(device)]
        control, theirs = socket.socketpair()
        with theirs:
            return Child(command, self._environment, stdin=theirs.fileno()), control

    def close(self) -> None:
        """Kill the process, if there is one."""
        if self._running:
            child, control = self._running
            self._running = None
            control.close()
            child.kill()
