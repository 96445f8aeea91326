"""Removes what a run leaves on a host: processes, shared memory and its scratch directory.

A name, an owner and an age do not show whose a segment is, and /proc does not show the jobs of
other containers. So a segment is removed only if one of the run's processes was seen to hold it.

The janitor runs this file as a program of its own, so it imports the standard library only.
"""

import ctypes
import fcntl
import os
import re
import select
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

#: What MPI, UCX and CUDA name the segments that they leak when they are killed.
SEGMENT = re.compile(r"(mpich|sm_segment|vader_segment|osc_|open_mpi|ucx_shm|cuda\.shm).*")
#: The variable that a run's processes have. Its value is the run's token.
MARKER = "UCXDIAG_RUN"
#: In a scratch directory, leads to the one that other hosts write to.
SHARED_LINK = "shared"
_SHM = "/dev/shm"
_IPC_RMID = 0
#: Far less than MPI takes to start, so a segment is seen before the program can crash.
_SECONDS_BETWEEN_LOOKS = 0.02
#: For the processes of the run's other ranks, which end at about the same time.
_SECONDS_TO_LET_GO = 2


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def marked(name: str, value: str) -> list[int]:
    # The /proc of another PID namespace has numbers that mean other processes here.
    if not _read("/proc/self/stat").startswith(b"%d " % os.getpid()):
        return []
    marker = f"\0{name}={value}\0".encode()
    processes = filter(str.isdigit, os.listdir("/proc"))
    return [int(pid) for pid in processes if marker in b"\0" + _read(f"/proc/{pid}/environ")]


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return True
    return False


def kill_marked(name: str, value: str) -> None:
    """Kill every process that has this variable, whatever session it has moved to."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and (pids := marked(name, value)):
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def _names_in_shm() -> set[str]:
    try:
        return set(os.listdir(_SHM))
    except OSError:
        return set()


def _identity(status: os.stat_result) -> str:
    """As a process's maps have it. Unlike a name, it does not pass to a later file."""
    return f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x} {status.st_ino}"


def _files_of(pid: int) -> Iterator[str]:
    # Descriptors first: a segment that is being created is open before it is mapped.
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            with suppress(OSError):
                # Asking after any other file could hang on a network file system.
                if SEGMENT.fullmatch(os.path.basename(os.readlink(link))):
                    yield _identity(os.stat(link))
    for line in _read(f"/proc/{pid}/maps").splitlines():
        yield b" ".join(line.split()[3:5]).decode()


def _unlink_if_unused(name: str, identity: str) -> bool:
    """False while a process has the file open or mapped, in whatever namespace."""
    try:
        descriptor = os.open(f"{_SHM}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if _identity(os.fstat(descriptor)) == identity:
                # The kernel grants a write lease to a file's only user. Should another come,
                # it sends a signal, and the default one would be fatal.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                os.unlink(f"{_SHM}/{name}")
        finally:
            os.close(descriptor)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


class Leftovers:
    """Those of one run. Its segments are listed in its scratch directory, for whoever cleans up."""

    def __init__(self, scratch: str, token: str, since: int) -> None:
        self._scratch, self._token, self._since = scratch, token, since
        self._list = f"{scratch}/segments"
        lines = os.fsdecode(_read(self._list)).splitlines()
        self._segments = {name: identity for identity, _, name in (x.partition("/") for x in lines)}
        #: The process that was seen to hold each segment.
        self._holders: dict[str, int] = {}

    def claim(self, names: Iterable[str]) -> None:
        """Note which of these files in /dev/shm the run's processes hold at this moment."""
        unclaimed = {}
        for name in filter(SEGMENT.fullmatch, names):
            with suppress(OSError):
                status = os.lstat(f"{_SHM}/{name}")
                recent = status.st_uid == os.getuid() and status.st_ctime >= self._since
                if recent and self._segments.get(name) != _identity(status):
                    unclaimed[_identity(status)] = name
        for pid in marked(MARKER, self._token) if unclaimed else []:
            for identity in unclaimed.keys() & _files_of(pid):
                name = unclaimed.pop(identity)
                self._segments[name], self._holders[name] = identity, pid
                with suppress(OSError), open(self._list, "ab") as file:
                    file.write(os.fsencode(f"{identity}/{name}\n"))

    def sweep(self) -> None:
        """Remove what ended processes have left, or a long run's crashes would fill /dev/shm."""
        for name, pid in list(self._holders.items()):
            if _has_ended(pid) and _unlink_if_unused(name, self._segments[name]):
                del self._segments[name], self._holders[name]

    def remove(self) -> None:
        self.claim(_names_in_shm())
        kill_marked(MARKER, self._token)
        left, deadline = list(self._segments.items()), time.monotonic() + _SECONDS_TO_LET_GO
        while left := [segment for segment in left if not _unlink_if_unused(*segment)]:
            if time.monotonic() > deadline:
                break
            # Two janitors that tried in step would keep each other from the lease.
            time.sleep(0.01 + os.urandom(1)[0] / 10_000)
        with suppress(OSError):
            shutil.rmtree(os.readlink(f"{self._scratch}/{SHARED_LINK}"), ignore_errors=True)
        shutil.rmtree(self._scratch, ignore_errors=True)


def _remove_sysv_segments(creator: int, started: int) -> None:
    """UCX marks its segments for removal at once, but a worker can die in between.

    Call it as soon as the worker has ended, before another process can have had its number.
    """
    for line in _read("/proc/sysvipc/shm").splitlines()[1:]:
        fields = line.split()
        key, identifier, pid, attached, changed = (int(fields[i]) for i in (0, 1, 4, 6, 13))
        if pid == creator and changed >= started and not key and not attached:
            ctypes.CDLL(None).shmctl(identifier, _IPC_RMID, None)


def _watch(lifeline: int, leftovers: Leftovers) -> None:
    """Until the owner ends. It writes a line for each worker: its pid and when it started."""
    workers: dict[int, int] = {}
    pending = b""
    previous = earlier = set[str]()
    while True:
        # A /dev/shm that is full of old files takes longer to list.
        if select.select([lifeline], [], [], _SECONDS_BETWEEN_LOOKS + len(previous) / 1e5)[0]:
            if not (chunk := os.read(lifeline, 1 << 16)):
                break
            *lines, pending = (pending + chunk).split(b"\n")
            workers.update((int(pid), int(started)) for pid, started in map(bytes.split, lines))
        names = _names_in_shm()
        # Each file gets two looks, since its name appears just before its maker holds it.
        leftovers.claim(names - earlier)
        previous, earlier = names, previous
        leftovers.sweep()
        for pid in list(filter(_has_ended, workers)):
            _remove_sysv_segments(pid, workers.pop(pid))
    leftovers.remove()
    for worker in workers.items():
        _remove_sysv_segments(*worker)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), Leftovers(os.environ["SCRATCH"], sys.argv[2], int(sys.argv[3])))
