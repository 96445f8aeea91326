"""`ucxdiag doctor`: a host judged from its inventory alone."""

from collections.abc import Iterable

from ucxdiag.doctor.checks import CHECKS
from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.hosts import differences
from ucxdiag.model.finding import WORST_FIRST, Finding, most_severe_first, status_of
from ucxdiag.model.report import Checkup
from ucxdiag.model.stack import Host, Inventory
from ucxdiag.text import first_sentence, some


def check_host(inventory: Inventory) -> list[Finding]:
    return [found for check in CHECKS for found in check(inventory)]


def checkup_of(host: Host, findings: list[Finding]) -> Checkup:
    findings = most_severe_first(findings)
    status = status_of(findings)
    gaps = [one for one in findings if one.id == "stack-incomplete" and one.severity != "info"]
    # Without a GPU, not even a real fault says anything about this host's GPU transfers.
    if gaps and not (status == "critical" and host.cuda.gpus):
        status, findings = "unknown", [*gaps, *(one for one in findings if one not in gaps)]
    summary = "no fault in the installation or the settings"
    if status != "ok":
        summary = first_sentence(findings[0].summary)
    elif any(found.id == "version-risky" for found in findings):
        summary += f", but UCX {host.ucx.version} may miss some GPU allocations"
    return Checkup(status=status, summary=summary, findings=findings, host=host)


def compare_hosts(results: list[tuple[Host, list[Finding]]]) -> list[Checkup]:
    """Hosts with other versions of UCX or MPI may not work together, however sound each is."""
    hosts = [host for host, _ in results]
    odd, mixed = differences(hosts), differences(hosts, ("UCX", "MPI"))
    checkups = []
    for host, findings in results:
        if host.name in odd:
            phrases = mixed.get(host.name) or odd[host.name]
            differs = finding(
                "host-differs",
                severity="warning" if host.name in mixed else "info",
                summary=f"The stack differs from other hosts': {some(phrases, 3)}.",
                evidence=odd[host.name][:10],
            )
            findings = [*findings, differs]
        checkups.append(checkup_of(host, findings))
    return checkups


def worst_first(checkups: Iterable[Checkup], unheard: int = 0) -> list[Checkup]:
    """One for each host: that of its worst rank. Ranks that never reported count as a host."""
    ordered = list(checkups)
    if unheard:
        summary = f"{unheard} of the job's ranks did not report in time."
        step = "Run `ucxdiag doctor` on each missing host alone, or raise --timeout."
        lost = finding("stack-incomplete", summary=summary, next_step=step, layer="")
        ordered.append(checkup_of(Host(name=""), [lost]))
    ordered.sort(key=lambda one: (WORST_FIRST.index(one.status), one.host.name))
    by_host: dict[str, Checkup] = {}
    for checkup in ordered:
        first = by_host.setdefault(checkup.host.name, checkup)
        first.host.ranks = sorted({*first.host.ranks, *checkup.host.ranks})
    return list(by_host.values())
