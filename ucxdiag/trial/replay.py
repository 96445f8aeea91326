"""Giving every run of a command the same standard input."""

import asyncio
import contextlib
import os
import stat
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from ucxdiag.process.children import wait_until_ready

_STDIN = 0
_CHUNK_BYTES = 1 << 16


class StdinReplay:
    """This process's standard input, which each run can read from the start.

    A file is rewound. A pipe may never end, so it is saved bit by bit as the runs read it.
    """

    def __init__(self, saved_path: Path) -> None:
        self._saved_path = saved_path
        # Nobody could type the same answers for every run, so a terminal counts as empty.
        self._is_terminal = os.isatty(_STDIN)
        is_file = stat.S_ISREG(os.fstat(_STDIN).st_mode)
        self._offset = os.lseek(_STDIN, 0, os.SEEK_CUR) if is_file else None

    @contextlib.asynccontextmanager
    async def open_from_start(self) -> AsyncIterator[int | None]:
        """Yield a descriptor for one run to read, or None if there is no input."""
        if self._is_terminal:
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
        # An input that cannot be read, as under nohup, counts as having ended.
        with contextlib.suppress(OSError), pipe, self._saved_path.open("a+b") as saved:
            saved.seek(0)
            while True:
                if not (data := saved.read(_CHUNK_BYTES)):
                    await wait_until_ready(_STDIN)
                    if not (data := os.read(_STDIN, _CHUNK_BYTES)):
                        return
                    saved.write(data)
                while data:
                    await wait_until_ready(pipe.fileno(), to_write=True)
                    data = data[os.write(pipe.fileno(), data) :]
