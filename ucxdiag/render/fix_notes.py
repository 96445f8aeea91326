"""What every format says about a fix: what it cures, costs and leaves, or why there is none."""

from ucxdiag.findings.culprits import on_hosts
from ucxdiag.findings.failures import advise_upgrade
from ucxdiag.findings.fixes import (
    Audience,
    NoFixReason,
    VerifiedFix,
    count_cured,
    decide_audience,
    find_why_no_fix,
    list_remaining_failures,
)
from ucxdiag.findings.speed import suggest_fast_allocators
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Recommendation, Variables, find_test_aids
from ucxdiag.model.stack import ENVIRONMENT
from ucxdiag.render.cells import summarise_cells
from ucxdiag.render.speed import describe_speed
from ucxdiag.text import join_names

GUARD_UPKEEP = "It relies on UCX's internals: run `matrix --guard` again after each upgrade."
_NO_FIX_REASONS = {
    NoFixReason.SETS_TEST_AID: (
        "No recommendation: the report's change sets {test_aids}, a test aid that breaks "
        "programs' local rank. Run the matrix again."
    ),
    NoFixReason.NOT_VERIFIED: (
        "No recommendation: a change was proposed but not verified, so it is not shown."
    ),
    NoFixReason.RUN_UNFINISHED: "No recommendation: the run stopped before it could verify one.",
    NoFixReason.NOTHING_TESTED: (
        "No recommendation: nothing could be tested. The findings say what is missing."
    ),
    NoFixReason.ONLY_GUARD_HELPS: "No setting that was tried helps, but the guard does.",
    NoFixReason.CURE_CORRUPTS_DATA: (
        "No fix: the setting that stops the crash would make other transfers deliver wrong data."
    ),
    NoFixReason.FAILURE_IS_INTERMITTENT: (
        "No fix: the failure comes and goes, so a pass with other settings may be luck."
    ),
    NoFixReason.NOTHING_HELPS: (
        "No fix: nothing that was tried helps. The findings say what is wrong."
    ),
    NoFixReason.ONLY_WARNINGS_REMAIN: (
        "Nothing to change in the settings. The failures that remain are only warnings."
    ),
    NoFixReason.NOTHING_SPEEDS_UP: (
        "No fix: no setting that was tried makes the slow transfers faster."
    ),
    NoFixReason.NONE_RECORDED: "No recommendation: this report holds none.",
    NoFixReason.NOT_NEEDED_WHERE_TESTED: (
        "Nothing to change for the cells that ran. The findings say what was not tested."
    ),
    NoFixReason.NOT_NEEDED: "Nothing to change: the site's settings work as they are.",
}


def explain_no_fix(report: Report) -> str:
    """Return why a report has no variables to recommend."""
    proposed = report.recommendation.variables if report.recommendation else {}
    return _NO_FIX_REASONS[find_why_no_fix(report)].format(
        test_aids=join_names(find_test_aids(proposed))
    )


def describe_proof(fix: VerifiedFix, report: Report) -> list[str]:
    """Return sentences about how many cells the fix cures, and the runs that confirmed it."""
    recommendation = fix.recommendation
    cured, total = count_cured(recommendation, report)
    sentences = []
    if cured:
        share = f"the {total:,}" if cured == total else f"{cured:,} of the {total:,}"
        cells = f"{share} cells that fail" if total > 1 else "the cell that fails"
        sentences.append(f"It cures {cells} as the site is set.")
    if counts := recommendation.confirmation:
        failed = "failed"
        if recommendation.sped_up:
            failed = "failed or were slow" if cured else "were slow"
        sentences.append(
            f"In interleaved fresh runs, {counts.baseline_failures} of {counts.baseline_runs} "
            f"{failed} without it and {counts.failures} of {counts.runs} with it."
        )
    return sentences


def describe_trade_offs(fix: VerifiedFix, report: Report) -> list[str]:
    """Return sentences about what the fix gains and costs, who needs it, and what it leaves."""
    sentences = [
        *_describe_gain(fix, report),
        describe_cost(fix.recommendation),
        *describe_audience(fix, report),
    ]
    mpi = report.site_mpi
    if mpi and mpi.uses_ucx is False and not mpi.cured_by_fix:
        sentences.append(f"It helps only jobs that use UCX. By default, MPI uses {mpi.path}.")
    return sentences + _describe_what_remains(fix, report)


def _describe_gain(fix: VerifiedFix, report: Report) -> list[str]:
    """Return a sentence about the first cell that was timed both without the fix and with it."""
    with_fix = fix.get_cells_by_case(report)
    for was in (cell for cell in report.cells if cell.id in fix.recommendation.sped_up):
        now = with_fix.get(was.case)
        if was.bandwidth and now and now.bandwidth:
            return [
                f"Gain: {was.transport} {was.transfer} of {was.allocator} goes from "
                f"{describe_speed(was)}, to {describe_speed(now)}."
            ]
    return []


def describe_cost(recommendation: Recommendation) -> str:
    """Return what the recommendation does to latency and to bandwidth."""
    cost = "Cost: its effect on the latency of small messages was not measured."
    if (ratio := recommendation.latency_ratio) is not None:
        times = recommendation.latency
        figures = (
            f" ({times.fix_ns:,} ns against {times.site_ns:,}, over {times.path})" if times else ""
        )
        cost = f"Cost: small host messages take {ratio:.1f} times as long{figures}."
        if times and times.ratio_range and not times.is_clear:
            low, high = times.ratio_range
            cost += f" That is not clear: the runs allow anything from {low:.1f} to {high:.1f}."
        if times and times.in_python:
            cost += " That was timed from Python: compiled programs may pay several times more."
    if recommendation.lowers_bandwidth and recommendation.bandwidth_ratio:
        cost += f" Bandwidth with it is {recommendation.bandwidth_ratio:.0%} of that without it."
    return cost


def describe_audience(fix: VerifiedFix, report: Report) -> list[str]:
    """Return a note on who should get the fix, unless every job on every host should."""
    audience, hosts = decide_audience(fix.recommendation, report)
    match audience:
        case Audience.EVERY_JOB:
            return []
        case Audience.AFFECTED_JOBS:
            cost = "" if fix.has_guard else ", and every job that loads it pays"
            if (latency := fix.recommendation.latency) and not latency.is_clear:
                cost = ", and it is not clear that it costs the others nothing"
            return [
                f"Only the affected jobs need it{cost}. Make it an opt-in module for those "
                "programs, not the site's default."
            ]
        case Audience.EVERY_JOB_IN_PART:
            return [
                f"Only edge allocators need {join_names(fix.recommendation.edge_only)}. To spare "
                "other jobs its cost, move it to an opt-in module, and keep the rest as the site's "
                "default."
            ]
        case Audience.SOME_HOSTS:
            return [
                f"Of the hosts that were tested, it is needed only{on_hosts(hosts)}. Repair that "
                "instead, or set it there alone."
            ]
        case Audience.UNKNOWN_UNTIL_REPAIR:
            return [
                f"Core allocators fail only{on_hosts(hosts)}. Repair that first, and run the "
                "matrix again to see who else needs this."
            ]
        case Audience.PERHAPS_OTHER_HOSTS:
            return [
                f"Repair the fault{on_hosts(hosts)} first, and run the matrix again. Some "
                "failures were not traced to a host, so other hosts may need this change."
            ]


def _describe_what_remains(fix: VerifiedFix, report: Report) -> list[str]:
    """Return sentences about the cells that still fail or are slow with the fix, or get worse."""
    cells = {cell.id: cell for cell in report.cells}
    remaining, still_slow = fix.recommendation.remaining, fix.recommendation.still_slow
    failing, newly_corrupt = list_remaining_failures(fix, report)
    names = summarise_cells(failing) + [cell_id for cell_id in remaining if cell_id not in cells]
    sentences = [f"Still failing with it: {join_names(names, 6)}."] if names else []
    if slow := [cells[cell_id] for cell_id in still_slow if cell_id in cells]:
        steps = suggest_fast_allocators(slow, fix.change, report)
        groups = summarise_cells(slow, lambda cell: f"{cell.route and cell.route.kind} route")
        sentences.append(" ".join([f"Slow even with it: {join_names(groups, 4)}.", *steps]))
    if newly_corrupt:
        groups = summarise_cells(newly_corrupt)
        sentences.append(
            f"Beware: this UCX can deliver wrong data with no error, in {join_names(groups)}. "
            f"{advise_upgrade(newly_corrupt[0])}"
        )
    return sentences


def find_setting_sources(report: Report) -> dict[str, str]:
    """Return where the site sets each variable: "environment", or the path of a ucx.conf."""
    return {
        **{workaround.name: workaround.source for workaround in report.workarounds},
        **{setting.name: setting.source for setting in report.stack.ucx.settings},
    }


def list_ucx_conf_edits(variables: Variables, report: Report) -> list[str]:
    """Return a step for each variable to unset that a ucx.conf sets, which a person must edit."""
    sources = find_setting_sources(report)
    return [
        f"Delete {name} from {sources[name]}: unsetting the variable does not undo that."
        for name, value in variables.items()
        if value is None and sources.get(name, ENVIRONMENT) != ENVIRONMENT
    ]
