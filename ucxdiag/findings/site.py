"""Findings of a run that are about the site: its settings and its hosts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.culprits import unsafe_hosts
from ucxdiag.findings.hosts import difference_findings, partly_tested
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.text import collapse


@dataclass
class Circumstances:
    """The dictionaries are by host name."""

    #: Findings about the site's settings.
    configuration: list[Finding] = field(default_factory=list)
    lost: dict[str, str] = field(default_factory=dict)
    #: Why a host could run no cell.
    unfit: dict[str, str] = field(default_factory=dict)
    #: The variables of rank 0 that a host had to be given.
    adopted: dict[str, list[str]] = field(default_factory=dict)
    #: Why the run ended early, as a sentence.
    ending: str | None = None
    sweep: bool = False


def absence_findings(report: Report, circumstances: Circumstances) -> Iterator[Finding]:
    if circumstances.lost:
        hosts = collapse(circumstances.lost)
        summary = f"Lost during the run: {hosts}. Unfinished cells there have no verdict."
        yield finding("host-lost", summary=summary, evidence=hosts_by_reason(circumstances.lost))
    untested = [host.name for host in report.host_results if host.state == "untested"]
    if untested and len(untested) < len(report.host_results):
        yield finding(
            "not-tested",
            severity="critical" if circumstances.unfit else "warning",
            summary=f"No GPU transfer could be tested on {collapse(untested)}.",
            evidence=hosts_by_reason(circumstances.unfit),
        )


def hosts_by_reason(reasons: dict[str, str]) -> list[str]:
    hosts: dict[str, list[str]] = defaultdict(list)
    for host, reason in reasons.items():
        hosts[reason].append(host)
    return [f"{collapse(names)}: {reason}" for reason, names in hosts.items()][:10]


def site_findings(report: Report, circumstances: Circumstances) -> Iterator[Finding]:
    for found in circumstances.configuration:
        # Only a cell can show that something is critical.
        yield replace(found, severity="warning") if found.severity == "critical" else found
    for one in report.workarounds:
        if one.standing == "harmful":
            source = "the environment" if one.source == "environment" else one.source
            yield finding(
                "harmful-setting",
                summary=f"{one.name}={one.value} is harmful. {one.reason}",
                evidence=[f"set in {source}"],
            )
    if circumstances.adopted:
        names = sorted({name for some in circumstances.adopted.values() for name in some})
        evidence = f"{collapse(circumstances.adopted)} did not get {', '.join(names)}"
        yield finding("settings-not-forwarded", evidence=[evidence])
    yield from difference_findings(report.stack.hosts, unsafe_hosts(report))
    if gaps := partly_tested(report.pairs):
        summary = f"Cells that ran elsewhere could not run on {collapse(gaps)}."
        yield finding("not-tested", summary=summary, evidence=hosts_by_reason(gaps))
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
