"""What a job with a given environment would load on this host.

Child processes do the loading, so the caller never maps UCX, MPI or CUDA, and a library that
crashes or hangs becomes a `problem` in the result.
"""

import socket
from collections.abc import Mapping
from typing import Any

from msgspec import convert

from ucxdiag.model.stack import Cuda, Host, Inventory, Mpi, Setting, Ucx
from ucxdiag.stack.child import Probe
from ucxdiag.stack.node import describe_system, read_node

#: Without persistence mode, waking eight GPUs can take a good part of this.
TIMEOUT = 30.0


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
