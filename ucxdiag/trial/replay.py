"""Giving every run of a command the same input, on each descriptor that it inherits."""

import asyncio
import contextlib
import fcntl
import os
import stat
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from ucxdiag.errors import UserError
from ucxdiag.process.children import list_inherited_descriptors, wait_until_ready

_STDIN = 0
_CHUNK_BYTES = 1 << 16


class Inputs:
    """Standard input, and the others that the user's shell opened, as for `<(...)` or `3<file`."""

    def __init__(self, folder: Path) -> None:
        self._stdin = _Replay(_STDIN, folder / "stdin")
        self._others = {
            number: _Replay(os.dup(number), folder / f"input-{number}")
            for number in list_inherited_descriptors()
            if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if stat.S_IFMT(os.fstat(number).st_mode) in (stat.S_IFREG, stat.S_IFIFO)
        }

    @contextlib.asynccontextmanager
    async def open_from_start(self) -> AsyncIterator[int | None]:
        """Rewind the inputs for one run, and yield its standard input, or None if there is none."""
        async with contextlib.AsyncExitStack() as replays:
            for number, replay in self._others.items():
                os.dup2(await replays.enter_async_context(replay.open_from_start()), number)
            # Nobody could type the same answers for every run, so a terminal counts as empty.
            if os.isatty(_STDIN):
                yield None
            else:
                yield await replays.enter_async_context(self._stdin.open_from_start())


class _Replay:
    """One input. A file is rewound. A pipe may never end, so it is saved as the runs read it."""

    def __init__(self, source: int, saved_path: Path) -> None:
        self._source, self._saved_path = source, saved_path
        is_file = stat.S_ISREG(os.fstat(source).st_mode)
        self._offset = os.lseek(source, 0, os.SEEK_CUR) if is_file else None

    @contextlib.asynccontextmanager
    async def open_from_start(self) -> AsyncIterator[int]:
        """Yield a descriptor for one run to read. Raise UserError if the run's input was cut."""
        if self._offset is not None:
            os.lseek(self._source, self._offset, os.SEEK_SET)
            yield self._source
            return
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        with open(reader, "rb"), open(writer, "wb") as pipe:
            feeder = asyncio.create_task(self._feed(pipe))
            try:
                yield reader
            finally:
                feeder.cancel()
                await asyncio.wait([feeder])
            if not feeder.cancelled() and isinstance(error := feeder.exception(), OSError):
                raise UserError(
                    f"cannot keep the piped input in {self._saved_path.parents[1]}: "
                    f"{error.strerror}. Set TMPDIR, or read the input from a file"
                )

    async def _feed(self, pipe: BinaryIO) -> None:
        with pipe, self._saved_path.open("a+b") as saved:
            saved.seek(0)
            while True:
                if not (data := saved.read(_CHUNK_BYTES)):
                    if not (data := await self._read_source()):
                        return
                    saved.write(data)
                    saved.flush()
                while data:
                    await wait_until_ready(pipe.fileno(), to_write=True)
                    data = data[os.write(pipe.fileno(), data) :]

    async def _read_source(self) -> bytes:
        # An input that cannot be read, as under nohup, counts as having ended.
        with contextlib.suppress(OSError):
            await wait_until_ready(self._source)
            return os.read(self._source, _CHUNK_BYTES)
        return b""
