"""A run's output, on disk and bounded, so that a program which floods it fills nothing."""

import re
from pathlib import Path
from typing import BinaryIO

HEAD_BYTES = 24 << 20
TAIL_BYTES = 4 << 20


class Spool:
    """Keeps the start, where the first error is, and the end, where the crash is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        room = max(0, HEAD_BYTES - self._size)
        self._file.write(data[:room])
        self._size += len(data)
        self._tail += data[room:]
        del self._tail[:-TAIL_BYTES]

    def finish(self) -> None:
        if (omitted := self._size - HEAD_BYTES - len(self._tail)) > 0:
            self._file.write(f"\n[ucxdiag left out {omitted} bytes]\n".encode())
        self._file.write(self._tail)


def last_line(log: Path) -> str:
    """The last line that is not blank, cut to a length fit for a message."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1][:300] if lines else ""


def first_match(log: Path, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
    """The first match that is shorter than a kilobyte. A newline stands before the first line."""
    window = b"\n"
    with log.open("rb") as file:
        while chunk := file.read(1 << 20):
            window = window[-1024:] + chunk
            if match := pattern.search(window):
                return match
    return None
