"""The finding that explains one failing cell."""

import re

from ucxdiag.explain import explain_text
from ucxdiag.model.axes import UNSUPPORTED_OPERATIONS
from ucxdiag.model.cell import Cell
from ucxdiag.model.stack import Ucx
from ucxdiag.model.tls import allows_cuda_copy

_MPI_CODE = re.compile(r"(libmpi|libopen-pal|libompi|libmca_|mca_|libhcoll|libucc)")
_UCX_CODE = re.compile(r"libuc[ptsm]")
_DRIVER_ERROR = re.compile(r"UCX +ERROR +cu[A-Z]")
#: A cell is its own application, so what a log says of programs does not apply to it.
_SAYS_NOTHING = ("no-fault", "not-ucx", "unrecognised-failure", "env-var-unused")
_BY_VERDICT = {"corrupt": "transfer-corrupt", "hang": "transfer-hang", "out-of-memory": "pool-oom"}


def cause_of(cell: Cell, installations: list[Ucx]) -> str:
    """`installations` are the two ranks' UCX."""
    settings = (one for ucx in installations for one in ucx.settings)
    if cell.never_began and any(
        one.state == "fatal" and one.name not in cell.settings for one in settings
    ):
        return "setting-fatal"
    frames = cell.crash.frames if cell.crash else []
    copier = next((one for one in frames if _MPI_CODE.match(one) or _UCX_CODE.match(one)), "")
    touched = bool(cell.crash and cell.crash.in_device_buffer)
    if touched and (_MPI_CODE.match(copier) or cell.path != "UCX"):
        unsupported = cell.operation in UNSUPPORTED_OPERATIONS
        return "gpu-op-unsupported" if unsupported else "mpi-not-cuda-aware"
    wrong = cell.detected and cell.actual and (cell.detected == "host") != (cell.actual == "host")
    if cell.tested and cell.path == "UCX" and cell.on_gpu and cell.stage == "transfer":
        if any(ucx.cuda_transports is False for ucx in installations) and (touched or wrong):
            return "ucx-no-cuda"
        if not all(allows_cuda_copy(_tls(cell, ucx)) for ucx in installations):
            return "cuda-copy-missing"
        # UCX also falls back on "host" when it asks the driver and gets an error, which it logs.
        if wrong and cell.cache_active and not _DRIVER_ERROR.search(cell.log):
            return "memtype-misdetect"
    return _by_operation(cell) or _by_output(cell) or _BY_VERDICT.get(cell.verdict, "cell-failed")


def _tls(cell: Cell, ucx: Ucx) -> str:
    site = ucx.in_force("UCX_TLS")
    return cell.settings.get("UCX_TLS", site.value if site else None) or "all"


def _by_operation(cell: Cell) -> str | None:
    """Each of these differs from a plain send in one way, and failed just where that matters."""
    if cell.operation == "teardown" and cell.stage == "teardown":
        return "cuda-teardown-order"
    if cell.stage != "transfer" or not cell.on_gpu:
        return None
    if cell.operation in UNSUPPORTED_OPERATIONS:
        return "gpu-op-unsupported"
    if cell.operation == "reuse" and cell.verdict == "corrupt":
        return "stale-rcache"
    return {"no-context": "no-cuda-context", "pressure": "pool-oom"}.get(cell.operation)


def _by_output(cell: Cell) -> str | None:
    if not cell.log.strip():
        return None
    reading = explain_text(cell.log)[0]
    if reading.id == "memtype-misdetect":  # The cell's own evidence has ruled it out.
        return None
    sure = reading.confidence != "low" and reading.severity == "critical"
    return reading.id if sure and reading.id not in _SAYS_NOTHING else None
