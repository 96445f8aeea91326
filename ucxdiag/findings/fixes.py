"""What a report has to offer: a fix or the guard, which is better, who needs it, or why neither."""

from dataclasses import dataclass
from enum import Enum, auto

from ucxdiag.findings.coverage import has_gaps, has_tested_anything
from ucxdiag.findings.culprits import find_hosts_at_fault, list_left_by_draining, list_unsafe_hosts
from ucxdiag.findings.failures import describe_unsafe_cure, list_site_failures
from ucxdiag.findings.speed import is_slow_site
from ucxdiag.model.cell import Cell, turns_into_wrong_data
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.model.settings import CACHE_OFF, Change, Recommendation, find_test_aids


@dataclass(frozen=True)
class VerifiedFix:
    """A recommendation that may be offered, and whether the guard is part of it."""

    recommendation: Recommendation
    has_guard: bool = False

    @property
    def change(self) -> Change:
        """The change to the environment with which the fix was verified."""
        return Change(self.recommendation.variables, guard=True if self.has_guard else None)

    def get_cells_by_case(self, report: Report) -> dict[str, Cell]:
        """Return the report's cells that ran with this fix."""
        change = self.change
        return {cell.case: cell for cell in report.cells if cell.change == change}


def get_settings_fix(report: Report) -> VerifiedFix | None:
    """Return the verified fix that consists of variables alone, if the report has one."""
    recommendation = report.recommendation
    return VerifiedFix(recommendation) if recommendation and report.verified_variables else None


def get_guard_fix(report: Report) -> VerifiedFix | None:
    """Return the verified fix that preloads the guard, if the report has one."""
    recommendation = report.verified_guard
    return VerifiedFix(recommendation, has_guard=True) if recommendation else None


def count_cured(recommendation: Recommendation, report: Report) -> tuple[int, int]:
    """Return how many of the site's failing cells the recommendation cures, and how many fail."""
    passing = {cell.id for cell in report.cells if not (cell.failed or cell.failures)}
    cured = len(set(recommendation.fixes) - set(recommendation.remaining))
    return cured, cured + len(set(recommendation.remaining) - passing)


def list_remaining_failures(fix: VerifiedFix, report: Report) -> tuple[list[Cell], list[Cell]]:
    """Return the cells that still fail with the fix, and those of them that now corrupt data."""
    cells = {cell.id: cell for cell in report.cells}
    with_fix = fix.get_cells_by_case(report)
    failing, newly_corrupt = [], []
    for was in (cells[cell_id] for cell_id in fix.recommendation.remaining if cell_id in cells):
        now = with_fix.get(was.case, was)
        failing.append(now if now.failed else was)
        if turns_into_wrong_data(was, now):
            newly_corrupt.append(now)
    return failing, newly_corrupt


def is_helped_by_fix(finding: Finding, report: Report) -> bool:
    """Whether the verified fix, or else the guard, cures or speeds up what a finding is about."""
    fix = get_settings_fix(report) or get_guard_fix(report)
    if fix is None:
        return False
    if finding.cells:
        helped = {*fix.recommendation.fixes, *fix.recommendation.sped_up}
        return not helped.isdisjoint(finding.cells)
    cures_default_path = report.site_mpi is not None and report.site_mpi.cured_by_fix
    is_about_transfers = finding.id == "slow-path" or any(
        cell.finding == finding.id for cell in (report.site_mpi.cells if report.site_mpi else [])
    )
    return finding.id == "harmful-setting" or (cures_default_path and is_about_transfers)


def helps_open_finding(report: Report) -> bool:
    """Whether the fix is for something that counts, and not only for what a baseline accepts."""
    return any(is_helped_by_fix(finding, report) for finding in report.open_findings)


def is_expensive(recommendation: Recommendation) -> bool:
    """Whether the recommendation's cost was measured, and is not known to be small."""
    return recommendation.latency_ratio is not None and not recommendation.is_cheap


def is_guard_worth_trying(report: Report) -> bool:
    """Whether the guard is untried, and might replace an expensive fix that turns the cache off."""
    fix = get_settings_fix(report)
    if fix is None or report.guard:
        return False
    return fix.change.includes(CACHE_OFF) and is_expensive(fix.recommendation)


class GuardMerit(Enum):
    """How a proved guard compares with the fix that consists of variables alone."""

    ONLY_CURE = auto()
    CURES_MORE = auto()
    COSTS_LESS = auto()
    FIX_IS_CHEAP = auto()
    GUARD_IS_NOT_CHEAP = auto()
    FIX_WAS_NOT_TIMED = auto()

    @property
    def favours_guard(self) -> bool:
        """Whether the guard comes first, because it cures more or is known to cost less."""
        return self in (
            GuardMerit.ONLY_CURE,
            GuardMerit.CURES_MORE,
            GuardMerit.COSTS_LESS,
        )


def compare_guard_with_fix(report: Report) -> GuardMerit | None:
    """Return how the guard compares with the fix, or None if the guard was not proved."""
    guard, settings_fix = report.verified_guard, get_settings_fix(report)
    if guard is None:
        return None
    if settings_fix is None:
        return GuardMerit.ONLY_CURE
    fix = settings_fix.recommendation
    if not set(guard.fixes) <= set(fix.fixes):
        return GuardMerit.CURES_MORE
    if fix.is_cheap:
        return GuardMerit.FIX_IS_CHEAP
    if not guard.is_cheap:
        return GuardMerit.GUARD_IS_NOT_CHEAP
    return GuardMerit.COSTS_LESS if is_expensive(fix) else GuardMerit.FIX_WAS_NOT_TIMED


class Audience(Enum):
    """Who should get a fix."""

    EVERY_JOB = auto()
    AFFECTED_JOBS = auto()
    #: Every job, except for the expensive variables that only edge allocators need.
    EVERY_JOB_IN_PART = auto()
    #: Only some hosts have the failures that the fix cures.
    SOME_HOSTS = auto()
    #: Who needs it is unknown until the hosts on which core allocators fail have been repaired.
    UNKNOWN_UNTIL_REPAIR = auto()
    #: Some hosts are at fault, but not every failure was traced to them.
    PERHAPS_OTHER_HOSTS = auto()


def decide_audience(recommendation: Recommendation, report: Report) -> tuple[Audience, list[str]]:
    """Return who should get a fix, and the hosts to repair if the fault is not on every host."""
    at_fault, unsafe = find_hosts_at_fault(report, recommendation.fixes), list_unsafe_hosts(report)
    mpi = report.site_mpi
    default_path_fails = mpi and not mpi.uses_ucx and any(cell.failed for cell in mpi.cells)
    if (at_fault or unsafe) and (default_path_fails or list_left_by_draining(report)):
        return Audience.PERHAPS_OTHER_HOSTS, at_fault or unsafe
    if at_fault:
        return Audience.SOME_HOSTS, at_fault
    if unsafe:
        return Audience.UNKNOWN_UNTIL_REPAIR, unsafe
    if recommendation.scope == "affected-jobs":
        return Audience.AFFECTED_JOBS, []
    if recommendation.edge_only and not recommendation.is_cheap:
        return Audience.EVERY_JOB_IN_PART, []
    return Audience.EVERY_JOB, []


class NoFixReason(Enum):
    """Why a report offers no variables to change."""

    SETS_TEST_AID = auto()
    NOT_VERIFIED = auto()
    RUN_UNFINISHED = auto()
    NOTHING_TESTED = auto()
    ONLY_GUARD_HELPS = auto()
    CURE_CORRUPTS_DATA = auto()
    FAILURE_IS_INTERMITTENT = auto()
    NOTHING_HELPS = auto()
    ONLY_WARNINGS_REMAIN = auto()
    NOTHING_SPEEDS_UP = auto()
    NONE_RECORDED = auto()
    NOT_NEEDED_WHERE_TESTED = auto()
    NOT_NEEDED = auto()


def find_why_no_fix(report: Report) -> NoFixReason:
    """Return the reason why the report's `verified_variables` are empty."""
    recommendation, failures = report.recommendation, list_site_failures(report)
    if recommendation and find_test_aids(recommendation.variables):
        return NoFixReason.SETS_TEST_AID
    if recommendation and recommendation.variables:
        return NoFixReason.NOT_VERIFIED
    if not report.complete and report.cells:
        return NoFixReason.RUN_UNFINISHED
    if report.effective_status == "unknown" and not has_tested_anything(report):
        return NoFixReason.NOTHING_TESTED
    if report.verified_guard:
        return NoFixReason.ONLY_GUARD_HELPS
    if describe_unsafe_cure(failures, report):
        return NoFixReason.CURE_CORRUPTS_DATA
    if recommendation is None and failures and all(cell.intermittent for cell in failures):
        return NoFixReason.FAILURE_IS_INTERMITTENT
    if report.own_status == "critical" or (recommendation is None and failures):
        return NoFixReason.NOTHING_HELPS
    if failures:
        return NoFixReason.ONLY_WARNINGS_REMAIN
    if any(map(is_slow_site, report.findings)):
        return NoFixReason.NOTHING_SPEEDS_UP
    if recommendation is None:
        return NoFixReason.NOTHING_HELPS if report.known_failures else NoFixReason.NONE_RECORDED
    return NoFixReason.NOT_NEEDED_WHERE_TESTED if has_gaps(report) else NoFixReason.NOT_NEEDED
