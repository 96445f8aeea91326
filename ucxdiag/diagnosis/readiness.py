"""Whether a rank can run the matrix at all, and whether a run has tested enough to answer."""

from collections.abc import Collection, Iterable

from ucxdiag.model.cell import Cell
from ucxdiag.model.stack import Host

_WITHOUT_MPI = "To test without MPI, use --transport ucxx."


def obstacle(host: Host, transports: Collection[str]) -> str | None:
    """What is missing and how to get it, as sentences."""
    if not host.cuda.gpus:
        return _sentence(host.cuda.problem or "no GPU is visible")
    if "mpi" not in transports:
        return None
    mpi = host.mpi
    if not mpi.path:
        problem = _sentence(mpi.problem or "no MPI library loads. Load the site's MPI module")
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
        return _sentence(host.ucx.problem or "no UCX loads")
    if not mpi.mpiexec:
        return (
            f"No mpiexec belongs to {mpi.path}, and each cell needs one, even under srun. "
            "Put this MPI's bin directory on PATH."
        )
    return None


def deciding_cells(cells: Iterable[Cell]) -> list[Cell]:
    """The site's cells over MPI, where MPI is in the plan: no other transport can stand in."""
    own = [cell for cell in cells if cell.site]
    return [cell for cell in own if cell.transport == "mpi"] or own


def gives_answer(cells: Iterable[Cell]) -> bool:
    return any(cell.on_gpu and cell.tested for cell in deciding_cells(cells))


def _sentence(text: str) -> str:
    first = text[0] if text.startswith(("lib", "mpi", "/")) else text[0].upper()
    return f"{first}{text[1:].rstrip('.')}."
