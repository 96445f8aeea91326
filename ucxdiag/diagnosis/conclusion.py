"""From all that a run observed to its findings, its status and its one-line answer."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from ucxdiag.diagnosis.catalogue import CATALOGUE, finding
from ucxdiag.diagnosis.effects import allocators_of
from ucxdiag.diagnosis.failures import evidence_of, failure_findings
from ucxdiag.diagnosis.hosts import difference_findings, host_results, partly_tested
from ucxdiag.diagnosis.readiness import deciding_cells, gives_answer
from ucxdiag.diagnosis.speed import speed_findings
from ucxdiag.model.finding import Finding, most_severe_first, status_of
from ucxdiag.model.hostlist import collapse
from ucxdiag.model.report import Report


@dataclass
class Circumstances:
    """What befell the run itself. The dictionaries are by host name."""

    #: Findings about the site's settings, from each host.
    configuration: list[Finding] = field(default_factory=list)
    lost: dict[str, str] = field(default_factory=dict)
    #: Why a host could run no cell.
    unfit: dict[str, str] = field(default_factory=dict)
    #: The variables of rank 0 that a host had to be given.
    adopted: dict[str, list[str]] = field(default_factory=dict)
    #: Why the run ended early, as a sentence.
    ending: str | None = None
    sweep: bool = False


def conclude(report: Report, circumstances: Circumstances) -> None:
    """Fill in the findings, the hosts' results, the status and the summary."""
    report.known_failures = _known_failures(report)
    if circumstances.sweep:
        report.host_results = host_results(report, circumstances.lost, circumstances.unfit)
    observed = most_severe_first(
        [*failure_findings(report), *_users_path(report), *speed_findings(report.cells)]
    )
    findings = [*observed, *_about_the_site(report, circumstances)]
    absences = list(_absences(report, circumstances))
    if not gives_answer(report.cells):
        report.status, report.summary = "unknown", _why_untested(report, circumstances)
        reason = finding("not-tested", summary=report.summary)
        report.findings = [*most_severe_first(findings), *absences, reason]
        return
    # Where the whole run was cut short, the hosts that went first are not to blame.
    report.findings = most_severe_first([*findings, *(() if circumstances.ending else absences)])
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


def _users_path(report: Report) -> Iterator[Finding]:
    mpi = report.site_mpi
    if mpi is None or mpi.uses_ucx or not mpi.cells:
        return
    failing = [cell for cell in mpi.cells if cell.failed and not report.plan.excuse_for(cell)]
    if failing:
        cause = failing[0].finding or "cell-failed"
        reasons = report.recommendation.reasons.values() if report.recommendation else ()
        forced = any(mpi.path in reason for reason in reasons)
        yield finding(
            cause,
            severity="critical" if any(cell.core for cell in failing) else "warning",
            summary=f"MPI as users get it{mpi.where} fails with {allocators_of(failing)}. "
            f"Its path is {mpi.path}. {CATALOGUE[cause].summary}",
            evidence=evidence_of(failing[0]),
            next_step="Apply the fix, which sends MPI through UCX." if forced else None,
        )
    elif mpi.uses_ucx is False:
        yield finding(
            "pml-ucx-not-selected",
            severity="info",
            summary=f"Left to itself, MPI{mpi.where} uses {mpi.path} and not UCX, so "
            "UCX's settings have no effect on such jobs.",
            next_step="Nothing, if that is intended.",
        )


def _about_the_site(report: Report, circumstances: Circumstances) -> Iterator[Finding]:
    for found in {found.summary: found for found in circumstances.configuration}.values():
        # Only a cell can show that something is critical.
        yield replace(found, severity="warning") if found.severity == "critical" else found
    for one in report.workarounds:
        if one.standing == "harmful":
            yield finding(
                "harmful-setting",
                summary=f"{one.name}={one.value} is harmful. {one.reason}",
                evidence=[
                    f"set in {'the environment' if one.source == 'environment' else one.source}"
                ],
                next_step=None if report.recommendation else "Remove it.",
            )
    if circumstances.adopted:
        names = sorted({name for some in circumstances.adopted.values() for name in some})
        evidence = f"{collapse(circumstances.adopted)} did not get {', '.join(names)}"
        yield finding("settings-not-forwarded", evidence=[evidence])
    yield from difference_findings(report.stack.hosts)
    if gaps := partly_tested(report.pairs):
        summary = f"Cells that ran elsewhere could not run on {collapse(gaps)}."
        yield finding("not-tested", summary=summary, evidence=_by_reason(gaps))
    yield from _missing_hooks(report)


def _missing_hooks(report: Report) -> Iterator[Finding]:
    switches = ("UCX_MEMTYPE_CACHE", "UCX_MEM_EVENTS", "UCX_MEM_CUDA_HOOK_MODE")
    ucx = report.stack.ucx
    cells = [cell for cell in report.cells if cell.site and cell.transport == "mpi"]
    cacheless = any(cell.cache_active is False for cell in cells)
    if cacheless and ucx.cuda_hooks_install is False and not any(map(ucx.in_force, switches)):
        yield finding(
            "mem-hooks-unavailable",
            evidence=["UCX ran without its memory type cache, though nothing turns it off"],
        )


def _absences(report: Report, circumstances: Circumstances) -> Iterator[Finding]:
    if circumstances.lost:
        hosts = collapse(circumstances.lost)
        summary = f"Lost during the run: {hosts}. Its unfinished cells have no verdict."
        yield finding("host-lost", summary=summary, evidence=_by_reason(circumstances.lost))
    untested = [host.name for host in report.host_results if host.state == "untested"]
    if untested and len(untested) < len(report.host_results):
        yield finding(
            "not-tested",
            severity="critical" if circumstances.unfit else "warning",
            summary=f"No GPU transfer could be tested on {collapse(untested)}.",
            evidence=_by_reason(circumstances.unfit),
        )


def _by_reason(reasons: dict[str, str]) -> list[str]:
    hosts: dict[str, list[str]] = defaultdict(list)
    for host, reason in reasons.items():
        hosts[reason].append(host)
    return [f"{collapse(names)}: {reason}" for reason, names in hosts.items()][:10]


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
    if report.status == "ok":
        return f"{count}."
    first = report.findings[0]
    faulty = [host.name for host in report.host_results if host.status == report.status]
    where = f" on {collapse(faulty)}" if 0 < len(faulty) < len(report.host_results) else ""
    victims = [cell for cell in failing if cell.id in first.cells]
    if not victims:
        return f"{first.summary.partition('. ')[0].rstrip('.')}. {count}."
    return f"{CATALOGUE[first.id].title}{where}: {allocators_of(victims)}. {count}."
