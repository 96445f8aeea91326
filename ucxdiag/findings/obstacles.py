"""What keeps a host from running any cell."""

from collections.abc import Collection

from ucxdiag.model.stack import Cuda, Host, Mpi, Ucx, problem_of

_WITHOUT_MPI = "To test without MPI, use --transport ucxx."


def obstacle(host: Host, transports: Collection[str]) -> str | None:
    """What is missing and how to get it, as sentences."""
    if not host.cuda.gpus:
        return _sentences(host.cuda, "No GPU is visible.")
    if "mpi" not in transports:
        return None
    mpi = host.mpi
    if not mpi.path:
        problem = _sentences(mpi, "No MPI library loads. Load the site's MPI module.")
        return f"{problem} {_WITHOUT_MPI}" if "ucxx" in host.modules else problem
    if mpi.has_ucx is False and not mpi.ucx_problem:
        return (
            f"{mpi.vendor} {mpi.version} ({mpi.path}) was built without UCX. Load an MPI that was "
            "configured with it (Open MPI: --with-ucx; MPICH: --with-device=ch4:ucx)."
        )
    if mpi.ucx_problem:
        return (
            f"{mpi.vendor} cannot use UCX: {mpi.ucx_problem}. Load the UCX that it was built with."
        )
    if not host.ucx.path:
        return _sentences(host.ucx, "No UCX loads.")
    if not mpi.mpiexec:
        return (
            f"No mpiexec belongs to {mpi.path}, and each cell needs one, even under srun. "
            "Put this MPI's bin directory on PATH."
        )
    return None


def _sentences(part: Ucx | Mpi | Cuda, otherwise: str) -> str:
    problem = problem_of(part)
    return problem.sentences if problem else otherwise
