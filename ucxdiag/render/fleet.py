"""Several reports as one table of stacks, and the hosts to drain."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

from ucxdiag.findings.culprits import is_cured_by_draining, list_hosts_to_drain
from ucxdiag.findings.failures import list_site_failures
from ucxdiag.findings.fixes import get_settings_fix
from ucxdiag.findings.hosts import find_usual_stack
from ucxdiag.model.finding import WORST_FIRST, Status
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Recommendation, describe_variables
from ucxdiag.model.stack import Stack
from ucxdiag.render.cells import name_row
from ucxdiag.render.document import Items, Page, Table, make_rows
from ucxdiag.render.next_step import Commands, list_draining_limits
from ucxdiag.render.verdict import format_caveats, format_headline, list_caveats
from ucxdiag.text import format_count, format_hostlist, join_names

#: Several reports, each under a name of its own.
Fleet: TypeAlias = Mapping[str, Report]
_HEADS = ("report", "verdict", "UCX", "MPI", "hosts", "failing", "fix")
#: Matches an IPv4 address, or a host's name without its domain.
_HOST_NAME = re.compile(r"(?:[\d.]+$|\w[\w-]*(?=\.|$))", re.ASCII)


class Row(Struct, kw_only=True):
    """One report in the JSON of several."""

    name: str
    status: Status
    complete: bool
    emulated: bool
    started: str
    summary: str
    stack: Stack
    failing: list[str]
    hosts_at_fault: list[str]
    recommendation: Recommendation | None


class Overview(Struct):
    """The JSON of several reports: the worst status, and a row for each report."""

    status: Status
    reports: list[Row]


def build_overview(fleet: Fleet) -> Overview:
    """Return several reports in the form in which `report --format json` prints them."""
    rows = [
        Row(
            name=name,
            status=report.effective_status,
            complete=report.complete,
            emulated=report.emulated,
            started=report.started,
            summary=report.summary,
            stack=find_usual_stack(report.stack),
            failing=[cell.id for cell in list_site_failures(report)],
            hosts_at_fault=list_hosts_to_drain(report),
            recommendation=report.recommendation if report.verified_variables else None,
        )
        for name, report in fleet.items()
    ]
    return Overview(min((row.status for row in rows), key=WORST_FIRST.index), rows)


def build_fleet_page(fleet: Fleet, paths: Mapping[str, Path | None]) -> Page:
    """Return a page with a table of the reports, worst first, and the worst one's next step."""
    ranked = {
        name: fleet[name]
        for name in sorted(fleet, key=lambda name: WORST_FIRST.index(fleet[name].effective_status))
    }
    worst_name, worst = next(iter(ranked.items()))
    status = worst.effective_status
    counts = Counter(report.effective_status for report in ranked.values())
    head = f"{status.upper()}: {', '.join(f'{count} {word}' for word, count in counts.items())}"
    head += f" of {format_count(len(fleet), 'stack')}{format_caveats(*fleet.values())}"
    rows = [_build_table_row(name, report) for name, report in ranked.items()]
    notes = [f"{name}: {_write_note(report)}" for name, report in ranked.items()]
    step = Commands(worst, paths[worst_name]).describe_next_step()
    if status == "ok":
        step = ["Nothing needs to change."]
    elif step:
        step.insert(0, f"Start with {worst_name}.")
    subject = f"ucxdiag read {format_count(len(fleet), 'report')}"
    return Page(
        subject, [Table(_HEADS, rows), Items(notes)], [], status, head, make_rows("Next", step)
    )


def _build_table_row(name: str, report: Report) -> list[str]:
    stack, failures = find_usual_stack(report.stack), len(list_site_failures(report))
    tested = sum(cell.site and cell.verdict != "skipped" for cell in report.cells)
    if (fix := get_settings_fix(report)) is None:
        remedy = "none" if report.status == "critical" or failures else "-"
    elif is_cured_by_draining(report):
        remedy = "drain"
    else:
        remedy = "site" if fix.recommendation.scope == "site" else "opt-in"
    return [
        name,
        report.effective_status.upper(),
        stack.ucx.version or "-",
        " ".join(filter(None, [stack.mpi.vendor, stack.mpi.version])) or "-",
        str(len({host.name for host in report.stack.hosts})),
        f"{failures}/{tested}",
        remedy,
    ]


def _write_note(report: Report) -> str:
    parts = [f"{format_headline(report)}, {report.started[:10] or 'undated'}."]
    if failing := [name_row(cell) for cell in list_site_failures(report)]:
        parts.append(f"Failing: {join_names(failing, 6)}.")
    elif report.effective_status != "ok":
        parts.append(report.summary)
    if drain := list_hosts_to_drain(report):
        parts.append(f"At fault: {format_hostlist(drain)}.")
    if fix := get_settings_fix(report):
        ratio = fix.recommendation.latency_ratio
        cost = f"{ratio:.1f} times the latency" if ratio else "a cost that was not measured"
        left = ", for some of them" if fix.recommendation.remaining else ""
        parts.append(f"Fix{left}: {describe_variables(fix.change.variables)}, at {cost}.")
    return " ".join(parts)


def format_hosts_to_drain(reports: Iterable[Report]) -> tuple[str, list[str]]:
    """Return the hosts to drain as a Slurm host list, and cautions about what that leaves out.

    The list is for `scontrol update nodename=`, which takes names without a domain.
    """
    names, cautions = set(), []
    for report in reports:
        drain = list_hosts_to_drain(report)
        for host in drain:
            if name := _HOST_NAME.match(host):
                names.add(name[0])
            else:
                cautions.append(f"{host} is at fault too, but its host's name is not known")
        if not drain and report.effective_status in ("critical", "unknown"):
            cautions.append(f"{format_headline(report)}, but no host stands out from the rest")
        if drain:
            cautions += [*list_caveats(report), *list_draining_limits(report)]
    return f"{format_hostlist(names)}\n" if names else "", list(dict.fromkeys(cautions))
