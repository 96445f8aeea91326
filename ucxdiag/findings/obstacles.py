"""What keeps a host from running any cell, or its MPI from running one over UCX."""

from collections.abc import Collection

from ucxdiag.model.stack import Cuda, Host, Mpi, Ucx, get_problem

_WITHOUT_MPI = "To test without MPI, use --transport ucp."


def find_obstacle(host: Host, transports: Collection[str]) -> str | None:
    """Return what the host lacks for these transports and how to get it, or None if nothing."""
    if not host.cuda.gpus:
        return _describe_problem(host.cuda, "No GPU is visible.")
    if all(gpu.compute_mode == "prohibited" for gpu in host.cuda.gpus):
        return "The GPU's compute mode is prohibited. Set it with `nvidia-smi -c DEFAULT`."
    if "mpi" not in transports:
        return None
    mpi = host.mpi
    if not mpi.path:
        problem = _describe_problem(mpi, "No MPI library loads. Load the site's MPI module.")
        return f"{problem} {_WITHOUT_MPI}" if host.ucx.path else problem
    if mpi.ucx_problem:
        return (
            f"{mpi.vendor} cannot use UCX: {mpi.ucx_problem}. Load the UCX that it was built with."
        )
    if not (host.ucx.path or why_mpi_lacks_ucx(host)):
        return _describe_problem(host.ucx, "No UCX loads.")
    if not mpi.mpiexec:
        return (
            f"No mpiexec belongs to {mpi.path}, and each test needs one, even under srun. "
            "Put this MPI's bin directory on PATH."
        )
    return None


def why_mpi_lacks_ucx(host: Host) -> str | None:
    """Return, as a clause, why MPI has no UCX that can be tested, or None if it has one.

    Such an MPI can still be tested on its default path.
    """
    mpi = host.mpi
    name = " ".join(filter(None, [mpi.vendor, mpi.version]))
    if mpi.ucx_built_in:
        return f"{name} has a UCX of its own built in, which cannot be watched"
    if mpi.has_ucx is False and not mpi.ucx_problem:
        return f"{name} was built without UCX"
    if mpi.path and mpi.has_ucx is None and not host.ucx.path:
        return f"no UCX loads for {name} to use"
    return None


def _describe_problem(part: Ucx | Mpi | Cuda, fallback: str) -> str:
    problem = get_problem(part)
    return problem.sentences if problem else fallback
