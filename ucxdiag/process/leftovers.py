"""Removes what a run leaves on a host: processes, shared memory and its scratch directory.

A name, an owner and an age do not show which job made a segment, and /proc does not show other
containers' jobs. So a segment is removed only if one of the run's processes was seen to hold it.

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
SEGMENT_NAME = re.compile(r"(mpich|sm_segment|vader_segment|osc_|open_mpi|ucx_shm|cuda\.shm).*")
#: The variable that a run's processes have. Its value is the run's token.
RUN_VARIABLE = "UCXDIAG_RUN"
#: A symbolic link in the scratch directory, to the folder that other hosts write to.
SHARED_LINK = "shared"
#: The line with which the owner tells the janitor not to kill the run's processes.
SPARE_PROCESSES = b"spare"
_SHM = "/dev/shm"
_IPC_RMID = 0
#: This is far less than MPI takes to start, so a segment is seen before the program can crash.
_POLL_SECONDS = 0.02
#: A segment may still be held by the run's other ranks, which end at about the same time.
_SECONDS_TO_WAIT_FOR_USERS = 2


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def find_processes_with(name: str, value: str) -> list[int]:
    """Return the pids of the processes whose environment has this variable with this value."""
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


def kill_processes_with(name: str, value: str) -> None:
    """Kill every process that has this variable, whatever session it has moved to."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and (pids := find_processes_with(name, value)):
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def _list_shm() -> set[str]:
    try:
        return set(os.listdir(_SHM))
    except OSError:
        return set()


def _make_file_id(status: os.stat_result) -> str:
    """Return the device and inode as /proc/PID/maps has them. A later file could reuse a name."""
    return f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x} {status.st_ino}"


def _list_held_files(pid: int) -> Iterator[str]:
    """Yield the ids of the segments that a process has open, and of the files that it maps."""
    # Descriptors come first: a segment that is being created is open before it is mapped.
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            with suppress(OSError):
                # A stat of any other file could hang on a network file system.
                if SEGMENT_NAME.fullmatch(os.path.basename(os.readlink(link))):
                    yield _make_file_id(os.stat(link))
    for line in _read(f"/proc/{pid}/maps").splitlines():
        yield b" ".join(line.split()[3:5]).decode()


def _unlink_if_unused(name: str, file_id: str) -> bool:
    """Remove a segment. Return False if a process, in any namespace, has it open or mapped."""
    try:
        descriptor = os.open(f"{_SHM}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if _make_file_id(os.fstat(descriptor)) == file_id:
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
    """What one run has on this host.

    Its segments are also listed in a file in its scratch directory, so that another process can
    clean up if the janitor is killed.
    """

    def __init__(self, scratch: str, token: str, since: int) -> None:
        self._scratch, self._token, self._since = scratch, token, since
        self._list_path = f"{scratch}/segments"
        #: The file id of each of the run's segments, by name.
        self._segments: dict[str, str] = {}
        for line in os.fsdecode(_read(self._list_path)).splitlines():
            file_id, _, name = line.partition("/")
            self._segments[name] = file_id
        #: The process that was seen to hold each segment.
        self._holders: dict[str, int] = {}

    def claim(self, names: Iterable[str]) -> None:
        """Note which of these files in /dev/shm the run's processes hold at this moment."""
        unclaimed = {}
        for name in filter(SEGMENT_NAME.fullmatch, names):
            with suppress(OSError):
                status = os.lstat(f"{_SHM}/{name}")
                recent = status.st_uid == os.getuid() and status.st_ctime >= self._since
                if recent and self._segments.get(name) != _make_file_id(status):
                    unclaimed[_make_file_id(status)] = name
        for pid in find_processes_with(RUN_VARIABLE, self._token) if unclaimed else []:
            for file_id in unclaimed.keys() & _list_held_files(pid):
                name = unclaimed.pop(file_id)
                self._segments[name], self._holders[name] = file_id, pid
                with suppress(OSError), open(self._list_path, "ab") as file:
                    file.write(os.fsencode(f"{file_id}/{name}\n"))

    def sweep(self) -> None:
        """Remove what ended processes have left, or a long run's crashes would fill /dev/shm."""
        for name, pid in list(self._holders.items()):
            if _has_ended(pid) and _unlink_if_unused(name, self._segments[name]):
                del self._segments[name], self._holders[name]

    def remove(self, *, kill: bool = True) -> None:
        """Remove the run's segments and directories, and with `kill` its processes first."""
        self.claim(_list_shm())
        if kill:
            kill_processes_with(RUN_VARIABLE, self._token)
        left = list(self._segments.items())
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_USERS
        while left := [segment for segment in left if not _unlink_if_unused(*segment)]:
            if time.monotonic() > deadline:
                break
            # Two janitors that tried in step would keep each other from the lease.
            time.sleep(0.01 + os.urandom(1)[0] / 10_000)
        with suppress(OSError):
            shutil.rmtree(os.readlink(f"{self._scratch}/{SHARED_LINK}"), ignore_errors=True)
        shutil.rmtree(self._scratch, ignore_errors=True)


def _remove_sysv_segments(creator: int, started: int) -> None:
    """Remove the private System V segments that a worker created and nobody has attached.

    UCX marks each for removal as soon as it has made it, but a worker can die in between. Call
    this as soon as the worker has ended, before another process can have had its pid.
    """
    for line in _read("/proc/sysvipc/shm").splitlines()[1:]:
        fields = line.split()
        key, identifier, pid, attached, changed = (int(fields[i]) for i in (0, 1, 4, 6, 13))
        if pid == creator and changed >= started and not key and not attached:
            ctypes.CDLL(None).shmctl(identifier, _IPC_RMID, None)


def _watch(pipe: int, leftovers: Leftovers) -> None:
    """Track the run's segments until the pipe closes, and then remove everything.

    The owner writes a line to the pipe for each worker: its pid, and when it started.
    """
    workers: dict[int, int] = {}
    pending, kill = b"", True
    last_listing: set[str] = set()
    listing_before_last: set[str] = set()
    while True:
        # A /dev/shm that is full of old files takes longer to list.
        if select.select([pipe], [], [], _POLL_SECONDS + len(last_listing) / 1e5)[0]:
            if not (chunk := os.read(pipe, 1 << 16)):
                break
            *lines, pending = (pending + chunk).split(b"\n")
            kill &= SPARE_PROCESSES not in lines
            notes = (line.split() for line in lines if line != SPARE_PROCESSES)
            workers.update((int(pid), int(started)) for pid, started in notes)
        names = _list_shm()
        # Each file is checked twice, since its name appears just before its maker holds it.
        leftovers.claim(names - listing_before_last)
        last_listing, listing_before_last = names, last_listing
        leftovers.sweep()
        for pid in list(filter(_has_ended, workers)):
            _remove_sysv_segments(pid, workers.pop(pid))
    leftovers.remove(kill=kill)
    for worker in workers.items():
        _remove_sysv_segments(*worker)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), Leftovers(os.environ["SCRATCH"], sys.argv[2], int(sys.argv[3])))
