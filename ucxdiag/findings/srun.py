"""Findings about MPI as srun starts it. Only what works under mpiexec is laid at srun's door."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.failures import evidence_of, programs_of
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report, SrunStart
from ucxdiag.text import shortened


def srun_findings(report: Report) -> Iterator[Finding]:
    """One for each cause, from the first place where it shows."""
    own_path = report.site_mpi.cells if report.site_mpi else []
    by_mpiexec = {cell.id: cell for cell in [*report.cells, *own_path] if cell.transport == "mpi"}
    if not any(cell.site and cell.tested for cell in by_mpiexec.values()):
        return
    places: dict[str, list[SrunStart]] = {}
    for start in report.srun:
        places.setdefault(start.where, []).append(start)
    found: dict[tuple[str, str], Finding] = {}
    for tries in places.values():
        for one in (*_start_up(tries), *_transfers(tries[-1], by_mpiexec, report)):
            found.setdefault((one.id, one.severity), one)
    yield from found.values()


def _start_up(tries: list[SrunStart]) -> Iterator[Finding]:
    first, last = tries[0], tries[-1]
    if first.starts or (last.starts and not first.own):
        return
    evidence = [f"--mpi={one.plugin}: {_why(one.cells[0])}" for one in tries if not one.starts]
    if first.own and first.starts is False:
        yield finding(
            "srun-start-failed",
            summary=f"MPI does not start under `srun --mpi={first.plugin}`{first.where}, though it "
            "does under mpiexec.",
            evidence=evidence,
            next_step=f"Start jobs with `srun --mpi={last.plugin}`, under which it does."
            if last.starts
            else None,
        )
    elif any(one.starts is False for one in tries) and not first.own:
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


def _why(cell: Cell) -> str:
    said = next((line for line in cell.log.splitlines() if "error" in line.lower()), "")
    return shortened(" ".join(f"{cell.reason}. {said}".split()), 300)


def _transfers(start: SrunStart, by_mpiexec: dict[str, Cell], report: Report) -> Iterator[Finding]:
    def is_new(cell: Cell) -> bool:
        twin = by_mpiexec.get(cell.id)
        if cell.site:
            return not (twin and twin.failed)
        return bool(twin and twin.verdict == "pass" and cell.path in (None, twin.path))

    counting = (cell for cell in start.cells if start.starts and not report.plan.excuse_for(cell))
    failing = [cell for cell in counting if cell.failed and is_new(cell)]
    cells = [cell for cell in failing if cell.site] or failing
    if cells:
        how = "" if cells[0].site else " with the fix"
        yield finding(
            "srun-differs",
            severity="critical" if any(cell.site and cell.core for cell in cells) else "warning",
            summary=f"Started by `srun --mpi={start.plugin}`{start.where}{how}, MPI breaks "
            f"{programs_of(cells, cells)}. Under mpiexec that was not seen.",
            evidence=evidence_of(cells[0]),
        )
