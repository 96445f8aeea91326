"""The finding that explains one failing cell."""

import re
from collections.abc import Collection

from ucxdiag.axes import OPERATIONS
from ucxdiag.explain import explain_text
from ucxdiag.model.cell import THREAD_LEVEL, Cell
from ucxdiag.model.stack import Ucx
from ucxdiag.model.tls import allows_cuda_copy

_MPI_CODE = re.compile(r"(libmpi|libopen-pal|libompi|libmca_|mca_|libhcoll|libucc)")
_UCX_CODE = re.compile(r"libuc[ptsm]")
_DRIVER_ERROR = re.compile(r"UCX +ERROR +cu[A-Z]")
#: A cell is its own application, so what a log says of programs does not apply to it.
_SAYS_NOTHING = ("no-fault", "not-ucx", "unrecognised-failure", "env-var-unused")
_BY_VERDICT = {"corrupt": "transfer-corrupt", "hang": "transfer-hang", "out-of-memory": "pool-oom"}


def cause_of(
    cell: Cell, installations: list[Ucx], plain: Cell | None = None, *, ucx_built_in: bool = False
) -> str:
    """`installations` are the two ranks' UCX. `plain` is the same cell as a plain send."""
    if cell.stage == THREAD_LEVEL:
        return "no-thread-multiple"
    settings = (one for ucx in installations for one in ucx.settings)
    if cell.ended_at_start_up and any(
        one.state == "fatal" and one.name not in cell.settings for one in settings
    ):
        return "setting-fatal"
    frames = cell.crash.frames if cell.crash else []
    copier = next((one for one in frames if _MPI_CODE.match(one) or _UCX_CODE.match(one)), "")
    touched = bool(cell.crash and cell.crash.in_device_buffer)
    if touched and cell.transport == "mpi" and (_MPI_CODE.match(copier) or cell.path != "UCX"):
        # The frames of a UCX inside libmpi look like MPI's own, and it cannot be asked.
        cause = "cell-failed" if ucx_built_in else "mpi-not-cuda-aware"
        return "gpu-op-unsupported" if cell.unsupported else cause
    wrong = cell.detected and cell.actual and (cell.detected == "host") != (cell.actual == "host")
    if cell.tested and cell.path == "UCX" and cell.on_gpu and cell.stage == "transfer":
        loaded = [cell.cuda_transports, *(ucx.cuda_transports for ucx in installations)]
        if False in loaded and (touched or wrong):
            return "ucx-no-cuda"
        if not all(allows_cuda_copy(_tls(cell, ucx)) for ucx in installations):
            return "cuda-copy-missing"
        # UCX also falls back on "host" when it asks the driver and gets an error, which it logs.
        if wrong and cell.cache_active and not _DRIVER_ERROR.search(cell.log):
            return "memtype-misdetect"
        if cell.refused_by_nixl and cell.cache_active is False:  # There was no cache to be wrong.
            return "ucx-no-cuda"
    # An operation is not to blame for what happens without it too.
    if plain and plain.id != cell.id and plain.finding and plain.verdict == cell.verdict:
        return plain.finding
    return _by_operation(cell) or _by_output(cell) or _BY_VERDICT.get(cell.verdict, "cell-failed")


def settle_refusals(cells: Collection[Cell]) -> None:
    """NIXL's words are the same for both causes. A refusal that outlives the cache is not its."""
    uncached = {one.case: one for one in cells if one.refused_by_nixl and one.cache_active is False}
    for cell in cells:
        if cell.site and cell.refused_by_nixl and cell.case in uncached:
            cell.finding = uncached[cell.case].finding


def _tls(cell: Cell, ucx: Ucx) -> str:
    site = ucx.in_force("UCX_TLS")
    return cell.settings.get("UCX_TLS", site.value if site else None) or "all"


def _by_operation(cell: Cell) -> str | None:
    suspect = OPERATIONS[cell.operation].suspect
    if (
        not suspect
        or cell.plain
        or cell.stage != suspect.stage
        or suspect.verdict not in (None, cell.verdict)
    ):
        return None
    return suspect.finding if cell.on_gpu or cell.stage == "teardown" else None


def _by_output(cell: Cell) -> str | None:
    if not cell.log.strip():
        return None
    reading = explain_text(cell.log)[0]
    if reading.id == "memtype-misdetect":  # The cell's own evidence has ruled it out.
        return None
    sure = reading.confidence != "low" and reading.severity == "critical"
    return reading.id if sure and reading.id not in _SAYS_NOTHING else None
