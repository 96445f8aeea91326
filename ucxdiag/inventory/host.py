"""What a job with a given environment would load on this host.

Child processes do the loading, so the caller never maps UCX, MPI or CUDA, and a library that
crashes or hangs becomes a `problem` in the result.
"""

import asyncio
import signal
import socket
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import msgspec
from msgspec import convert

from ucxdiag.axes.transports.nixl import NIXL_PACKAGES
from ucxdiag.inventory.node import describe_system, read_node
from ucxdiag.model.stack import Cuda, Host, Inventory, Mpi, Nixl, Problem, Setting, Ucx, set_problem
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


async def take_inventory(
    environment: Mapping[str, str], timeout: float = TIMEOUT, *, for_nixl: bool = False
) -> Inventory:
    """Return the libraries, devices and settings that a job with this environment would get.

    Each probe gets `timeout` seconds, and none starts MPI or creates a CUDA context. The UCX
    inside NIXL's wheel counts as the host's if there is no other, or if `for_nixl` is set.
    """
    cuda_probe, (mpi, ucx_probe), (nixl, nixl_probe) = await asyncio.gather(
        _run_probe("cuda", environment, timeout),
        _probe_mpi_and_ucx(environment, timeout),
        _probe_nixl(environment, timeout),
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
    )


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
        remedy = "See whether `ucx_info -d` works, and that only one UCX is on LD_LIBRARY_PATH"
        set_problem(ucx, Problem(f"{step} {probe.failure}", remedy))
    return ucx


def _decode_cuda(probe: _ProbeResult) -> Cuda:
    cuda = convert(probe.answers.get("cuda", {}), Cuda)
    if probe.failure and not cuda.gpus and not cuda.problem:
        remedy = "See whether `nvidia-smi` works here"
        set_problem(cuda, Problem(f"starting the CUDA driver {probe.failure}", remedy))
    return cuda


async def _run_probe(name: str, environment: Mapping[str, str], timeout: float) -> _ProbeResult:
    """Run the named probe in a child process, and collect its answers."""
    lines: list[bytes] = []
    output = Output(head=0, tail=4096)
    child = Child(
        [*PYTHON, "-m", "ucxdiag.inventory.probes", name, CHANNEL],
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
    last_line = output.tail.decode(errors="replace").strip().rpartition("\n")[2].strip()
    return _ProbeResult(answers, f"{failure}: {last_line[:300]}" if last_line else failure)
