"""The janitor: a process that outlives ucxdiag by a moment and cleans up, even after SIGKILL."""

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

_SCRATCH_NAME = re.compile(r"ucxdiag-\d+-(?P<since>\d+)-(?P<token>[0-9a-f]{8})")


class Janitor:
    """A context manager that removes the processes, segments and files of a run when it ends.

    Give the run's children the variables in `environment`, and keep their files under `scratch`.
    Entering it needs a running event loop, and turns core dumps off.
    """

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
        since, token = _take_start_time(), secrets.token_hex(4)
        self.scratch = parent / f"ucxdiag-{os.getpid()}-{since}-{token}"
        self.environment = {leftovers.RUN_VARIABLE: token}
        self._start(token, since)
        try:
            self.scratch.mkdir(mode=0o700)
            self._lock = os.open(self.scratch, os.O_RDONLY)
        except OSError as error:
            os.close(self._pipe)
            raise UserError(f"cannot write in {parent}: {error.strerror}; set TMPDIR") from None
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            # The mark comes second: a directory with it and no lock is taken for a dead run's.
            _get_host_mark(self.scratch).mkdir()
        return self

    def _start(self, token: str, since: int) -> None:
        # The janitor cleans up when this pipe closes, which it does however this process ends.
        read_end, self._pipe = os.pipe()
        # Its command line does not name ucxdiag, so `pkill -f ucxdiag` leaves it to do its work.
        python = os.path.realpath(sys.executable)
        with open(leftovers.__file__, "rb") as source:
            self._child = Child(
                [python, "-I", "-S", "-", str(read_end), token, str(since)],
                {"SCRATCH": str(self.scratch), "LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", "")},
                stdin=source.fileno(),
                descriptors=[read_end],
                cwd="/",
            )
        os.close(read_end)

    def create_shared_folder(self) -> Path:
        """Create and return a folder that ranks on other hosts can probably write to.

        It is in UCXDIAG_SHARED_DIR, or else in the working directory, which a job's hosts usually
        share. If the working directory cannot be written, it is the scratch directory.
        """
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

    def spare_processes(self) -> None:
        """Leave running whatever is left of the run, because it is the user's own work."""
        with suppress(OSError):
            os.write(self._pipe, leftovers.SPARE_PROCESSES + b"\n")

    def note_worker(self, pid: int) -> None:
        """Have the System V segments that this worker leaves removed too."""
        with suppress(OSError):
            os.write(self._pipe, f"{pid} {_take_start_time()}\n".encode())

    def __exit__(self, *exception: object) -> None:
        os.close(self._pipe)
        self._child.join()
        if self.scratch.exists():  # Somebody killed the janitor.
            _remove(self.scratch)
        os.close(self._lock)
        reap()


def _take_start_time() -> int:
    """Return a time just before now: the kernel stamps files from a clock that lags a little."""
    return int(time.time()) - 1


def _remove(scratch: Path) -> None:
    if match := _SCRATCH_NAME.fullmatch(scratch.name):
        leftovers.Leftovers(str(scratch), match["token"], int(match["since"])).remove()


def _remove_stale(parent: Path) -> None:
    """Clean up after runs whose janitors were killed with them, as happens under Slurm."""
    for scratch in parent.glob("ucxdiag-*"):
        if not _SCRATCH_NAME.fullmatch(scratch.name):
            continue
        with suppress(OSError):
            descriptor = os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
            try:
                # A living owner holds the lock. Its pid says nothing in another PID namespace.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # On a shared file system, the owner may be alive on another host.
                if os.fstat(descriptor).st_uid == os.getuid() and _get_host_mark(scratch).is_dir():
                    _remove(scratch)
            finally:
                os.close(descriptor)


def _get_host_mark(scratch: Path) -> Path:
    """Return the path whose existence says that a scratch directory was locked on this kernel.

    It holds the boot id, since the host names of containers are not unique.
    """
    return scratch / f"on-{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
