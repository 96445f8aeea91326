"""Findings about MPI as srun starts it. srun is blamed only for what works under mpiexec."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.failures import list_evidence, name_programs
from ucxdiag.findings.severity import rate_failures
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report, SrunStart
from ucxdiag.text import shorten


def find_srun_faults(report: Report) -> Iterator[Finding]:
    """Yield a finding for each fault under srun, from the first pair of ranks that shows it."""
    default_path = report.site_mpi.cells if report.site_mpi else []
    under_mpiexec = {
        cell.id: cell for cell in [*report.cells, *default_path] if cell.transport == "mpi"
    }
    if not any(cell.site and cell.tested for cell in under_mpiexec.values()):
        return
    starts_by_pair: dict[str, list[SrunStart]] = {}
    for start in report.srun:
        starts_by_pair.setdefault(start.where, []).append(start)
    distinct: dict[tuple[str, str], Finding] = {}
    for starts in starts_by_pair.values():
        for found in (
            *_check_start_up(starts),
            *_check_transfers(starts[-1], under_mpiexec, report),
        ):
            distinct.setdefault((found.id, found.severity), found)
    yield from distinct.values()


def _check_start_up(starts: list[SrunStart]) -> Iterator[Finding]:
    """Yield a finding if MPI did not start. `starts` are one pair's tries, a plug-in each."""
    first, last = starts[0], starts[-1]
    if first.starts or (last.starts and not first.own):
        return
    evidence = [
        f"--mpi={start.plugin}: {_describe_error(start.cells[0])}"
        for start in starts
        if not start.starts
    ]
    if first.own and first.starts is False:
        use_other_plugin = f"Start jobs with `srun --mpi={last.plugin}`, under which it does."
        yield finding(
            "srun-start-failed",
            summary=f"MPI does not start under `srun --mpi={first.plugin}`{first.where}, though it "
            "does under mpiexec.",
            evidence=evidence,
            next_step=use_other_plugin if last.starts else None,
        )
    elif any(start.starts is False for start in starts) and not first.own:
        summary = f"MPI starts{first.where} under mpiexec, but under no plug-in of srun's."
        yield finding("srun-start-failed", severity="warning", summary=summary, evidence=evidence)
    else:
        yield finding(
            "not-tested",
            summary=f"Start-up by `srun --mpi={first.plugin}` could not be tested{first.where}.",
            evidence=evidence,
            next_step="Let the job start further steps beside this one, or run a real MPI program.",
            layer="",
        )


def _describe_error(cell: Cell) -> str:
    error_line = next((line for line in cell.log.splitlines() if "error" in line.lower()), "")
    return shorten(" ".join(f"{cell.reason}. {error_line}".split()), 300)


def _check_transfers(
    start: SrunStart, under_mpiexec: dict[str, Cell], report: Report
) -> Iterator[Finding]:
    def fails_only_under_srun(cell: Cell) -> bool:
        same_cell = under_mpiexec.get(cell.id)
        if cell.site:
            return not (same_cell and same_cell.failed)
        if same_cell is None or same_cell.verdict != "pass":
            return False
        return cell.path in (None, same_cell.path)

    if not start.starts:
        return
    failing = [
        cell
        for cell in start.cells
        if cell.failed
        and not report.plan.find_known_failure_reason(cell)
        and fails_only_under_srun(cell)
    ]
    cells = [cell for cell in failing if cell.site] or failing
    if cells:
        how = "" if cells[0].site else " with the fix"
        yield finding(
            "srun-differs",
            severity=rate_failures(cells) if cells[0].site else "warning",
            summary=f"Started by `srun --mpi={start.plugin}`{start.where}{how}, MPI breaks "
            f"{name_programs(cells, cells)}. Under mpiexec that was not seen.",
            evidence=list_evidence(cells[0]),
        )
