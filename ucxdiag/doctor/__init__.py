"""`ucxdiag doctor`: judging each host from its inventory, and by whether UCX and MPI start."""

from collections.abc import Iterable

from ucxdiag.doctor.checks import CHECKS
from ucxdiag.findings.advice import tailor_findings
from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.hosts import describe_differences
from ucxdiag.model.finding import WORST_FIRST, Finding, derive_status, sort_by_severity
from ucxdiag.model.report import Checkup
from ucxdiag.model.stack import Host, Inventory
from ucxdiag.text import first_sentence, join_names


def check_host(inventory: Inventory) -> list[Finding]:
    """Run every check on one host's inventory."""
    host = inventory.host
    findings = (found for check in CHECKS for found in check(inventory))
    values = {setting.name: setting.value for setting in host.ucx.settings if setting.has_effect}
    return tailor_findings(findings, host.mpi.names, values | host.mpi.settings)


def make_checkup(host: Host, findings: list[Finding]) -> Checkup:
    """Return a host's status, summary and next step, with the finding that decides them first."""
    findings = sort_by_severity(findings)
    status = derive_status(findings)
    gaps = [
        found for found in findings if found.id == "stack-incomplete" and found.severity != "info"
    ]
    # Without a GPU, not even a real fault says anything about this host's GPU transfers.
    if gaps and not (status == "critical" and host.cuda.gpus):
        status = "unknown"
        findings = gaps + [found for found in findings if found not in gaps]
    summary = "no fault in the installation or the settings"
    launcher = "mpiexec -n 2 " if host.mpi.vendor else ""
    step = f"To test transfers, run `{launcher}ucxdiag matrix`."
    if status != "ok":
        summary, step = first_sentence(findings[0].summary), findings[0].next_step
    elif any(found.id == "version-risky" for found in findings):
        summary += f", but UCX {host.ucx.version} may miss some GPU allocations"
    return Checkup(status=status, summary=summary, next_step=step, findings=findings, host=host)


def compare_hosts(results: list[tuple[Host, list[Finding]]]) -> list[Checkup]:
    """Return a checkup for each host, with a finding added where it differs from the others.

    Hosts with different versions of UCX or MPI may not work together, however sound each is.
    """
    hosts = [host for host, _ in results]
    any_differences = describe_differences(hosts)
    version_differences = describe_differences(hosts, ("UCX", "MPI"))
    checkups = []
    for host, findings in results:
        if host.name in any_differences:
            phrases = version_differences.get(host.name) or any_differences[host.name]
            differs = finding(
                "host-differs",
                severity="warning" if host.name in version_differences else "info",
                summary=f"The stack differs from other hosts': {join_names(phrases, 3)}.",
                evidence=any_differences[host.name][:10],
            )
            findings = [*findings, differs]
        checkups.append(make_checkup(host, findings))
    return checkups


def merge_ranks(checkups: Iterable[Checkup], missing_ranks: int = 0) -> list[Checkup]:
    """Return the checkup of each host's worst rank, with the worst host first.

    The ranks that never reported count as one more host, which has no name.
    """
    ordered = list(checkups)
    if missing_ranks:
        summary = f"{missing_ranks} of the job's ranks did not report in time."
        step = "Run `ucxdiag doctor` on each missing host alone, or raise --timeout."
        timed_out = finding("stack-incomplete", summary=summary, next_step=step, layer="")
        ordered.append(make_checkup(Host(name=""), [timed_out]))
    ordered.sort(key=lambda checkup: (WORST_FIRST.index(checkup.status), checkup.host.name))
    by_host: dict[str, Checkup] = {}
    for checkup in ordered:
        worst = by_host.setdefault(checkup.host.name, checkup)
        worst.host.ranks = sorted({*worst.host.ranks, *checkup.host.ranks})
    return list(by_host.values())
