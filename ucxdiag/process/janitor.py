"""A process that outlives its owner by a moment and cleans up, even after SIGKILL."""

import fcntl
import os
import re
import resource
import secrets
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from ucxdiag.errors import UserError
from ucxdiag.process import leftovers
from ucxdiag.process.children import Child, adopt_orphans, reap

_MARKER = "UCXDIAG_RUN"
_SCRATCH = re.compile(r"ucxdiag-(\d+)-(\d+)-([0-9a-f]{8})")


class Janitor:
    """Give children `environment`, and keep their files under `scratch`. Needs a running loop."""

    def __enter__(self) -> Self:
        try:
            parent = Path(tempfile.gettempdir())
        except OSError:
            raise UserError(
                "no temporary directory can be written; free /tmp or set TMPDIR"
            ) from None
        _remove_stale(parent)
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        adopt_orphans()
        since, token = int(time.time()) - 1, secrets.token_hex(4)
        self.scratch = parent / f"ucxdiag-{os.getpid()}-{since}-{token}"
        self.environment = {_MARKER: token}
        self._start(token, since)
        try:
            self.scratch.mkdir(mode=0o700)
            _host_mark(self.scratch).mkdir()
        except OSError as error:
            os.close(self._lifeline)
            raise UserError(f"cannot write in {parent}: {error.strerror}; set TMPDIR") from None
        self._lock = os.open(self.scratch, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        return self

    def _start(self, token: str, since: int) -> None:
        watched, self._lifeline = os.pipe()
        # Its command line does not name ucxdiag, so `pkill -f ucxdiag` leaves it to do its work.
        python = os.path.realpath(sys.executable)
        with open(leftovers.__file__, "rb") as source:
            self._child = Child(
                [python, "-I", "-S", "-", str(watched), _MARKER, token, str(since)],
                {"SCRATCH": str(self.scratch), "LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", "")},
                stdin=source.fileno(),
                descriptors=[watched],
                cwd="/",
            )
        os.close(watched)

    def note_worker(self, pid: int) -> None:
        """Have the System V segments that this process leaves removed too."""
        with suppress(OSError):
            os.write(self._lifeline, f"{pid}\n".encode())

    def __exit__(self, *exception: object) -> None:
        os.close(self._lifeline)
        self._child.join()
        if self.scratch.exists():  # Somebody killed the janitor.
            _remove(self.scratch)
        os.close(self._lock)
        reap()


def _remove(scratch: Path) -> None:
    if match := _SCRATCH.fullmatch(scratch.name):
        leftovers.kill_marked(_MARKER, match[3])
        leftovers.remove_orphan_segments(int(match[2]))
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_stale(parent: Path) -> None:
    """Finish for janitors that were killed along with their owners, as Slurm does it."""
    for scratch in parent.glob("ucxdiag-*"):
        match = _SCRATCH.fullmatch(scratch.name)
        if not match or Path("/proc", match[1]).exists():
            continue
        with suppress(OSError):
            descriptor = os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
            try:
                # The owner may be alive in another PID namespace; then it holds the lock.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # On a shared file system, it may be alive on another host.
                if os.fstat(descriptor).st_uid == os.getuid() and _host_mark(scratch).is_dir():
                    _remove(scratch)
            finally:
                os.close(descriptor)


def _host_mark(scratch: Path) -> Path:
    return scratch / f"on-{os.uname().nodename}"
