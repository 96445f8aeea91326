"""What a reproducer has in place of a supervisor and an installation.

The worker never imports this. `ucxdiag repro` cuts from it as it does from the axes, and a name
that is defined here wins over the same name elsewhere.
"""

import ctypes
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import lru_cache

from ucxdiag.axes.buffer import Buffer
from ucxdiag.worker.libguard import guard_covers
from ucxdiag.worker.libucp import CacheAnswer, ProbeContext, UcxLibrary

#: The script puts the source of each C library that it uses here, by name.
C_SOURCES: dict[str, str] = {}


def rank() -> int:
    """Return this process's rank, from the launcher, since some steps come before MPI_Init."""
    names = ("REPRO_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
    return int(next((os.environ[name] for name in names if name in os.environ), 0))


@lru_cache
def library_path(name: str) -> str:
    """Compile one of C_SOURCES, and return a path to the library.

    The open file outlives its directory, so a crash leaves nothing behind.
    """
    with tempfile.TemporaryDirectory() as directory:
        command = ["cc", "-O2", "-shared", "-fPIC", "-Wl,-z,lazy", "-xc", "-", "-o", "built.so"]
        subprocess.run(command, cwd=directory, input=C_SOURCES[name], text=True, check=True)
        descriptor = os.open(f"{directory}/built.so", os.O_RDONLY)
    return f"/proc/self/fd/{descriptor}"


def find_cudart(path: str) -> str:
    """Return the CUDA runtime that the cell used or, on another machine, the loader's choice."""
    return path if os.path.exists(path) else "libcudart.so"


def build_python_command(function: Callable[[], None]) -> list[str]:
    """Return the command that calls one of the script's functions in a new process."""
    return [sys.executable, "-u", sys.argv[0], function.__name__]


def print_timing(size: int, seconds: list[float]) -> None:
    """Print the median time of a message, and the bandwidth that it gives."""
    median = statistics.median(seconds)
    print(f"{median * 1e6:.3f} us a message, {size / median / 1e9:.2f} GB/s\n", end="", flush=True)


def check_detection(buffers: list[Buffer]) -> None:
    """Raise an error if UCX mistakes a buffer's memory type, which need not cause a crash."""
    ucx = UcxLibrary("libucp.so.0")
    probe = ProbeContext(ucx)
    for buffer in buffers:
        where = buffer.address, buffer.size
        detected: CacheAnswer | None = ucx.ask_global_cache(*where)
        # A UCX with no CUDA transport takes all memory for host memory, whatever its cache says.
        if (
            detected == "ask"
            or (buffer.device and detected != "host")
            or guard_covers(buffer.address)
        ):
            detected = probe.ask_memory_domains(*where)
        if detected is None:
            raise RuntimeError("UCX could not be asked about the buffer")
        if (detected != "host") != buffer.device:
            mistake = "GPU memory for host" if buffer.device else "host memory for GPU"
            raise RuntimeError(f"UCX takes {mistake} memory")
    probe.close()


class MpiChannel:
    """Synchronises ranks that an MPI launcher started."""

    def swap(self, data: bytes = b"") -> bytes:
        """Send bytes to the other rank, and return its own."""
        world = sys.modules["mpi4py.MPI"].COMM_WORLD
        if not data:  # A barrier shows UCX no buffer, so it leaves the start-up order as it is.
            world.Barrier()
            return b""
        return bytes(world.allgather(data)[1 - world.rank])


class PipeChannel:
    """Connects forked ranks, apart from the transport under test."""

    ends = multiprocessing.Pipe()
    idle: Callable[[], object] | None = None

    def swap(self, data: bytes = b"") -> bytes:
        """Send bytes to the other rank, and return its own."""
        end = self.ends[rank()]
        end.send_bytes(data)
        while self.idle and not end.poll(0.001):
            self.idle()
        return end.recv_bytes()


def run_rank(main: Callable[[], None]) -> None:
    """Run one rank. After an error, exit at once: an orderly exit would wait for the other."""
    # UCX does not flush what it prints, so a crash would leave that in C's buffer.
    ctypes.CDLL(None).setlinebuf(ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stdout"))
    try:
        main()
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)


def run_pair(main: Callable[[], None]) -> None:
    """Fork both ranks before anything is loaded, and end as the first one to fail does."""
    if len(sys.argv) > 1:  # A rank has started this process, to run one function.
        return run_rank(globals()[sys.argv[1]])
    running = set()
    for number in "01":
        os.environ["REPRO_RANK"] = number
        child = os.fork()
        if not child:
            return run_rank(main)
        running.add(child)
    while running:
        child, status = os.wait()
        running.remove(child)
        if status:
            for other in running:
                os.kill(other, signal.SIGKILL)
            if os.WIFEXITED(status):
                sys.exit(os.WEXITSTATUS(status))
            print(f"A rank died: {signal.strsignal(os.WTERMSIG(status))}", file=sys.stderr)
            sys.exit(128 + os.WTERMSIG(status))
    return None
