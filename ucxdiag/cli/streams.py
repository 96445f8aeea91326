"""Standard streams that cannot change a command's exit status by being closed."""

import io
import os
import sys
from typing import Any


class _OutputStream(io.FileIO):
    """A stream that discards its data once the reader has gone.

    With `raises_errors`, any other failure to write is raised, but only the first time.
    """

    def __init__(self, descriptor: int, *, raises_errors: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._raises_errors = raises_errors

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self._raises_errors and not isinstance(error, ConnectionError):
                # Otherwise Python's last flush would fail too, and make the exit status 120.
                self._raises_errors = False
                raise
            return len(data)


def prepare_streams() -> None:
    """Open any closed standard stream on /dev/null, and make output safe from a closed pipe."""
    # The number of a closed standard stream would go to the next pipe or socket.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    encoding = getattr(sys.stdout, "encoding", None)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_OutputStream(descriptor, raises_errors=descriptor == 1)),
            encoding=encoding,
            errors="backslashreplace",
            line_buffering=True,
        )
        for descriptor in (1, 2)
    )
