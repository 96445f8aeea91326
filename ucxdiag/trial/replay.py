"""Giving every run of a command the same standard input."""

import asyncio
import contextlib
import os
import stat
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from ucxdiag.process.children import ready

_STDIN = 0
_CHUNK = 1 << 16


class Replay:
    """A file is rewound. A pipe is recorded as runs read it, because it may never end."""

    def __init__(self, recording: Path) -> None:
        self._recording = recording
        # Nobody could type the same answers for every run, so a terminal counts as empty.
        self._empty = os.isatty(_STDIN)
        is_file = stat.S_ISREG(os.fstat(_STDIN).st_mode)
        self._offset = os.lseek(_STDIN, 0, os.SEEK_CUR) if is_file else None

    @contextlib.asynccontextmanager
    async def from_the_start(self) -> AsyncIterator[int | None]:
        """A descriptor for one run to read; None for no input."""
        if self._empty:
            yield None
        elif self._offset is not None:
            os.lseek(_STDIN, self._offset, os.SEEK_SET)
            yield _STDIN
        else:
            reader, writer = os.pipe()
            os.set_blocking(writer, False)
            with open(reader, "rb"), open(writer, "wb") as pipe:
                feeder = asyncio.create_task(self._feed(pipe))
                try:
                    yield reader
                finally:
                    feeder.cancel()
                    await asyncio.wait([feeder])

    async def _feed(self, pipe: BinaryIO) -> None:
        # An error is an input that cannot be read, as under nohup.
        with contextlib.suppress(OSError), pipe, self._recording.open("a+b") as recording:
            recording.seek(0)
            while True:
                if not (data := recording.read(_CHUNK)):
                    await ready(_STDIN)
                    if not (data := os.read(_STDIN, _CHUNK)):
                        return
                    recording.write(data)
                while data:
                    await ready(pipe.fileno(), to_write=True)
                    data = data[os.write(pipe.fileno(), data) :]
