"""The same standard input for every run."""

import contextlib
import os
import select
import stat
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

_STDIN = 0
_CHUNK = 1 << 16
_POLL_SECONDS = 0.05


class Replay:
    """A file is rewound. A pipe is recorded as runs read it, because it may never end."""

    def __init__(self, recording: Path) -> None:
        self._recording = recording
        # Nobody could type the same answers for every run, so a terminal counts as empty.
        self._empty = os.isatty(_STDIN)
        is_file = stat.S_ISREG(os.fstat(_STDIN).st_mode)
        self._offset = os.lseek(_STDIN, 0, os.SEEK_CUR) if is_file else None

    @contextlib.contextmanager
    def from_the_start(self) -> Iterator[int]:
        """A descriptor for one run to read."""
        if self._empty:
            yield subprocess.DEVNULL
        elif self._offset is not None:
            os.lseek(_STDIN, self._offset, os.SEEK_SET)
            yield _STDIN
        else:
            reader, writer = os.pipe()
            over = threading.Event()
            feeder = threading.Thread(target=self._feed, args=(writer, over), daemon=True)
            feeder.start()
            try:
                yield reader
            finally:
                over.set()
                os.close(reader)
                feeder.join()

    def _feed(self, pipe: int, over: threading.Event) -> None:
        # An error is the run closing its end, or an input that cannot be read, as under nohup.
        with (
            contextlib.suppress(OSError),
            open(pipe, "wb") as run,
            self._recording.open("a+b") as recording,
        ):
            recording.seek(0)
            while not over.is_set():
                data = recording.read(_CHUNK)
                if not data and select.select([_STDIN], [], [], _POLL_SECONDS)[0]:
                    if not (data := os.read(_STDIN, _CHUNK)):
                        return
                    recording.write(data)
                run.write(data)
                run.flush()
