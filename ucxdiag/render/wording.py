"""What every format says about a report: the verdict, the stack, the fix and the next step."""

from collections.abc import Callable, Iterable

from ucxdiag.findings.coverage import has_gaps
from ucxdiag.findings.culprits import (
    hosts_failing,
    hosts_to_drain,
    left_by_draining,
    on_hosts,
    repair_words,
    unsafe_hosts,
)
from ucxdiag.findings.hosts import VERSIONS, differences, usual_stack
from ucxdiag.findings.speed import way_round
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Change, Recommendation, describe, find_test_aids
from ucxdiag.model.stack import Stack
from ucxdiag.render.grid import counts_against_site, grouped, row_name
from ucxdiag.text import host_words, some

_DECISIONS: dict[Status, str] = {
    "ok": "go",
    "warning": "go, with warnings",
    "critical": "no-go",
    "unknown": "no-go, for lack of a result",
}


def shown_status(report: Report) -> Status:
    """The report's status, except that an unfinished run is never ok, whatever its file says."""
    return "unknown" if report.status == "ok" and not report.complete else report.status


def headline(report: Report) -> str:
    status = shown_status(report)
    decision = _DECISIONS[status if report.complete or status == "critical" else "unknown"]
    if status == "warning" and report.complete and has_gaps(report):
        decision = "not fully tested"
    return f"{status.upper()}: {decision}{tags(report)}"


def tags(*reports: Report) -> str:
    """The labels in brief, for the end of a first line."""
    words = []
    if any(report.emulated for report in reports):
        words.append("emulated GPU")
    if not all(report.complete for report in reports):
        words.append("incomplete")
    return f" ({', '.join(words)})" if words else ""


def labels(report: Report) -> list[str]:
    """What limits the worth of a report. No output leaves these out."""
    lines = []
    if report.emulated:
        lines.append("This run used an emulated CUDA driver, not a real GPU.")
    if not report.complete:
        lines.append("This run is incomplete: it stopped before all of its cells had run.")
    return lines


def stack_words(stack: Stack) -> str:
    """That of most hosts."""
    usual = usual_stack(stack)
    ucx, mpi, cuda = usual.ucx, usual.mpi, usual.cuda
    gpus = some(gpu.name for gpu in cuda.gpus)
    version = f"{ucx.version} (NIXL's own)" if ucx.origin == "nixl" else ucx.version
    nixl = next((host.nixl for host in stack.hosts if host.nixl and host.nixl.version), None)
    parts = [
        f"UCX {version}" if ucx.version else "no UCX" if ucx.problem else "UCX version unknown",
        f"{mpi.vendor} {mpi.version or ''}".strip() if mpi.vendor else mpi.problem and "no MPI",
        f"NIXL {nixl.version}" if nixl else None,
        cuda.version and f"CUDA {cuda.version}",
        cuda.driver and f"driver {cuda.driver}",
        f"{len(cuda.gpus)} x {gpus}" if len(cuda.gpus) > 1 else gpus or (cuda.problem and "no GPU"),
    ]
    return ", ".join(filter(None, parts))


def run_words(report: Report) -> str:
    """The stack, and where and when it was tested."""
    hosts = host_words([host.name for host in report.stack.hosts])
    if odd := differences(report.stack.hosts, VERSIONS):
        hosts += f" but for other versions{on_hosts(list(odd))}"
    parts = [stack_words(report.stack), hosts and f"on {hosts}", report.started[:10]]
    return ", ".join(filter(None, parts))


def cell_groups(
    cells: Iterable[Cell], result: Callable[[Cell], str] = lambda cell: cell.verdict
) -> list[str]:
    """Cells in a few lines: `mpi send, bcast: async, vmm (segfault)`."""
    operations: dict[tuple[str, str], list[str]] = {}
    by_operation = grouped(cells, lambda cell: (cell.transport, cell.operation))
    for (transport, operation), few in by_operation.items():
        outcome = "; ".join(
            f"{some(map(row_name, same))} ({verdict})"
            for verdict, same in grouped(few, result).items()
        )
        operations.setdefault((transport, outcome), []).append(operation)
    return [
        f"{transport} {some(names)}: {outcome}"
        for (transport, outcome), names in operations.items()
    ]


def why_no_change(report: Report) -> str:
    """What to say where `verified_variables` is empty."""
    advice = report.recommendation
    failing = [cell for cell in report.cells if counts_against_site(cell, report)]
    if advice and (aids := find_test_aids(advice.variables)):
        return (
            f"No recommendation: the report's change sets {some(aids)}, a test aid that breaks "
            "programs' local rank. Run the matrix again."
        )
    if advice and advice.variables:
        return "No recommendation: a change was proposed but not verified, so it is not shown."
    if not report.complete and report.cells:
        return "No recommendation: the run stopped before it could verify one."
    if shown_status(report) == "unknown":
        return "No recommendation: nothing could be tested. The findings say what is missing."
    if report.verified_guard:
        return "No setting that was tried helps, but the guard does."
    if advice is None and failing and all(cell.intermittent for cell in failing):
        return "No fix: the failure comes and goes, so a pass with other settings may be luck."
    if report.status == "critical" or (advice is None and failing):
        return "No fix: nothing that was tried helps. The findings say what is wrong."
    if failing:
        return "Nothing to change in the settings. The failures that remain are only warnings."
    if any(cell.site and cell.has_slow_route for cell in report.cells):
        return "No fix: no setting that was tried takes the slow cells off the software route."
    if advice is None:
        return "No recommendation: this report holds none."
    if has_gaps(report):
        return "Nothing to change for the cells that ran. The findings say what was not tested."
    return "Nothing to change: the site's settings work as they are."


def next_step(report: Report) -> str:
    advice, change = report.recommendation, report.verified_variables
    if drain := hosts_to_drain(report):
        return " ".join([repair_words(report, drain), *draining_limits(report)])
    # A fix for some cells does not come before a graver fault that it leaves.
    grave = [one for one in report.findings if one.severity == "critical" and one.next_step]
    cured = report.site_mpi and report.site_mpi.cured_by_fix
    best = report.verified_guard or advice
    if best and grave and not cured and set(grave[0].cells).isdisjoint(best.fixes):
        return grave[0].next_step
    if step := _guard_step(report):
        return step
    if advice and change:
        opt_in = advice.scope == "affected-jobs"
        where = "an opt-in module for the affected jobs" if opt_in else "the site's module"
        if report.stack.ucx.origin == "nixl":  # No module loads that one.
            where = f"the environment of {'the affected' if opt_in else 'all NIXL'} programs"
        return f"Put the fix in {where}. `ucxdiag recommend REPORT` writes it."
    if not report.complete and any(cell.tested for cell in report.cells):
        return "Finish the run with `ucxdiag matrix --resume REPORT`."
    steps = (one.next_step for one in report.findings if one.severity != "info" and one.next_step)
    if shown_status(report) == "ok":
        return "Nothing to change. Keep a report (`--json`) to `diff` with after the next upgrade."
    return next(steps, "`ucxdiag doctor` shows what loads here and what is missing.")


def _guard_step(report: Report) -> str | None:
    """The guard comes first only where it cures more than the fix, or is known to cost less."""
    guard, fix = report.verified_guard, report.recommendation
    if not (guard and report.guard):
        return None
    alike = fix and report.verified_variables and set(guard.fixes) <= set(fix.fixes)
    if alike and not (guard.is_cheap and is_expensive(fix)):
        return None
    whom = "the affected jobs" if guard.scope == "affected-jobs" else "GPU jobs"
    rest = f", with {describe(guard.variables)}" if guard.variables else ""
    how = "`ucxdiag recommend REPORT --guard` writes a module file"
    if len(report.guard.paths) > 1:
        how = "Start each rank with `ucxdiag guard --`"
    return f"Preload the guard in {whom}{rest}. {how}."


def draining_limits(report: Report) -> list[str]:
    left = left_by_draining(report)
    return [f"Draining may leave {some(left)} on the other hosts."] if left else []


def effect_of_change(report: Report) -> list[str]:
    """What a verified change cures, costs and leaves broken, a sentence each."""
    advice = report.recommendation
    assert advice
    lines = []
    passing = {cell.id for cell in report.cells if not (cell.failed or cell.failures)}
    cured = len(set(advice.fixes) - set(advice.remaining))
    total = cured + len(set(advice.remaining) - passing)
    if cured:
        share = f"the {total:,}" if cured == total else f"{cured:,} of the {total:,}"
        cells_words = f"{share} cells that fail" if total > 1 else "the cell that fails"
        lines.append(f"It cures {cells_words} as the site is set.")
    if proof := advice.confirmation:
        failed = "failed" if not advice.sped_up else "failed or were slow" if cured else "were slow"
        lines.append(
            f"In interleaved fresh runs, {proof.baseline_failures} of {proof.baseline_runs} "
            f"{failed} without it and {proof.failures} of {proof.runs} with it."
        )
    return lines + price_of_change(report)


def price_of_change(report: Report) -> list[str]:
    """What a verified change costs, who should get it, and what it leaves broken."""
    advice = report.recommendation
    assert advice
    lines = [*_gains(advice, report), cost_words(advice), *scope_words(report)]
    mpi = report.site_mpi
    if mpi and mpi.uses_ucx is False and not mpi.cured_by_fix:
        lines.append(f"It helps only jobs that use UCX. By default, MPI uses {mpi.path}.")
    return lines + _left_by(advice, report)


def _gains(advice: Recommendation, report: Report) -> list[str]:
    """The first cell that was timed on its software route and off it."""
    changed = {cell.case: cell for cell in report.cells if cell.settings == advice.variables}
    for was in (cell for cell in report.cells if cell.id in advice.sped_up):
        now = changed.get(was.case)
        if was.bandwidth and now and now.bandwidth:
            return [
                f"Gain: {was.transport} {was.operation} of {was.allocator} goes from {was.route} "
                f"({was.bandwidth.median:.2f} GB/s) to {now.route} "
                f"({now.bandwidth.median:.1f} GB/s)."
            ]
    return []


def is_expensive(advice: Recommendation | None) -> bool:
    """Whether its cost was measured, and is not known to be small."""
    return advice is not None and advice.latency_ratio is not None and not advice.is_cheap


def cost_words(advice: Recommendation) -> str:
    words = "Cost: its effect on the latency of small messages was not measured."
    if advice.latency_ratio is not None:
        times = advice.latency
        figures = (
            f" ({times.fix_ns:,} ns against {times.site_ns:,}, over {times.path})" if times else ""
        )
        words = (
            f"Cost: the latency of small host messages is {advice.latency_ratio:.1f} times that "
            f"without it{figures}."
        )
        if times and times.in_python:
            words += " That was timed from Python: compiled programs may pay several times more."
    if advice.bandwidth_ratio is not None and not advice.sped_up:
        words += f" Bandwidth with it is {advice.bandwidth_ratio:.0%} of that without it."
    return words


def scope_words(report: Report) -> list[str]:
    """Where all or part of a change is too dear to give to jobs or hosts that do not need it."""
    advice = report.recommendation
    assert advice
    needy, unsafe, mpi = hosts_failing(report, advice.fixes), unsafe_hosts(report), report.site_mpi
    own_path_fails = mpi and not mpi.uses_ucx and any(cell.failed for cell in mpi.cells)
    if (needy or unsafe) and (own_path_fails or left_by_draining(report)):
        return [
            f"Repair the fault{on_hosts(needy or unsafe)} first, and run the matrix again. Some "
            "failures were not traced to a host, so other hosts may need this change."
        ]
    if needy:
        return [
            f"Of the hosts that were tested, it is needed only{on_hosts(needy)}. Repair that "
            "instead, or set it there alone."
        ]
    if unsafe:
        return [
            f"Core allocators fail only{on_hosts(unsafe)}. Repair that first, and run the matrix "
            "again to see who else needs this."
        ]
    if advice.scope == "affected-jobs":
        is_guard = Change.from_settings(advice.variables).guard
        pays = "" if is_guard else ", and every job that loads it pays"
        return [
            f"Only the affected jobs need it{pays}. Make it an opt-in module for those programs, "
            "not the site's default."
        ]
    if advice.edge_only and not advice.is_cheap:
        return [
            f"Only edge allocators need {some(advice.edge_only)}. To spare other jobs its cost, "
            "move it to an opt-in module, and keep the rest as the site's default."
        ]
    return []


def _left_by(advice: Recommendation, report: Report) -> list[str]:
    """What the cells do with the change, which may be worse than what they did without."""
    cells = {cell.id: cell for cell in report.cells}
    changed = {cell.case: cell for cell in report.cells if cell.settings == advice.variables}
    before = [cells[key] for key in advice.remaining if key in cells]
    after = [one if (one := changed.get(cell.case)) and one.failed else cell for cell in before]
    remaining = cell_groups(after) + [key for key in advice.remaining if key not in cells]
    lines = [f"Still failing with it: {some(remaining, 6)}."] if remaining else []
    if slow := [cells[key] for key in advice.still_slow if key in cells]:
        groups = cell_groups(slow, lambda _: "software route")
        steps = way_round(slow, report)
        if not any(
            cell.site and cell.has_slow_route for cell in report.cells
        ):  # Their failure hid it.
            steps = ["Apply it, and run the matrix again to look for a cure for that."]
        lines.append(" ".join([f"Slow even with it: {some(groups, 4)}.", *steps]))
    pairs = zip(before, after, strict=True)
    if silenced := [now for was, now in pairs if now.verdict == "corrupt" != was.verdict]:
        lines.append(f"Beware: it turns a crash into wrong data in {some(cell_groups(silenced))}.")
    return lines


def setting_sources(report: Report) -> dict[str, str]:
    """Where the site sets each variable: "environment", or the path of a ucx.conf."""
    judged = {one.name: one.source for one in report.workarounds}
    return judged | {one.name: one.source for one in report.stack.ucx.settings}


def file_settings_left(report: Report) -> list[str]:
    """Unsetting a variable does not reach a ucx.conf, so a person has to edit that."""
    sources = setting_sources(report)
    return [
        f"Delete {name} from {sources[name]}: unsetting the variable does not undo that."
        for name, value in report.verified_variables.items()
        if value is None and sources.get(name, "environment") != "environment"
    ]


def outcome_words(cell: Cell) -> str:
    return f"{cell.verdict}: {cell.reason}" if cell.reason else cell.verdict


def finding_paragraphs(finding: Finding) -> list[str]:
    blame = f" At fault: {finding.layer}." if finding.layer else ""
    return [finding.summary + blame, *([f"Next: {finding.next_step}"] if finding.next_step else [])]
