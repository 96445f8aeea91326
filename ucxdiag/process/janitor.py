"""A process that outlives its owner by a moment and cleans up, even after SIGKILL."""

import fcntl
import os
import re
import resource
import secrets
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from ucxdiag.errors import UserError
from ucxdiag.process import leftovers
from ucxdiag.process.children import Child, adopt_orphans, reap

_SCRATCH = re.compile(r"ucxdiag-\d+-(?P<since>\d+)-(?P<token>[0-9a-f]{8})")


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
        since, token = _just_now(), secrets.token_hex(4)
        self.scratch = parent / f"ucxdiag-{os.getpid()}-{since}-{token}"
        self.environment = {leftovers.MARKER: token}
        self._start(token, since)
        try:
            self.scratch.mkdir(mode=0o700)
            self._lock = os.open(self.scratch, os.O_RDONLY)
        except OSError as error:
            os.close(self._lifeline)
            raise UserError(f"cannot write in {parent}: {error.strerror}; set TMPDIR") from None
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            # Only now: a directory with the mark and no lock is taken for a dead run's.
            _host_mark(self.scratch).mkdir()
        return self

    def _start(self, token: str, since: int) -> None:
        watched, self._lifeline = os.pipe()
        # Its command line does not name ucxdiag, so `pkill -f ucxdiag` leaves it to do its work.
        python = os.path.realpath(sys.executable)
        with open(leftovers.__file__, "rb") as source:
            self._child = Child(
                [python, "-I", "-S", "-", str(watched), token, str(since)],
                {"SCRATCH": str(self.scratch), "LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", "")},
                stdin=source.fileno(),
                descriptors=[watched],
                cwd="/",
            )
        os.close(watched)

    def shared_folder(self) -> Path:
        """A new one that other hosts can probably write to, as they can where jobs are started."""
        chosen = os.environ.get("UCXDIAG_SHARED_DIR")
        link = self.scratch / leftovers.SHARED_LINK
        try:
            folder = Path(chosen or ".").absolute() / f".{self.scratch.name}"
            link.symlink_to(folder)
            folder.mkdir(mode=0o700)
        except OSError as error:
            if chosen:
                raise UserError(
                    f"cannot write in UCXDIAG_SHARED_DIR, {chosen!r}: {error.strerror}"
                ) from None
            link.unlink(missing_ok=True)
            return self.scratch
        return folder

    def note_worker(self, pid: int) -> None:
        """Have the System V segments that this process leaves removed too."""
        with suppress(OSError):
            os.write(self._lifeline, f"{pid} {_just_now()}\n".encode())

    def __exit__(self, *exception: object) -> None:
        os.close(self._lifeline)
        self._child.join()
        if self.scratch.exists():  # Somebody killed the janitor.
            _remove(self.scratch)
        os.close(self._lock)
        reap()


def _just_now() -> int:
    """The kernel stamps files and segments from a clock that lags a little."""
    return int(time.time()) - 1


def _remove(scratch: Path) -> None:
    if match := _SCRATCH.fullmatch(scratch.name):
        leftovers.Leftovers(str(scratch), match["token"], int(match["since"])).remove()


def _remove_stale(parent: Path) -> None:
    """Finish for janitors that were killed along with their owners, as Slurm does it."""
    for scratch in parent.glob("ucxdiag-*"):
        if not _SCRATCH.fullmatch(scratch.name):
            continue
        with suppress(OSError):
            descriptor = os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
            try:
                # A living owner holds the lock. Its pid says nothing in another PID namespace.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # On a shared file system, it may be alive on another host.
                if os.fstat(descriptor).st_uid == os.getuid() and _host_mark(scratch).is_dir():
                    _remove(scratch)
            finally:
                os.close(descriptor)


def _host_mark(scratch: Path) -> Path:
    """Names the running kernel, which knows of the lock. Containers' host names are not unique."""
    return scratch / f"on-{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
