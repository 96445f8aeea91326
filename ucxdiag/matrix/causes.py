"""Choosing the finding that explains one failing cell."""

import re
from collections.abc import Collection

from ucxdiag.axes import OPERATIONS
from ucxdiag.explain import explain_text
from ucxdiag.model.cell import THREAD_LEVEL, Cell
from ucxdiag.model.finding import NAMING_NO_CAUSE
from ucxdiag.model.frames import innermost_communication_layer, owner_of_crash_frame
from ucxdiag.model.stack import Ucx
from ucxdiag.model.tls import allows_cuda_copy

_DRIVER_ERROR = re.compile(r"UCX +ERROR +cu[A-Z]")
#: Findings of `explain` that name no cause for a cell. A cell's "application" is our own worker.
_NOT_A_CAUSE = (*NAMING_NO_CAUSE, "env-var-unused")
_BY_VERDICT = {"corrupt": "transfer-corrupt", "hang": "transfer-hang", "out-of-memory": "pool-oom"}


def find_cause(
    cell: Cell, installations: list[Ucx], plain: Cell | None = None, *, ucx_built_in: bool = False
) -> str:
    """Return the id of the finding that explains a failing cell.

    `installations` are the two ranks' UCX, and `plain` is the same cell as a plain transfer.
    """
    if cell.stage == THREAD_LEVEL:
        return "no-thread-multiple"
    if cell.held_memory:
        return "peer-memory-held"
    settings = (setting for ucx in installations for setting in ucx.settings)
    if cell.ended_at_start_up and any(
        setting.state == "fatal" and setting.name not in cell.settings for setting in settings
    ):
        return "setting-fatal"
    if _mpi_touched_device_buffer(cell):
        if cell.unsupported:
            return "gpu-op-unsupported"
        # The frames of a UCX inside libmpi look like MPI's own, and that UCX cannot be asked.
        return "cell-failed" if ucx_built_in else "mpi-not-cuda-aware"
    if cause := _by_detection(cell, installations):
        return cause
    # An operation is not to blame for a failure that a plain send has too.
    if plain and plain.id != cell.id and plain.finding and plain.verdict == cell.verdict:
        return plain.finding
    return _by_operation(cell) or _by_output(cell) or _BY_VERDICT.get(cell.verdict, "cell-failed")


def correct_nixl_refusals(cells: Collection[Cell]) -> None:
    """Correct the finding of site cells that NIXL refuses even with UCX's cache off.

    NIXL's message is the same for a wrong cache entry and for a UCX without CUDA. Only the same
    case in a column that has no cache tells the two apart.
    """
    refused = [cell for cell in cells if cell.refused_by_nixl]
    without_cache = {cell.case: cell for cell in refused if cell.cache_active is False}
    for cell in refused:
        if cell.site and cell.case in without_cache:
            cell.finding = without_cache[cell.case].finding


def _mpi_touched_device_buffer(cell: Cell) -> bool:
    if not (cell.transport == "mpi" and cell.crash and cell.crash.in_device_buffer):
        return False
    owners = map(owner_of_crash_frame, cell.crash.frames)
    return innermost_communication_layer(owners) == "mpi" or cell.path != "UCX"


def _by_detection(cell: Cell, installations: list[Ucx]) -> str | None:
    """Return the cause if UCX could not, or did not, recognise the GPU buffer in a transfer."""
    if not (cell.tested and cell.path == "UCX" and cell.on_gpu and cell.stage == "transfer"):
        return None
    touched = bool(cell.crash and cell.crash.in_device_buffer)
    wrong = cell.detected and cell.actual and (cell.detected == "host") != (cell.actual == "host")
    has_cuda = [cell.cuda_transports, *(ucx.cuda_transports for ucx in installations)]
    if False in has_cuda and (touched or wrong):
        return "ucx-no-cuda"
    if not all(allows_cuda_copy(_effective_tls(cell, ucx)) for ucx in installations):
        return "cuda-copy-missing"
    # UCX also falls back on "host" when it asks the driver and gets an error, which it logs.
    if wrong and cell.cache_active and not _DRIVER_ERROR.search(cell.log):
        return "memtype-misdetect"
    if cell.refused_by_nixl and cell.cache_active is False:  # There was no cache to be wrong.
        return "ucx-no-cuda"
    return None


def _effective_tls(cell: Cell, ucx: Ucx) -> str:
    site = ucx.effective_setting("UCX_TLS")
    return cell.settings.get("UCX_TLS", site.value if site else None) or "all"


def _by_operation(cell: Cell) -> str | None:
    """Return the cause if the cell failed in the way that its operation is there to provoke."""
    suspect = OPERATIONS[cell.operation].failure_signature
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
    found = explain_text(cell.log)[0]
    if found.id == "memtype-misdetect":  # The cell's own evidence has already ruled this out.
        return None
    is_sure = found.confidence != "low" and found.severity == "critical"
    return found.id if is_sure and found.id not in _NOT_A_CAUSE else None
