"""The result of `watch`: a run's status and summary, from the checks and from what they covered."""

import os

from ucxdiag.findings.advice import tailor_findings
from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding, Status, derive_status
from ucxdiag.model.self_check import Interface
from ucxdiag.model.trial import Ending
from ucxdiag.model.watch import NamedBuffer, Race, RankStack, WatchResult
from ucxdiag.text import format_count, format_ranks, join_names
from ucxdiag.watch.checks import diagnose
from ucxdiag.watch.checks.memory_type import (
    MISDETECT,
    advise_on_misdetection,
    find_misdetected_buffers,
)
from ucxdiag.watch.checks.races import NOT_CHECKED, report_unchecked_transfers
from ucxdiag.watch.checks.slow_routes import ROUTE_UNKNOWN, SLOW_PATH, report_unknown_routes
from ucxdiag.watch.evidence import TRY_SETTINGS
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.routes import add_up_routes
from ucxdiag.watch.timeouts import describe_rank_stacks, find_rank_stacks
from ucxdiag.watch.traffic import list_traffic

_HOW_TO_REACH_RANKS = (
    "Every host needs ucxdiag at the same path, and must be able to write to the working directory "
    "or to UCXDIAG_SHARED_DIR. No wrapper or container may drop LD_PRELOAD."
)


def judge_run(
    command: list[str],
    recording: Recording,
    ending: Ending | None,
    *,
    with_races: bool = True,
    running: bool = False,
) -> WatchResult:
    """Return the verdict on a run in which libwatch corrected UCX.

    `ending` is None where the user stopped the run, or it is still `running`.
    """
    failure = _describe_failure(recording, ending)
    findings, buffers, races, explained = diagnose(recording, failed=bool(failure), corrected=True)
    stacks = find_rank_stacks(recording) if ending and ending.timed_out else []
    # A command that fails before it reaches UCX says nothing about UCX.
    failed_in_view = bool(
        failure and (recording.buffer_count or recording.find("signal") or stacks)
    )
    gap = _report_coverage_gap(recording, failed=bool(failure))
    race_and_route_gaps = [
        *filter(None, [report_unchecked_transfers(recording), report_unknown_routes(recording)])
    ]

    status: Status
    if buffers or failed_in_view or any(found.severity == "critical" for found in findings):
        status = "critical"
    elif running and derive_status(findings) == "warning":
        status = "warning"
    elif gap or race_and_route_gaps or not ending:
        status = "unknown"
    else:
        status = derive_status(findings)

    if failure and failed_in_view and not explained:
        findings.append(_report_unexplained_failure(recording, failure, stacks))
    findings += filter(None, [gap, *race_and_route_gaps])
    for found in findings:
        if found.id == MISDETECT:
            found.next_step = ""  # The result's advice takes its place.
    outcome = "is still running" if running else "passed" if ending else "was stopped"
    outcome = f"failed ({failure})" if failure else outcome
    headline, details = _summarise(recording, outcome, buffers, races, findings)
    if recording.buffer_count:
        cut_short = bool(failure or not ending) or not recording.has_final_counts
        details += _describe_counts(recording, cut_short=cut_short)
    if recording.gpu_buffer_count or recording.race_check_count:
        details.append(_describe_race_check(recording, races, with_races=with_races))
    details += _describe_self_checks(recording)
    return WatchResult(
        command=command,
        status=status,
        headline=headline,
        summary=" ".join([headline, *details]),
        findings=tailor_findings(findings, recording.possible_mpis, os.environ),
        program_exit=ending.status if ending else None,
        running=running,
        ranks_watched=len(recording.watched_ranks),
        buffers_checked=recording.buffer_count,
        gpu_buffers_checked=recording.gpu_buffer_count,
        race_checks=recording.race_check_count,
        buffers=buffers,
        races=races,
        routes=add_up_routes(list_traffic(recording)),
        stacks=stacks,
        advice=advise_on_misdetection(recording, passed=bool(ending and not failure)),
    )


def _describe_failure(recording: Recording, ending: Ending | None) -> str | None:
    if ending is None:
        return "a process died" if recording.find("signal") else None
    failure = recording.find_failure(ending)
    return str(failure) if failure else None


def _report_unexplained_failure(
    recording: Recording, failure: str, stacks: list[RankStack]
) -> Finding:
    corrected = bool(find_misdetected_buffers(recording))
    clause = (
        "even though ucxdiag corrected UCX" if corrected else "but no buffer was seen to be wrong"
    )
    return finding(
        "unrecognised-failure",
        summary=f"The program failed ({failure}), {clause}.",
        evidence=describe_rank_stacks(stacks),
        next_step=TRY_SETTINGS,
    )


def _report_coverage_gap(recording: Recording, *, failed: bool) -> Finding | None:
    """Return why the recording cannot show that the run was sound, if there is a reason."""
    if recording.has_losses:
        summary = "Some of what was seen could not be written down, so a fault may be missing."
        step = (
            "Check the working directory for space and quota, or set UCXDIAG_SHARED_DIR to "
            "another. The program may also have used up its file descriptors."
        )
    elif recording.opaque_buffer_count and not recording.buffer_count:
        summary = "Every message had a derived datatype, whose buffers only MPI can find."
        step = TRY_SETTINGS
    elif failed and not recording.buffer_count:
        summary = "The command failed before any buffer was seen to reach UCX."
        step = "Start from the error that it printed. To see whether UCX and MPI can start here: "
        step += "`ucxdiag doctor`."
    elif not recording.watched_ranks:
        summary = "No process was seen to start UCX."
        step = "If the program does use UCX, it must link to libucp as a shared library. "
        step += _HOW_TO_REACH_RANKS
    elif not recording.buffer_count:
        summary = "UCX started, but was given no buffer: the messages, if any, went another way."
        step = (
            "Open MPI: make it use UCX with `export OMPI_MCA_pml=ucx`. "
            "To see which path MPI takes: `mpiexec -n 2 ucxdiag matrix --preset quick`."
        )
    elif ranks := recording.unwatched_ranks:
        summary = f"Nothing was heard from {format_ranks(ranks)}."
        step = _HOW_TO_REACH_RANKS
    elif releases := recording.unknown_releases:
        summary = f"What UCX {join_names(releases)} takes a buffer for cannot be watched."
        for failure in recording.find_self_check_failures(Interface.CACHE).values():
            summary += f" It is newer than ucxdiag knows, and failed the self-check: {failure}."
        step = "To test the settings instead, which works on any release: `ucxdiag try -- COMMAND`."
    else:
        return None
    return finding("not-tested", summary=summary, next_step=step, layer="")


def _summarise(
    recording: Recording,
    outcome: str,
    buffers: list[NamedBuffer],
    races: list[Race],
    findings: list[Finding],
) -> tuple[str, list[str]]:
    """Return a headline that can stand alone, and any sentence that must follow it."""
    if not recording.buffer_count:
        return "Nothing was checked: no buffer was seen to reach UCX.", [f"The program {outcome}."]
    details, ids = [], {found.id for found in findings}
    if misdetected := find_misdetected_buffers(recording):
        headline = (
            f"UCX took {format_count(len(misdetected), 'buffer')} for the wrong type of memory."
        )
        details.append(f"ucxdiag corrected UCX each time, and the program {outcome}.")
    elif buffers:
        headline = f"The program {outcome}, with {format_count(len(buffers), 'buffer')} at fault."
    elif races:
        count = len({(race.kind, *race.used_at[:1], *race.work_at[:1]) for race in races})
        headline = f"The program {outcome}, with {format_count(count, 'race')} on GPU buffers."
    elif SLOW_PATH in ids:
        headline = f"The program {outcome}, but sent GPU data by a slow route."
    elif recording.is_complete and ROUTE_UNKNOWN in ids:
        headline = f"The program {outcome}, but the route of its GPU data is not known."
    elif recording.is_complete and NOT_CHECKED in ids:
        headline = f"The program {outcome}, but not all of it could be checked for races."
    elif recording.is_complete:
        headline = f"The program {outcome}, and UCX took no buffer for the wrong type."
    else:
        headline = f"The program {outcome}, but not all of it could be watched."
    return headline, details


def _describe_counts(recording: Recording, *, cut_short: bool) -> list[str]:
    buffers = format_count(recording.buffer_count, "buffer")
    if cut_short:
        buffers = f"at least {buffers}"
    ranks = format_count(len(recording.watched_ranks), "rank")
    on_gpu = f"{recording.gpu_buffer_count:,}" if recording.gpu_buffer_count else "none"
    sentences = [f"Checked: {buffers} of {ranks}, {on_gpu} of them on a GPU."]
    if opaque := recording.opaque_buffer_count:
        sentences.append(f"{opaque:,} more had derived datatypes, which only MPI can read.")
    return sentences


def _describe_self_checks(recording: Recording) -> list[str]:
    """Return a sentence for each release whose cache was watched because of the self-check."""
    checked = {record.version for _, record in recording.find("self-check")}
    without_routes = recording.find_self_check_failures(Interface.TRANSPORTS)
    return [
        f"UCX {version} is newer than ucxdiag knows, and passed the self-check"
        + (" except for its routes." if version in without_routes else ".")
        for version in sorted(checked - set(recording.unknown_releases))
    ]


def _describe_race_check(recording: Recording, races: list[Race], *, with_races: bool) -> str:
    if not with_races:
        return "Races were not checked, because of --no-races."
    checked = f"Checked for races: {format_count(recording.race_check_count, 'GPU transfer')}"
    return f"{checked}." if races else f"{checked}, in which none was found."
