"""Removes what a run leaves on a host: processes, shared memory and its scratch directory.

The janitor runs this file as a program of its own, so it imports the standard library only.
"""

import ctypes
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

#: What MPI, UCX and CUDA name the segments that they leak when they are killed.
SEGMENT = re.compile(r"(mpich|sm_segment|vader_segment|osc_|open_mpi|ucx_shm|cuda\.shm).*")
_IPC_RMID = 0


def _processes() -> Iterator[str]:
    return (entry for entry in os.listdir("/proc") if entry.isdigit())


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def kill_marked(name: str, value: str) -> None:
    """Kill every process that has this variable, whatever session it has moved to."""
    marker = f"\0{name}={value}\0".encode()
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        marked = [
            int(pid) for pid in _processes() if marker in b"\0" + _read(f"/proc/{pid}/environ")
        ]
        if not marked:
            return
        for pid in marked:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def remove_orphan_segments(since: float) -> None:
    """Unlink this user's segments in /dev/shm that are newer than `since` and that nobody holds."""
    orphans = set()
    with suppress(OSError):
        for entry in os.scandir("/dev/shm"):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                ours = status.st_uid == os.getuid() and status.st_ctime >= since
                if ours and SEGMENT.fullmatch(entry.name):
                    orphans.add(entry.path)
    if not orphans:
        return
    for pid in _processes():
        # Descriptors first: a segment that is being created is open before it is mapped.
        with suppress(OSError):
            for descriptor in os.scandir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    orphans.discard(os.readlink(descriptor.path))
        maps = _read(f"/proc/{pid}/maps")
        orphans = {path for path in orphans if os.fsencode(path) not in maps}
    for path in orphans:
        with suppress(OSError):
            os.unlink(path)


def remove_sysv_segments(creators: set[int], since: float) -> None:
    """UCX marks its segments for removal at once, but a worker can die in between."""
    for line in _read("/proc/sysvipc/shm").splitlines()[1:]:
        fields = line.split()
        identifier, creator, attached, changed = (int(fields[i]) for i in (1, 4, 6, 13))
        if creator in creators and not attached and changed >= since:
            ctypes.CDLL(None).shmctl(identifier, _IPC_RMID, None)


def _after_owner_ends(descriptor: int, name: str, value: str, since: float) -> None:
    with open(descriptor) as pipe:
        workers = {int(line) for line in pipe}
    kill_marked(name, value)
    shutil.rmtree(os.environ["SCRATCH"], ignore_errors=True)
    remove_orphan_segments(since)
    remove_sysv_segments(workers, since)


if __name__ == "__main__":
    _after_owner_ends(int(sys.argv[1]), sys.argv[2], sys.argv[3], float(sys.argv[4]))
