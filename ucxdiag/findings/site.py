"""Findings about the site on which a run took place: its settings and its hosts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.culprits import list_unsafe_hosts
from ucxdiag.findings.hosts import find_differing_hosts, find_partly_tested_hosts
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.model.stack import describe_source
from ucxdiag.text import format_hostlist


@dataclass
class Circumstances:
    """What is known about a run besides its report. The dictionaries are keyed by host name."""

    #: Findings about the site's settings.
    configuration: list[Finding] = field(default_factory=list)
    #: Why a host was lost during the run.
    lost: dict[str, str] = field(default_factory=dict)
    #: Why a host could run no cell.
    unusable: dict[str, str] = field(default_factory=dict)
    #: The variables of rank 0 that the launcher did not pass on to a host, so that ucxdiag had to.
    variables_from_rank_0: dict[str, list[str]] = field(default_factory=dict)
    #: Why the run ended early, as a sentence.
    ending: str | None = None
    #: Whether the run had more than two ranks.
    sweep: bool = False


def find_missing_hosts(report: Report, circumstances: Circumstances) -> Iterator[Finding]:
    """Yield findings about the hosts that were lost, and those that could test nothing."""
    if circumstances.lost:
        hosts = format_hostlist(circumstances.lost)
        summary = f"Lost during the run: {hosts}. Unfinished tests there have no verdict."
        yield finding("host-lost", summary=summary, evidence=_list_reasons(circumstances.lost))
    untested = [host.name for host in report.host_results if host.state == "untested"]
    if untested and len(untested) < len(report.host_results):
        yield finding(
            "not-tested",
            severity="critical" if circumstances.unusable else "warning",
            summary=f"No GPU transfer could be tested on {format_hostlist(untested)}.",
            evidence=_list_reasons(circumstances.unusable),
        )


def _list_reasons(reason_by_host: dict[str, str]) -> list[str]:
    """Return a line for each distinct reason, with the hosts that have it."""
    hosts: dict[str, list[str]] = defaultdict(list)
    for host, reason in reason_by_host.items():
        hosts[reason].append(host)
    return [f"{format_hostlist(names)}: {reason}" for reason, names in hosts.items()][:10]


def find_site_faults(report: Report, circumstances: Circumstances) -> Iterator[Finding]:
    """Yield findings about the site's settings, and about hosts that are unlike the others."""
    for found in circumstances.configuration:
        # Only a cell can show that something is critical.
        yield replace(found, severity="warning") if found.severity == "critical" else found
    for setting in report.workarounds:
        if setting.standing == "harmful":
            yield finding(
                "harmful-setting",
                summary=f"{setting.name}={setting.value} is harmful. {setting.reason}",
                evidence=[f"set in {describe_source(setting.source)}"],
            )
    if circumstances.variables_from_rank_0:
        variables = sorted(
            {name for names in circumstances.variables_from_rank_0.values() for name in names}
        )
        hosts = format_hostlist(circumstances.variables_from_rank_0)
        evidence = f"{hosts} did not get {', '.join(variables)}"
        yield finding("settings-not-forwarded", evidence=[evidence])
    yield from find_differing_hosts(report.stack.hosts, list_unsafe_hosts(report))
    if partly_tested := find_partly_tested_hosts(report.pairs):
        summary = f"Tests that ran elsewhere could not run on {format_hostlist(partly_tested)}."
        yield finding("not-tested", summary=summary, evidence=_list_reasons(partly_tested))
    yield from _find_missing_hooks(report)
    if crashed := [cell for cell in report.cells if cell.site and cell.crashed_in_libnl]:
        evidence = f"{crashed[0].id}: a worker died of SIGSEGV in libnl, after its teardown"
        yield finding("libnl-exit-crash", evidence=[evidence])


def _find_missing_hooks(report: Report) -> Iterator[Finding]:
    switches = ("UCX_MEMTYPE_CACHE", "UCX_MEM_EVENTS", "UCX_MEM_CUDA_HOOK_MODE")
    ucx = report.stack.ucx
    cells = [cell for cell in report.cells if cell.site and cell.transport == "mpi"]
    had_no_cache = any(cell.cache_active is False for cell in cells)
    if (
        had_no_cache
        and ucx.cuda_hooks_install is False
        and not any(map(ucx.effective_setting, switches))
    ):
        yield finding(
            "mem-hooks-unavailable",
            evidence=["UCX ran without its memory type cache, though nothing turns it off"],
        )
