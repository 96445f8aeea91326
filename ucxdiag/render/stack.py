"""The stack that a report is about, in one line."""

from ucxdiag.findings.culprits import on_hosts
from ucxdiag.findings.hosts import VERSION_TRAITS, describe_differences, find_usual_stack
from ucxdiag.model.report import Report
from ucxdiag.model.stack import Cuda, Mpi, Stack, Ucx
from ucxdiag.text import format_hosts, join_names


def describe_run(report: Report) -> str:
    """Return the stack, and where and when it was tested."""
    hosts = format_hosts([host.name for host in report.stack.hosts])
    if differing := describe_differences(report.stack.hosts, VERSION_TRAITS):
        hosts += f" but for other versions{on_hosts(list(differing))}"
    parts = [describe_stack(report.stack), f"on {hosts}" if hosts else "", report.started[:10]]
    return ", ".join(filter(None, parts))


def describe_briefly(report: Report) -> str:
    """Return the stack and its hosts, without the driver's version or the date."""
    hosts = format_hosts([host.name for host in report.stack.hosts])
    stack = describe_stack(report.stack, with_driver=False, with_mpi=report.plan.includes_mpi)
    return f"{stack} on {hosts}" if hosts else stack


def describe_stack(stack: Stack, *, with_driver: bool = True, with_mpi: bool = True) -> str:
    """Return the versions and the GPUs that most hosts have."""
    usual = find_usual_stack(stack)
    cuda = usual.cuda
    nixl = next((host.nixl for host in stack.hosts if host.nixl and host.nixl.version), None)
    parts = [
        _name_ucx(usual.ucx),
        _name_mpi(usual.mpi) if with_mpi and (usual.mpi.vendor or not nixl) else "",
        f"NIXL {nixl.version}" if nixl else "",
        f"CUDA {cuda.version}" if cuda.version else "",
        f"driver {cuda.driver}" if cuda.driver and with_driver else "",
        _name_gpus(cuda),
    ]
    return ", ".join(filter(None, parts))


def _name_ucx(ucx: Ucx) -> str:
    if not ucx.version:
        return "no UCX" if ucx.problem else "UCX version unknown"
    return f"UCX {ucx.version} (NIXL's own)" if ucx.origin == "nixl" else f"UCX {ucx.version}"


def _name_mpi(mpi: Mpi) -> str:
    if not mpi.vendor:
        return "no MPI" if mpi.problem else ""
    return f"{mpi.vendor} {mpi.version or ''}".strip()


def _name_gpus(cuda: Cuda) -> str:
    if not cuda.gpus:
        return "no GPU" if cuda.problem else ""
    models = join_names(gpu.name for gpu in cuda.gpus)
    return f"{len(cuda.gpus)} x {models}" if len(cuda.gpus) > 1 else models
