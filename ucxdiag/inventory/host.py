"""What a job with a given environment would load on this host.

Child processes do the loading, so the caller never maps UCX, MPI or CUDA, and a library that
crashes or hangs becomes a `problem` in the result.
"""

import asyncio
import re
import signal
import socket
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import msgspec
from msgspec import convert

from ucxdiag.axes.transports.nixl import NIXL_PACKAGES
from ucxdiag.inventory.node import describe_system, read_node
from ucxdiag.inventory.other_python import find_hidden_packages
from ucxdiag.model.stack import (
    Cuda,
    Host,
    Inventory,
    Mpi,
    Nixl,
    Problem,
    Setting,
    StartUp,
    Ucx,
    set_problem,
)
from ucxdiag.process.children import CHANNEL, PYTHON, Child, Output, split_into_lines, wait_for_any

#: Without persistence mode, waking eight GPUs can take a good part of this.
TIMEOUT = 30.0
#: A process that is stuck inside a GPU driver does not even answer SIGKILL.
_SECONDS_TO_DIE = 1


class _ProbeResult(NamedTuple):
    #: Everything that the probe had sent by the time it ended.
    answers: dict[str, Any]
    #: Empty if it finished. Otherwise how it ended, to follow a subject: "crashed (...)".
    failure: str = ""
    #: The end of what it printed, if it did not finish.
    output: str = ""


async def take_inventory(
    environment: Mapping[str, str], timeout: float = TIMEOUT, *, for_nixl: bool = False
) -> Inventory:
    """Return the libraries, devices and settings that a job with this environment would get.

    Each probe gets `timeout` seconds, and none starts MPI or creates a CUDA context. The UCX
    inside NIXL's wheel counts as the host's if there is no other, or if `for_nixl` is set.
    """
    cuda_probe, (mpi, ucx_probe), (nixl, nixl_probe), hidden_packages = await asyncio.gather(
        _run_probe("cuda", environment, timeout),
        _probe_mpi_and_ucx(environment, timeout),
        _probe_nixl(environment, timeout),
        find_hidden_packages(environment, timeout),
    )
    ucx = _decode_ucx(ucx_probe)
    if nixl and nixl.ucx and (for_nixl or (ucx.problem_parts and ucx.problem_parts.absent)):
        ucx, ucx_probe = nixl.ucx, nixl_probe
        mpi.mismatches = []
    host = Host(
        name=socket.gethostname(),
        system=describe_system(),
        ucx=ucx,
        mpi=mpi,
        cuda=_decode_cuda(cuda_probe),
        node=read_node(),
        modules=cuda_probe.answers.get("modules", []),
        nixl=nixl,
    )
    return Inventory(
        host=host,
        ucx_defaults=ucx_probe.answers.get("defaults", {}),
        skipped_settings=convert(ucx_probe.answers.get("skipped", []), list[Setting]),
        hidden_packages=hidden_packages,
    )


async def start_libraries(host: Host, environment: Mapping[str, str], timeout: float) -> StartUp:
    """Start UCX in one child and MPI in another, as far as the inventory shows that they load."""

    async def start(name: str, part: Ucx | Mpi) -> _ProbeResult | None:
        if not part.path or part.problem or (part is host.mpi and host.mpi.ucx_problem):
            return None
        return await _run_probe(name, environment, timeout, part.path)

    ucx, mpi = await asyncio.gather(start("start-ucx", host.ucx), start("start-mpi", host.mpi))
    if ucx and "started" not in ucx.answers:
        return StartUp(failed="UCX", errors=_quote_errors(ucx))
    if mpi and "started" not in mpi.answers:
        return StartUp(failed="MPI", errors=_quote_errors(mpi))
    return StartUp(mpi_supports_cuda=mpi.answers["supports_cuda"] if mpi else None)


def _quote_errors(probe: _ProbeResult) -> list[str]:
    """Return the first errors that UCX logged, or else the start of MPI's own message."""
    logged = re.findall(r"UCX +(?:ERROR|WARN) +(.{1,300})", probe.output)
    # Open MPI frames its messages with rows of dashes.
    framed = re.findall(r"-{20,}\n((?:[^-\n].*\n){1,4})", probe.output)
    quoted = list(dict.fromkeys(" ".join(text.split()) for text in logged or framed[:1]))
    return quoted[:3] or [f"it {probe.failure}"]


async def find_ucx_in_wheels(environment: Mapping[str, str], timeout: float) -> dict[str, str]:
    """Return the value for `Host.python_ucx`: each libucp that a Python package brings along.

    It is not part of `take_inventory`, since it walks all of site-packages.
    """
    probe = await _run_probe("copies", environment, timeout)
    return dict(probe.answers.get("copies", {}))


async def _probe_mpi_and_ucx(
    environment: Mapping[str, str], timeout: float
) -> tuple[Mpi, _ProbeResult]:
    """Probe MPI and its UCX in one process, or UCX alone if loading MPI ends that process."""
    probe = await _run_probe("mpi", environment, timeout)
    if "mpi" in probe.answers:
        return convert(probe.answers["mpi"], Mpi), probe
    mpi = Mpi()
    remedy = "Load the site's MPI module afresh, or name a working libmpi in MPI4PY_LIBMPI"
    set_problem(mpi, Problem(f"loading the MPI library {probe.failure}", remedy))
    return mpi, await _run_probe("ucx", environment, timeout)


async def _probe_nixl(
    environment: Mapping[str, str], timeout: float
) -> tuple[Nixl | None, _ProbeResult]:
    if not any(map(find_spec, NIXL_PACKAGES)):
        return None, _ProbeResult({})
    probe = await _run_probe("nixl", environment, timeout)
    nixl = convert(probe.answers.get("nixl", {}), Nixl)
    if "ucx" in probe.answers:
        nixl.ucx = _decode_ucx(probe)
    elif probe.failure:
        nixl.problem = f"importing it {probe.failure}"
    return nixl, probe


def _decode_ucx(probe: _ProbeResult) -> Ucx:
    ucx = convert(probe.answers.get("ucx", {}), Ucx)
    if probe.failure:
        step = "loading UCX" if ucx.cuda_hooks is None else "reading UCX's settings"
        if "defaults" in probe.answers:
            step = "opening UCX's devices"
        remedy = "See whether `ucx_info -d` works, and that only one UCX is on LD_LIBRARY_PATH"
        set_problem(ucx, Problem(f"{step} {probe.failure}", remedy))
    return ucx


def _decode_cuda(probe: _ProbeResult) -> Cuda:
    cuda = convert(probe.answers.get("cuda", {}), Cuda)
    if probe.failure and not cuda.gpus and not cuda.problem:
        remedy = "See whether `nvidia-smi` works here"
        set_problem(cuda, Problem(f"starting the CUDA driver {probe.failure}", remedy))
    return cuda


async def _run_probe(
    name: str, environment: Mapping[str, str], timeout: float, library: str = ""
) -> _ProbeResult:
    """Run the named probe in a child process, and collect its answers."""
    lines: list[bytes] = []
    output = Output(head=0, tail=16384)
    child = Child(
        [*PYTHON, "-m", "ucxdiag.inventory.probes", name, CHANNEL, library],
        environment,
        on_output=output.add,
        on_message=split_into_lines(lines.append),
        attached=True,
    )
    try:
        in_time = await wait_for_any(child.channel.ended, seconds=timeout)
        status = await child.wait(_SECONDS_TO_DIE) if in_time else None
    finally:
        child.kill()
        await child.wait(_SECONDS_TO_DIE)
    # Each line is a JSON object, and later keys replace earlier.
    answers = {key: value for line in lines for key, value in msgspec.json.decode(line).items()}
    if "done" in answers:
        return _ProbeResult(answers)
    if status is None:
        return _ProbeResult(answers, f"did not finish within {timeout:g} s")
    failure = f"crashed ({signal.strsignal(-status)})" if status < 0 else "failed"
    printed = output.tail.decode(errors="replace")
    last_line = printed.strip().rpartition("\n")[2].strip()
    return _ProbeResult(answers, f"{failure}: {last_line[:300]}" if last_line else failure, printed)
