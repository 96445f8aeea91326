"""What a reproducer has in place of a supervisor and an installation.

The worker never imports this. `ucxdiag repro` cuts from it as it does from the axes, and a name
that is defined here wins over the same name elsewhere.
"""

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
from ucxdiag.worker.libucp import ProbeContext, UcxLibrary

#: The script has the text of each C library that it uses here, by name.
C_SOURCES: dict[str, str] = {}


def rank() -> int:
    """Known from the launcher, since some steps come before MPI_Init."""
    names = ("REPRO_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
    return int(next((os.environ[name] for name in names if name in os.environ), 0))


@lru_cache
def library_path(name: str) -> str:
    """The open file outlives its directory, so a crash leaves nothing behind."""
    with tempfile.TemporaryDirectory() as directory:
        command = ["cc", "-O2", "-shared", "-fPIC", "-Wl,-z,lazy", "-xc", "-", "-o", "built.so"]
        subprocess.run(command, cwd=directory, input=C_SOURCES[name], text=True, check=True)
        descriptor = os.open(f"{directory}/built.so", os.O_RDONLY)
    return f"/proc/self/fd/{descriptor}"


def find_cudart(path: str) -> str:
    return path if os.path.exists(path) else "libcudart.so"


def print_timing(size: int, seconds: list[float]) -> None:
    usual = statistics.median(seconds)
    print(f"{usual * 1e6:.3f} us a message, {size / usual / 1e9:.2f} GB/s\n", end="")


def check_detection(buffers: list[Buffer]) -> None:
    """Ask UCX what it takes each buffer for: a wrong answer need not crash."""
    probe = ProbeContext(UcxLibrary("libucp.so.0"))
    for buffer in buffers:
        detected = probe.detect(buffer.address, buffer.size)
        if detected is None:
            raise RuntimeError("UCX could not be asked about the buffer")
        if (detected != "host") != buffer.device:
            mistake = "GPU memory for host" if buffer.device else "host memory for GPU"
            raise RuntimeError(f"UCX takes {mistake} memory")
    probe.close()


class MpiLine:
    def swap(self) -> None:
        sys.modules["mpi4py.MPI"].COMM_WORLD.Barrier()


class PipeLine:
    ends = multiprocessing.Pipe()
    idle: Callable[[], object] | None = None

    def swap(self, data: bytes = b"") -> bytes:
        end = self.ends[rank()]
        end.send_bytes(data)
        while self.idle and not end.poll(0.001):
            self.idle()
        return end.recv_bytes()


def run_rank(main: Callable[[], None]) -> None:
    """After an error, an orderly exit would wait for the other rank."""
    try:
        main()
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)


def run_pair(main: Callable[[], None]) -> None:
    """Fork both ranks before anything is loaded, and end as the first one to fail does."""
    ranks = set()
    for number in "01":
        os.environ["REPRO_RANK"] = number
        child = os.fork()
        if not child:
            return run_rank(main)
        ranks.add(child)
    while ranks:
        child, status = os.wait()
        ranks.remove(child)
        if status:
            for other in ranks:
                os.kill(other, signal.SIGKILL)
            if os.WIFEXITED(status):
                sys.exit(os.WEXITSTATUS(status))
            print(f"A rank died: {signal.strsignal(os.WTERMSIG(status))}", file=sys.stderr)
            sys.exit(128 + os.WTERMSIG(status))
    return None
