"""What a job with a given environment would load on this host.

Child processes do the loading, so the caller never maps UCX, MPI or CUDA, and a library that
crashes or hangs becomes a `problem` in the result.
"""

import asyncio
import signal
import socket
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import msgspec
from msgspec import convert

from ucxdiag.axes.transports.nixl import NIXL_PACKAGES
from ucxdiag.inventory.node import describe_system, read_node
from ucxdiag.model.stack import Cuda, Host, Inventory, Mpi, Nixl, Problem, Setting, Ucx, set_problem
from ucxdiag.process.children import CHANNEL, Child, Output, by_line, first_of

#: Without persistence mode, waking eight GPUs can take a good part of this.
TIMEOUT = 30.0
#: A process that is stuck inside a GPU driver does not even answer SIGKILL.
_SECONDS_TO_DIE = 1


async def take_inventory(
    environment: Mapping[str, str], timeout: float = TIMEOUT, *, for_nixl: bool = False
) -> Inventory:
    """Each probe gets `timeout` seconds. None starts MPI or creates a CUDA context.

    The UCX inside NIXL's wheel stands as the host's where there is no other, or `for_nixl`.
    """
    (
        (cuda_answers, cuda_ending),
        (mpi, ucx_answers, ucx_ending),
        (nixl, nixl_answers),
    ) = await asyncio.gather(
        _probe("cuda", environment, timeout),
        _mpi_and_ucx(environment, timeout),
        _nixl(environment, timeout),
    )
    ucx = _ucx(ucx_answers, ucx_ending)
    if nixl and nixl.ucx and (for_nixl or (ucx.problem_parts and ucx.problem_parts.absent)):
        ucx, ucx_answers, mpi.mismatches = nixl.ucx, nixl_answers, []
    host = Host(
        name=socket.gethostname(),
        system=describe_system(),
        ucx=ucx,
        mpi=mpi,
        cuda=_cuda(cuda_answers, cuda_ending),
        node=read_node(),
        modules=cuda_answers.get("modules", []),
        nixl=nixl,
    )
    return Inventory(
        host=host,
        ucx_defaults=ucx_answers.get("defaults", {}),
        skipped_settings=convert(ucx_answers.get("skipped", []), list[Setting]),
    )


async def _mpi_and_ucx(
    environment: Mapping[str, str], timeout: float
) -> tuple[Mpi, dict[str, Any], str]:
    answers, ending = await _probe("mpi", environment, timeout)
    if "mpi" in answers:
        return convert(answers["mpi"], Mpi), answers, ending
    mpi = Mpi()
    remedy = "Load the site's MPI module afresh, or name a working libmpi in MPI4PY_LIBMPI"
    set_problem(mpi, Problem(f"loading the MPI library {ending}", remedy))
    return mpi, *await _probe("ucx", environment, timeout)


def _ucx(answers: dict[str, Any], ending: str) -> Ucx:
    ucx = convert(answers.get("ucx", {}), Ucx)
    if ending:
        step = "loading UCX" if ucx.cuda_hooks is None else "reading UCX's settings"
        remedy = "See whether `ucx_info -d` works, and that only one UCX is on LD_LIBRARY_PATH"
        set_problem(ucx, Problem(f"{step} {ending}", remedy))
    return ucx


async def ucx_in_python(environment: Mapping[str, str], timeout: float) -> dict[str, str]:
    """For `Host.python_ucx`. Only `doctor` asks, since it walks all of site-packages."""
    answers, _ = await _probe("copies", environment, timeout)
    return dict(answers.get("copies", {}))


async def _nixl(
    environment: Mapping[str, str], timeout: float
) -> tuple[Nixl | None, dict[str, Any]]:
    if not any(map(find_spec, NIXL_PACKAGES)):
        return None, {}
    answers, ending = await _probe("nixl", environment, timeout)
    nixl = convert(answers.get("nixl", {}), Nixl)
    if "ucx" in answers:
        nixl.ucx = _ucx(answers, ending)
    elif ending:
        nixl.problem = f"importing it {ending}"
    return nixl, answers


def _cuda(answers: dict[str, Any], ending: str) -> Cuda:
    cuda = convert(answers.get("cuda", {}), Cuda)
    if ending and not cuda.gpus and not cuda.problem:
        remedy = "See whether `nvidia-smi` works here"
        set_problem(cuda, Problem(f"starting the CUDA driver {ending}", remedy))
    return cuda


async def _probe(
    name: str, environment: Mapping[str, str], timeout: float
) -> tuple[dict[str, Any], str]:
    """What a probe found, and how it ended in case something is missing: "crashed (...)"."""
    lines: list[bytes] = []
    output = Output(head=0, tail=4096)
    child = Child(
        [sys.executable, "-P", "-m", "ucxdiag.inventory.probes", name, CHANNEL],
        environment,
        on_output=output.add,
        on_message=by_line(lines.append),
        attached=True,
    )
    try:
        in_time = await first_of(child.channel.ended, seconds=timeout)
        status = await child.wait(_SECONDS_TO_DIE) if in_time else None
    finally:
        child.kill()
        await child.wait(_SECONDS_TO_DIE)
    # Each line is a JSON object, and later keys replace earlier.
    answers = {key: value for line in lines for key, value in msgspec.json.decode(line).items()}
    if "done" in answers:
        return answers, ""
    if status is None:
        return answers, f"did not finish within {timeout:g} s"
    ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else "failed"
    last_line = output.tail.decode(errors="replace").strip().rpartition("\n")[2].strip()
    return answers, f"{ending}: {last_line[:300]}" if last_line else ending
