"""Which failures make a run critical. Every other failure is a warning."""

from collections.abc import Iterable

from ucxdiag.axes import OPERATIONS
from ucxdiag.model.cell import RELEASE_LIMITS, THREAD_LEVEL, Cell
from ucxdiag.model.finding import Severity
from ucxdiag.model.releases import FindsCudaContext, NeedsPrimaryContext, parse_release
from ucxdiag.model.report import Pair, Report, SiteMpi, SrunStart


def judge_failures(report: Report) -> None:
    """Record in each cell that fails with the site's settings whether that is critical."""
    groups: list[Report | Pair | SrunStart | SiteMpi] = [
        report,
        *report.pairs,
        *report.gpu_pairs,
        *report.srun,
        *filter(None, [report.site_mpi]),
    ]
    site_cells = [cell for group in groups for cell in group.cells if cell.site]
    nothing_works = not any(cell.on_gpu and cell.verdict == "pass" for cell in site_cells)
    for cell in site_cells:
        cell.critical = (
            _is_critical(cell, report, nothing_works=nothing_works) if cell.failed else None
        )


def rate_failures(cells: Iterable[Cell]) -> Severity:
    """Return the severity of a finding about these failures with the site's settings."""
    return "critical" if any(cell.is_critical for cell in cells) else "warning"


def _is_critical(cell: Cell, report: Report, *, nothing_works: bool) -> bool:
    """Whether a cell's failure with the site's settings means that the stack must not be used.

    It does if ordinary programs would fail like that, if the user named the allocator or the
    operation, or if no GPU transfer works at all.
    """
    if cell.found_gpu_full:
        return False  # A GPU that other jobs had filled says nothing about the stack.
    if cell.held_memory:  # Every transfer worked, and goes on working until memory runs out.
        return cell.operation in report.plan.operations
    if cell.ended_at_start_up or nothing_works:
        return True
    if cell.stage == THREAD_LEVEL or is_incurable(cell, report):
        return False
    if cell.id in report.known_failures:
        return cell.core
    memory_counts = not cell.edge or cell.allocator in report.plan.allocators
    call_counts = not cell.unsupported or cell.operation in report.plan.operations
    return memory_counts and call_counts


def is_incurable(cell: Cell, report: Report) -> bool:
    """Whether a cell failed through a known limit of the libraries, which no setting got round."""
    operation = OPERATIONS.get(cell.operation)
    signature = operation and operation.failure_signature
    if not (signature and signature.finding == cell.finding and cell.finding in RELEASE_LIMITS):
        return False
    if report.site_mpi and cell in report.site_mpi.cells:
        return not report.site_mpi.cured_by_fix
    return has_known_limit(cell) and not any(
        other.case == cell.case and other.verdict == "pass" for other in report.cells
    )


def has_known_limit(cell: Cell) -> bool:
    """Whether the UCX release on which a cell failed is known to fail in that way."""
    release = parse_release(cell.ucx_version)
    if cell.finding == "primary-context-needed":
        return NeedsPrimaryContext.holds_for(release)
    return (
        cell.finding == "no-cuda-context"
        and bool(release)
        and not FindsCudaContext.holds_for(release)
    )
