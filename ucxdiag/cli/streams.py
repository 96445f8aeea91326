"""Standard streams that cannot change a command's exit status by being closed."""

import io
import os
import sys
from typing import Any


class _Output(io.FileIO):
    """Discards what nobody is left to read. Any other failure is raised once, if it `matters`."""

    def __init__(self, descriptor: int, *, matters: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._matters = matters

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self._matters and not isinstance(error, ConnectionError):
                self._matters = False  # Or Python's last flush would fail too, with status 120.
                raise
            return len(data)


def prepare_streams() -> None:
    # The number of a closed standard stream would go to the next pipe or socket.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    encoding = getattr(sys.stdout, "encoding", None)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_Output(descriptor, matters=descriptor == 1)),
            encoding=encoding,
            errors="backslashreplace",
            line_buffering=True,
        )
        for descriptor in (1, 2)
    )
