"""What a job with a given environment would load on this host.

Child processes do the loading, so the caller never maps UCX, MPI or CUDA, and a library that
crashes or hangs becomes a `problem` in the result.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import msgspec
from msgspec import convert

from ucxdiag.inventory.node import describe_system, read_node
from ucxdiag.model.stack import Cuda, Host, Inventory, Mpi, Setting, Ucx

#: Without persistence mode, waking eight GPUs can take a good part of this.
TIMEOUT = 30.0
_OUTPUT_KEPT = 4096


def take_inventory(environment: Mapping[str, str], timeout: float = TIMEOUT) -> Inventory:
    """Each probe gets `timeout` seconds. None starts MPI or creates a CUDA context."""
    with Probe("cuda", environment, timeout) as cuda_probe:
        mpi, ucx_answers, ucx_ending = _mpi_and_ucx(environment, timeout)
        cuda_answers, cuda_ending = cuda_probe.collect()
    host = Host(
        name=socket.gethostname(),
        system=describe_system(),
        ucx=_ucx(ucx_answers, ucx_ending),
        mpi=mpi,
        cuda=_cuda(cuda_answers, cuda_ending),
        node=read_node(),
        modules=cuda_answers.get("modules", []),
    )
    return Inventory(
        host=host,
        ucx_defaults=ucx_answers.get("defaults", {}),
        skipped_settings=convert(ucx_answers.get("skipped", []), list[Setting]),
    )


def _mpi_and_ucx(environment: Mapping[str, str], timeout: float) -> tuple[Mpi, dict[str, Any], str]:
    with Probe("mpi", environment, timeout) as probe:
        answers, ending = probe.collect()
    if "mpi" in answers:
        return convert(answers["mpi"], Mpi), answers, ending
    problem = (
        f"loading the MPI library {ending}. Load the site's MPI module afresh, or name a working "
        "libmpi in MPI4PY_LIBMPI"
    )
    with Probe("ucx", environment, timeout) as probe:
        return Mpi(problem=problem), *probe.collect()


def _ucx(answers: dict[str, Any], ending: str) -> Ucx:
    ucx = convert(answers.get("ucx", {}), Ucx)
    if ending:
        step = "loading UCX" if ucx.cuda_hooks is None else "reading UCX's settings"
        ucx.problem = (
            f"{step} {ending}. See whether `ucx_info -d` works, and that only one UCX is on "
            "LD_LIBRARY_PATH"
        )
    return ucx


def _cuda(answers: dict[str, Any], ending: str) -> Cuda:
    cuda = convert(answers.get("cuda", {}), Cuda)
    if ending and not cuda.gpus and not cuda.problem:
        cuda.problem = f"starting the CUDA driver {ending}. See whether `nvidia-smi` works here"
    return cuda


class Probe:
    """Starts at once. Each line that it sends is a JSON object, and later keys replace earlier."""

    def __init__(self, name: str, environment: Mapping[str, str], timeout: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._answers, theirs = os.pipe()
        self._output, their_output = os.pipe()
        arguments = [name, str(theirs), str(os.getpid())]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ucxdiag.inventory.probes", *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=their_output,
                stderr=their_output,
                pass_fds=[theirs],
            )
        finally:
            os.close(theirs)
            os.close(their_output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        # A process that is stuck inside a GPU driver does not even answer SIGKILL.
        self._status()
        os.close(self._answers)
        os.close(self._output)

    def collect(self) -> tuple[dict[str, Any], str]:
        """What the probe found, and how it ended in case something is missing: "crashed (...)"."""
        sent, output, in_time = self._read()
        answers: dict[str, Any] = {}
        for line in sent.split(b"\n")[:-1]:
            answers.update(msgspec.json.decode(line))
        if "done" in answers:
            return answers, ""
        status = self._status() if in_time else None
        if status is None:
            return answers, f"did not finish within {self._timeout:g} s"
        ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else "failed"
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2].strip()
        return answers, f"{ending}: {last_line[:300]}" if last_line else ending

    def _read(self) -> tuple[bytes, bytes, bool]:
        sent = output = b""
        poll = select.poll()
        for descriptor in (self._output, self._answers):
            poll.register(descriptor, select.POLLIN)
        while True:
            left = self._deadline - time.monotonic()
            ready = dict(poll.poll(max(left, 0) * 1000))
            if self._output in ready:
                chunk = os.read(self._output, 1 << 16)
                output = (output + chunk)[-_OUTPUT_KEPT:]
                if not chunk:
                    poll.unregister(self._output)
            if self._answers in ready:
                chunk = os.read(self._answers, 1 << 16)
                if not chunk:
                    return sent, output, True
                sent += chunk
            elif left <= 0:
                return sent, output, False

    def _status(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return self._process.returncode
