"""From all that a run observed to its findings, its status and its answer.

This is the only place where a run comes to be called a go: it finished, tested GPU transfers as
the site is set, and has no finding worse than a note, be it a failure or a gap in what it tested.
"""

from collections.abc import Collection, Iterator

from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.findings.coverage import deciding_cells, gap_findings, gives_answer, not_covered
from ucxdiag.findings.failures import failure_findings, programs_of, speed_findings
from ucxdiag.findings.hosts import host_results
from ucxdiag.findings.site import (
    Circumstances,
    absence_findings,
    site_findings,
    users_path_findings,
)
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import most_severe_first, status_of
from ucxdiag.model.report import Report
from ucxdiag.model.stack import Cuda, Host, Mpi, Ucx, problem_of
from ucxdiag.text import collapse, first_sentence

_MOST_CAUSES = 3
_WITHOUT_MPI = "To test without MPI, use --transport ucxx."


def conclude(report: Report, circumstances: Circumstances) -> None:
    """Fill in the findings, the hosts' results, the status and the summary."""
    report.known_failures = _known_failures(report)
    if circumstances.sweep:
        report.host_results = host_results(report, circumstances.lost, circumstances.unfit)
    observed = most_severe_first(
        [*failure_findings(report), *users_path_findings(report), *speed_findings(report.cells)]
    )
    findings = [*observed, *site_findings(report, circumstances)]
    absences = list(absence_findings(report, circumstances))
    if not gives_answer(report.cells):
        report.status, report.summary = "unknown", _why_untested(report, circumstances)
        reason = finding("not-tested", summary=report.summary)
        report.findings = [*most_severe_first(findings), *absences, reason]
        return
    findings += gap_findings(report)
    # Where the whole run was cut short, the hosts that went first are not to blame.
    report.findings = most_severe_first(findings if circumstances.ending else findings + absences)
    report.status = status_of(report.findings)
    report.summary = _summary(report)
    if not report.complete and report.status != "critical":
        report.status = "unknown"
        report.summary = circumstances.ending or "The run has not finished."


def _known_failures(report: Report) -> dict[str, str]:
    """An id is excused only if its failure is excused on every pair."""
    cells = [*report.cells, *(cell for pair in report.pairs for cell in pair.cells)]
    excuses = [(cell.id, report.plan.excuse_for(cell)) for cell in cells if cell.failures]
    unexcused = {key for key, excuse in excuses if excuse is None}
    return {key: excuse for key, excuse in excuses if excuse is not None and key not in unexcused}


def _why_untested(report: Report, circumstances: Circumstances) -> str:
    if circumstances.unfit:
        host, reason = next(iter(circumstances.unfit.items()))
        return reason if len({one.name for one in report.stack.hosts}) == 1 else f"{host}: {reason}"
    if circumstances.ending:
        return circumstances.ending
    own = deciding_cells(report.cells)
    if failed := next((cell for cell in own if cell.failed), None):
        cause = CATALOGUE[failed.finding or "cell-failed"]
        return f"{cause.title}. Before any transfer over {failed.transport}, {failed.reason}."
    if skipped := next((cell for cell in own if cell.on_gpu), None):
        return f"No GPU cell ran over {skipped.transport}: {skipped.reason.rstrip('.')}."
    return "The plan has no cell with a GPU buffer; add an allocator such as driver."


def _summary(report: Report) -> str:
    own = [cell for cell in report.cells if cell.site and cell.verdict != "skipped"]
    failing = [cell for cell in own if cell.failed and cell.id not in report.known_failures]
    passing = sum(cell.verdict == "pass" for cell in own)
    count = f"{passing} of {len(own)} cells pass with the site's settings"
    if report.status == "ok" and passing < len(own):
        count += "; the rest are known failures"
    if skipped := sum(cell.site and cell.verdict == "skipped" for cell in report.cells):
        count += f" ({skipped} more could not run)"
    return " ".join(
        filter(None, [*_what_breaks(report, failing), f"{count}.", not_covered(report)])
    )


def _what_breaks(report: Report, failing: list[Cell]) -> Iterator[str]:
    """The gravest finding, and then whose programs each cause breaks."""
    if report.status == "ok":
        return
    faulty = [host.name for host in report.host_results if host.status == report.status]
    where = f" on {collapse(faulty)}" if 0 < len(faulty) < len(report.host_results) else ""
    for found in report.findings[:_MOST_CAUSES]:
        victims = [cell for cell in failing if cell.id in found.cells and cell.finding == found.id]
        if victims:
            title, programs = CATALOGUE[found.id].title, programs_of(victims, failing)
            yield f"{title}{where}. This breaks {programs}."
        elif found is report.findings[0] or found.severity == "critical":
            yield f"{first_sentence(found.summary)}."
        where = ""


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
