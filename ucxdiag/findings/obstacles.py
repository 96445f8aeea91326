"""What keeps a host from running any cell, or its MPI from running one over UCX."""

from collections.abc import Collection

from ucxdiag.model.stack import Cuda, Host, Mpi, Ucx, problem_of

_WITHOUT_MPI = "To test without MPI, use --transport ucp."


def obstacle(host: Host, transports: Collection[str]) -> str | None:
    """What is missing and how to get it, as sentences."""
    if not host.cuda.gpus:
        return _sentences(host.cuda, "No GPU is visible.")
    if all(gpu.compute_mode == "prohibited" for gpu in host.cuda.gpus):
        return "The GPU's compute mode is prohibited. Set it with `nvidia-smi -c DEFAULT`."
    if "mpi" not in transports:
        return None
    mpi = host.mpi
    if not mpi.path:
        problem = _sentences(mpi, "No MPI library loads. Load the site's MPI module.")
        return f"{problem} {_WITHOUT_MPI}" if host.ucx.path else problem
    if mpi.ucx_problem:
        return (
            f"{mpi.vendor} cannot use UCX: {mpi.ucx_problem}. Load the UCX that it was built with."
        )
    if not (host.ucx.path or why_mpi_lacks_ucx(host)):
        return _sentences(host.ucx, "No UCX loads.")
    if not mpi.mpiexec:
        return (
            f"No mpiexec belongs to {mpi.path}, and each cell needs one, even under srun. "
            "Put this MPI's bin directory on PATH."
        )
    return None


def why_mpi_lacks_ucx(host: Host) -> str | None:
    """As a clause. Such an MPI can still be tested on the path that users' jobs take."""
    mpi = host.mpi
    name = " ".join(filter(None, [mpi.vendor, mpi.version]))
    if mpi.ucx_built_in:
        return f"{name} has a UCX of its own built in, which cannot be watched"
    if mpi.has_ucx is False and not mpi.ucx_problem:
        return f"{name} was built without UCX"
    if mpi.path and mpi.has_ucx is None and not host.ucx.path:
        return f"no UCX loads for {name} to use"
    return None


def _sentences(part: Ucx | Mpi | Cuda, otherwise: str) -> str:
    problem = problem_of(part)
    return problem.sentences if problem else otherwise
