"""What befell a run itself, and the findings about hosts that gave no answer."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.hostlist import collapse
from ucxdiag.model.report import Report


@dataclass
class Circumstances:
    """The dictionaries are by host name."""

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
