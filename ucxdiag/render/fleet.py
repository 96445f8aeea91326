"""Several reports as one table of stacks, and the hosts to drain."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct

from ucxdiag.findings.culprits import hosts_to_drain, left_by_draining
from ucxdiag.findings.hosts import usual_stack
from ucxdiag.model.finding import WORST_FIRST, Status
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Recommendation, describe
from ucxdiag.model.stack import Stack
from ucxdiag.render import wording
from ucxdiag.render.document import Items, Page, Section, Table
from ucxdiag.render.grid import counts_against_site, row_name
from ucxdiag.render.wording import shown_status
from ucxdiag.text import collapse, counted, some

#: Each report by a name of its own.
Fleet: TypeAlias = Mapping[str, Report]
_HEADS = ("report", "verdict", "UCX", "MPI", "hosts", "failing", "fix")
_HOST_NAME = re.compile(r"(?:[\d.]+$|\w[\w-]*(?=\.|$))", re.ASCII)


class Row(Struct, kw_only=True):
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
    status: Status
    reports: list[Row]


def overview(fleet: Fleet) -> Overview:
    rows = [
        Row(
            name=name,
            status=shown_status(report),
            complete=report.complete,
            emulated=report.emulated,
            started=report.started,
            summary=report.summary,
            stack=usual_stack(report.stack),
            failing=[cell.id for cell in report.cells if counts_against_site(cell, report)],
            hosts_at_fault=hosts_to_drain(report),
            recommendation=report.recommendation if report.verified_variables else None,
        )
        for name, report in fleet.items()
    ]
    return Overview(min((row.status for row in rows), key=WORST_FIRST.index), rows)


def fleet_page(fleet: Fleet) -> Page:
    ranked = sorted(fleet.items(), key=lambda one: WORST_FIRST.index(shown_status(one[1])))
    name, worst = ranked[0]
    status, counts = shown_status(worst), Counter(shown_status(one) for _, one in ranked)
    head = f"{status.upper()}: {', '.join(f'{n} {word}' for word, n in counts.items())}"
    head += f" of {counted(len(fleet), 'stack')}{wording.tags(*fleet.values())}"
    sections = [
        Section("Stacks", [Table(_HEADS, [_row(*one) for one in ranked])]),
        Section("Notes", [Items([f"{name}: {_note(report)}" for name, report in ranked])]),
    ]
    step = "Nothing to change." if status == "ok" else f"{name}: {wording.next_step(worst)}"
    return Page(status, head, [], sections, step)


def _row(name: str, report: Report) -> list[str]:
    stack, advice = usual_stack(report.stack), report.recommendation
    failures = sum(counts_against_site(cell, report) for cell in report.cells)
    tested = sum(cell.site and cell.verdict != "skipped" for cell in report.cells)
    fix = "none" if shown_status(report) == "critical" or failures else "-"
    if advice and report.verified_variables:
        fix = "site" if advice.scope == "site" else "opt-in"
        fix = "drain" if hosts_to_drain(report) and not left_by_draining(report) else fix
    return [
        name,
        shown_status(report).upper(),
        stack.ucx.version or "-",
        " ".join(filter(None, [stack.mpi.vendor, stack.mpi.version])) or "-",
        str(len({host.name for host in report.stack.hosts})),
        f"{failures}/{tested}",
        fix,
    ]


def _note(report: Report) -> str:
    parts = [f"{wording.headline(report)}, {report.started[:10] or 'undated'}."]
    if failing := [row_name(cell) for cell in report.cells if counts_against_site(cell, report)]:
        parts.append(f"Failing: {some(failing, 6)}.")
    elif shown_status(report) != "ok":
        parts.append(report.summary)
    if drain := hosts_to_drain(report):
        parts.append(f"At fault: {collapse(drain)}.")
    if report.recommendation and (change := report.verified_variables):
        ratio = report.recommendation.latency_ratio
        cost = f"{ratio:.1f} times the latency" if ratio else "a cost that was not measured"
        left = ", for some of them" if report.recommendation.remaining else ""
        parts.append(f"Fix{left}: {describe(change)}, at {cost}.")
    return " ".join(parts)


def host_list(reports: Iterable[Report]) -> tuple[str, list[str]]:
    """For `scontrol update nodename=`, which takes names without a domain; and what it omits."""
    names, cautions = set(), []
    for report in reports:
        drain = hosts_to_drain(report)
        for host in drain:
            if name := _HOST_NAME.match(host):
                names.add(name[0])
            else:
                cautions.append(f"{host} is at fault too, but its host's name is not known")
        if not drain and shown_status(report) in ("critical", "unknown"):
            cautions.append(f"{wording.headline(report)}, but no host stands out from the rest")
        if drain:
            cautions += [*wording.labels(report), *wording.draining_limits(report)]
    return f"{collapse(names)}\n" if names else "", list(dict.fromkeys(cautions))
