"""What every format says about a fix: what it cures, costs and leaves, or why there is none."""

from ucxdiag.findings.culprits import on_hosts
from ucxdiag.findings.failures import advise_upgrade
from ucxdiag.findings.fixes import (
    Audience,
    GuardMerit,
    NoFixReason,
    VerifiedFix,
    compare_guard_with_fix,
    count_cured,
    decide_audience,
    find_why_no_fix,
    list_remaining_failures,
)
from ucxdiag.findings.speed import suggest_fast_allocators
from ucxdiag.model.report import Report
from ucxdiag.model.settings import BANDWIDTH_NOISE, Recommendation, Variables, find_test_aids
from ucxdiag.model.stack import ENVIRONMENT
from ucxdiag.render.cells import summarise_cells
from ucxdiag.render.speed import describe_speed
from ucxdiag.text import join_names

GUARD_UPKEEP = (
    "It relies on UCX's internals: run `ucxdiag matrix --guard` again after each upgrade."
)
#: A cost is given with its range if the ends of that differ by more than this factor.
_NOISY_SPREAD = 1.5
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
        "Nothing to change for the tests that ran. The findings say what was not tested."
    ),
    NoFixReason.NOT_NEEDED: "Nothing to change: the site's settings work as they are.",
}
#: The other results of the comparison need no remark.
_GUARD_MERITS: dict[GuardMerit | None, str] = {
    GuardMerit.CURES_MORE: "It cures tests that the fix leaves, so prefer it.",
    GuardMerit.COSTS_LESS: "It costs less than the fix, so prefer it.",
    GuardMerit.FIX_IS_CHEAP: "The fix costs little, and needs no library, so prefer that.",
    GuardMerit.GUARD_IS_NOT_CHEAP: "It was not seen to be cheap here, so prefer the fix.",
}


def describe_guard_merit(report: Report) -> str:
    """Return whether to prefer a proved guard or the fix, or "" if there is no such choice."""
    return _GUARD_MERITS.get(compare_guard_with_fix(report), "")


def explain_no_fix(report: Report) -> str:
    """Return why a report has no variables to recommend."""
    proposed = report.recommendation.variables if report.recommendation else {}
    return _NO_FIX_REASONS[find_why_no_fix(report)].format(
        test_aids=join_names(find_test_aids(proposed))
    )


def describe_proof(fix: VerifiedFix, report: Report) -> list[str]:
    """Return sentences about how many cells the fix cures, and the runs that confirmed it."""
    cured, total = count_cured(fix.recommendation, report)
    sentences = []
    if cured:
        share = f"the {total:,}" if cured == total else f"{cured:,} of the {total:,}"
        tests = f"{share} tests that fail" if total > 1 else "the test that fails"
        sentences.append(f"It cures {tests} with the site's settings.")
    return sentences + describe_confirmation(fix.recommendation)


def describe_confirmation(recommendation: Recommendation) -> list[str]:
    """Return a sentence about the fresh runs that verified a fix, if their counts are known."""
    if not (counts := recommendation.confirmation):
        return []
    failed = "failed"
    if recommendation.sped_up:
        failed = "failed or were slow" if recommendation.fixes else "were slow"
    return [
        f"With it, {counts.failures} of {counts.runs} fresh runs {failed}; without it, "
        f"{counts.baseline_failures} of {counts.baseline_runs}."
    ]


def describe_trade_offs(fix: VerifiedFix, report: Report) -> list[str]:
    """Return sentences about what the fix gains and costs, who needs it, and what it leaves."""
    sentences = [
        *describe_gain(fix, report),
        describe_cost(fix.recommendation),
        *describe_audience(fix, report),
    ]
    mpi = report.site_mpi
    if mpi and mpi.uses_ucx is False and not mpi.cured_by_fix:
        sentences.append(f"It helps only jobs that use UCX. By default, MPI uses {mpi.path}.")
    return sentences + _describe_what_remains(fix, report)


def describe_gain(fix: VerifiedFix, report: Report) -> list[str]:
    """Return the speed with the fix, if possible of the cell whose speed without it is shown."""
    with_fix = fix.get_cells_by_case(report)
    sped_up = (cell for cell in report.cells if cell.id in fix.recommendation.sped_up)
    for was in sorted(sped_up, key=lambda cell: not cell.has_gpu_bandwidth):
        now = with_fix.get(was.case)
        if was.bandwidth and now and now.bandwidth:
            return [f"The speed rises to {describe_speed(now)}."]
    return []


def describe_cost(recommendation: Recommendation, *, figures: bool = True) -> str:
    """Return what the recommendation does to latency and to bandwidth."""
    cost = "Its effect on small host messages was not measured."
    times = recommendation.latency
    if (ratio := recommendation.latency_ratio) is not None:
        change = f"take {ratio:.1f} times as long" if round(ratio, 1) > 1 else "are no slower"
        cost = f"Small host messages {change}"
        if times and figures:
            cost += f" ({times.fix_ns:,} ns instead of {times.site_ns:,} ns, over {times.path})"
        if times and times.ratio_range:
            low, high = times.ratio_range
            if not times.is_clear or high > _NOISY_SPREAD * low:
                cost += f", but the timings were noisy ({low:.1f} to {high:.1f} times)"
        cost += "."
        if times and times.in_python:
            cost += " That was timed from Python, so compiled programs may pay more."
    if (share := recommendation.bandwidth_ratio or 1) < 1 - BANDWIDTH_NOISE:
        cost += f" The bandwidth falls to {share:.0%} of what it was."
    return cost


def describe_audience(fix: VerifiedFix, report: Report) -> list[str]:
    """Return who should get the fix, and then any detail. If every job should, return nothing."""
    audience, hosts = decide_audience(fix.recommendation, report)
    match audience:
        case Audience.EVERY_JOB:
            return []
        case Audience.AFFECTED_JOBS:
            return [
                f"{'Preload' if fix.has_guard else 'Set'} it only for the jobs that need it.",
                "An opt-in module lets those jobs load it.",
            ]
        case Audience.EVERY_JOB_IN_PART:
            return [
                f"Only rarer kinds of memory need {join_names(fix.recommendation.edge_only)}, so "
                "set that only for the jobs that use them, and the rest for every job."
            ]
        case Audience.SOME_HOSTS:
            return [
                f"Of the hosts that were tested, it is needed only{on_hosts(hosts)}. Repair that "
                "instead, or set it there alone."
            ]
        case Audience.UNKNOWN_UNTIL_REPAIR:
            return [
                f"Common kinds of memory fail only{on_hosts(hosts)}. Repair that first, and "
                "run the matrix again to see who else needs this."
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
