"""The steps of `try`: run the command unchanged, look closer at its failure, and seek a cure."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ucxdiag.findings.advice import tailor_findings
from ucxdiag.fix.candidates import REMEDIES, Fault, propose_changes
from ucxdiag.fix.guard import GuardResult, not_tried, try_guard
from ucxdiag.fix.search import find_fix
from ucxdiag.fix.suspects import Suspects
from ucxdiag.inventory.host import take_inventory
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import CACHE_OFF, COMBINATIONS, EVENTS_OFF, Change, Variables
from ucxdiag.model.trial import GuardTrial, Trial, names_a_cause
from ucxdiag.native import build_ld_preload
from ucxdiag.process.delivery import find_rank_programs
from ucxdiag.trial.own_settings import find_assignments, find_site_settings
from ucxdiag.trial.program import NotRepeatable, Program
from ucxdiag.trial.runs import Causes, Run
from ucxdiag.trial.try_causes import CACHE_SETTINGS, CPU_ON_GPU_MEMORY
from ucxdiag.trial.try_findings import (
    Observations,
    conclude_not_repeatable,
    conclude_own_fault,
    conclude_passing,
    conclude_race,
    conclude_search,
)
from ucxdiag.trial.try_races import RaceCheck, look_for_races
from ucxdiag.trial.try_routes import cure_slow_route
from ucxdiag.trial.workload import CommandGuardTest, CommandWorkload, CountedRuns
from ucxdiag.watch.checks import diagnose
from ucxdiag.watch.checks.memory_type import MISDETECT
from ucxdiag.watch.checks.slow_routes import SLOW_PATH
from ucxdiag.watch.timeouts import find_rank_stacks
from ucxdiag.watch.watcher import CORRECT_UCX

#: If the command passes unchanged but fails under other settings, its pass may have been luck.
#: It then gets up to this many more runs.
_EXTRA_BASELINE_RUNS = 4
#: Where the recording shows one of these, the fault is the program's and there is no cure to seek.
_OWN_FAULTS = ("bad-buffer", "buffer-in-use", "wrong-memory-type", "send-deadlock")


def _is_certain_fault(found: Finding) -> bool:
    return (found.severity, found.confidence) == ("critical", "high")


class _Inspection(NamedTuple):
    """The run that shows best how the unchanged command fails, and the causes found so far."""

    run: Run
    causes: Causes
    #: Whether libwatch corrected UCX in that run.
    corrected: bool = False

    def saw(self, *finding_ids: str) -> bool:
        """Whether the recording, and not just the output, shows that one of these is a cause."""
        findings = diagnose(self.run.recording, failed=True, corrected=self.corrected).findings
        return any(found.id in finding_ids and _is_certain_fault(found) for found in findings)

    @property
    def shows_own_fault(self) -> bool:
        """Whether the program is certainly at fault, and no miss by UCX could be the cause."""
        return self.saw(*_OWN_FAULTS) and not self.saw(MISDETECT)


def _is_settled(inspection: _Inspection | None) -> bool:
    """Whether the command fails for a reason that is certain, and is not a race."""
    if inspection is None:
        return False
    cause = inspection.causes.findings[0]
    is_certain = names_a_cause(cause) and cause.confidence == "high"
    return inspection.shows_own_fault or (is_certain and cause.id != "missing-stream-sync")


async def run_try(
    program: Program, varied: Sequence[Variables], repeat: int, *, guard: bool = False
) -> Trial:
    """Run the whole experiment on a program, and return its result.

    `varied` has the user's own changes to try, and each change gets at least `repeat` runs.
    """
    # This comes first, so that a missing library is reported before any run.
    guard_library = build_ld_preload("guard") if guard else None
    guard_result = not_tried("no failure was shown to come from UCX's memory type cache")
    runs, changes = CountedRuns(program, repeat), list(map(Change, varied))
    baseline, inspection = runs.baseline, None
    try:
        if failed_run := await _find_unchanged_failure(runs, changes):
            inspection = _Inspection(failed_run, Causes(baseline.findings, baseline.silent))
            if not inspection.shows_own_fault:
                for look_closer in (_rerun_for_backtrace, _rerun_with_correction):
                    inspection = await look_closer(runs, inspection)
                    baseline.findings, baseline.silent = inspection.causes
        races = await look_for_races(runs) if not _is_settled(inspection) else RaceCheck()
        if inspection is None:
            trial = await _conclude_without_failure(runs, races, changes)
        elif inspection.shows_own_fault:
            for change in changes:
                await runs.try_change(change)
            trial = conclude_own_fault(program.command, runs.tallies)
        elif races.may_explain(inspection.run, inspection.causes.findings[0]):
            for change in changes:
                await runs.try_change(change)
            trial = conclude_race(program.command, runs.tallies, races.findings)
        else:
            trial, tried = await _search_for_cure(runs, inspection, changes, with_guard=guard)
            guard_result = tried or guard_result
            trial.findings += races.list_caveats()
        trial.races = list(races.races)
    except NotRepeatable as error:
        trial = conclude_not_repeatable(program.command, baseline, str(error))
    if inspection:
        _add_buffers_and_stacks(trial, inspection)
    if guard_library:
        trial.guard = _report_guard(guard_result, guard_library)
    return trial


async def _conclude_without_failure(
    runs: CountedRuns, races: RaceCheck, varied: list[Change]
) -> Trial:
    """Return the result for a command that passes, having cured any slow route."""
    seen = diagnose(runs.get_runs(Change())[0].recording, failed=False, corrected=False)
    wrong_buffers = list(filter(_is_certain_fault, seen.findings))
    faults = [*wrong_buffers, *races.findings]
    slow = [found for found in seen.findings if found.id == SLOW_PATH]
    # A faster route changes the timing, which a program that passes by luck may not survive.
    if slow and not faults:
        trial = await cure_slow_route(runs, slow[0], varied)
    else:
        trial = conclude_passing(runs.program.command, runs.tallies, faults, saw_ucx=runs.saw_ucx)
        trial.findings += slow
    trial.findings += filter(None, [races.gap])
    trial.buffers = seen.buffers if wrong_buffers else []
    return trial


async def _find_unchanged_failure(runs: CountedRuns, varied: list[Change]) -> Run | None:
    """Return the first run in which the unchanged command fails, or None if it seems sound."""
    if (await runs.try_change(Change())).failures:
        return next(run for run in runs.get_runs(Change()) if run.failure)
    for change in [*COMBINATIONS, *varied]:
        await runs.try_change(change)
    if any(tally.failures for tally in runs.tallies):
        for _ in range(_EXTRA_BASELINE_RUNS):
            if (run := await runs.run_once(Change())).failure:
                return run
    return None


async def _rerun_for_backtrace(runs: CountedRuns, inspection: _Inspection) -> _Inspection:
    """If the cause is in doubt, repeat the failure with UCX asked for a backtrace.

    A recent UCX prints none by default. Its signal handler can itself kill a program, so these
    runs are not counted, and are believed only where they end as the counted ones did.
    """
    recording, baseline = inspection.run.recording, runs.baseline
    is_certain = any(
        names_a_cause(found) and found.confidence == "high" for found in inspection.causes.findings
    )
    # The first run is the command as typed, in which Open MPI preloads nothing on other hosts.
    missed_ranks = recording.unwatched_ranks or (
        not recording.processes and find_rank_programs(runs.program.command)
    )
    backtrace_may_help = not (is_certain or baseline.usual_ending.timed_out)
    if inspection.saw(MISDETECT) or not (backtrace_may_help or missed_ranks):
        return inspection
    for _ in range(runs.repeat):
        run = await runs.program.run({"UCX_HANDLE_ERRORS": "bt"})
        if run.failure in baseline.endings:
            causes = run.find_causes()
            killed_by_handler = causes.findings[0].id == "signal-handler-clash"
            return inspection if killed_by_handler else _Inspection(run, causes)
    return inspection


async def _rerun_with_correction(runs: CountedRuns, inspection: _Inspection) -> _Inspection:
    """If UCX missed a buffer, list all that it misses with an uncounted run that corrects it."""
    if not inspection.saw(MISDETECT):
        return inspection
    run = await runs.program.run({}, CORRECT_UCX)
    for complete in diagnose(run.recording, failed=False, corrected=True).findings:
        if complete.id == MISDETECT:
            findings = [
                complete if found.id == MISDETECT else found for found in inspection.causes.findings
            ]
            return _Inspection(run, inspection.causes._replace(findings=findings), corrected=True)
    return inspection


async def _search_for_cure(
    runs: CountedRuns, inspection: _Inspection, varied: list[Change], *, with_guard: bool
) -> tuple[Trial, GuardResult | None]:
    """Return the result of the search for settings, and that of the guard's trial if it had one."""
    host = (await take_inventory(os.environ)).host
    assignments = find_assignments(runs.program.command)
    site = find_site_settings(host.ucx, os.environ, assignments)
    workload = CommandWorkload(runs, saw_misdetection=inspection.saw(MISDETECT))
    suspects = Suspects(site.values(), [host])
    fault = await _describe_fault(runs, inspection, varied, suspects)
    found = await find_fix(workload, partial(propose_changes, fault, suspects))
    cure = found.change if found else Change()

    # The guard stands in for a cure's cache settings. It is also tried where a missed buffer has
    # no cure, as when a script overrides the settings.
    replaced = [name for name in cure.variables if name in CACHE_SETTINGS]
    guard_result = None
    if with_guard and (replaced if found else inspection.saw(MISDETECT)):
        guard_result = await try_guard(CommandGuardTest(workload), cure, replaced)

    observations = Observations(
        tallies=runs.tallies,
        candidate=runs.get_tally(cure) if found else None,
        site=site,
        ucx=host.ucx,
        assignments=assignments,
        fully_watched=inspection.run.recording.is_complete,
    )
    trial = conclude_search(runs.program.command, observations)
    values = {name: setting.value for name, setting in site.items()}
    trial.findings = tailor_findings(trial.findings, host.mpi.names, values)
    return trial, guard_result


async def _describe_fault(
    runs: CountedRuns, inspection: _Inspection, varied: list[Change], suspects: Suspects
) -> Fault:
    """Return the failure for the search, having run the changes that the result should show."""

    async def goes_away(change: Change) -> bool:
        return not (await runs.try_change(change)).failures

    causes = [found.id for found in inspection.causes.findings]
    remedies = [remedy for cause in causes for remedy in REMEDIES.get(cause, ())]
    cures = [CACHE_OFF, *varied, *remedies, EVENTS_OFF]
    # Unless the recording has shown the cause, the pattern of passes and failures has to.
    for change in varied if inspection.saw(MISDETECT) else cures:
        await runs.try_change(change)
    if "UCX_TLS" not in suspects.settings and not CPU_ON_GPU_MEMORY.isdisjoint(causes):
        # Another host's login scripts may set a UCX_TLS that cannot be seen from here.
        cures.append(Change({"UCX_TLS": None}))
    is_about_memory = causes[0] in CPU_ON_GPU_MEMORY
    return Fault(goes_away, suspects.bare(), cures, may_involve_network=not is_about_memory)


def _add_buffers_and_stacks(trial: Trial, inspection: _Inspection) -> None:
    run = inspection.run
    diagnosis = diagnose(run.recording, failed=bool(run.failure), corrected=inspection.corrected)
    trial.buffers = diagnosis.buffers
    trial.stacks = find_rank_stacks(run.recording) if run.ending.timed_out else []


def _report_guard(result: GuardResult, library: str) -> GuardTrial:
    return GuardTrial(
        verified=result.outcome == "proved",
        outcome=result.outcome,
        summary=result.summary,
        library=library,
        settings=result.change.variables,
    )
