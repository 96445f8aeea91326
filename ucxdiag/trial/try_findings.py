"""The result of `try`: a summary, findings and a recommendation for each way that it can end.

In every list of tallies here, the unchanged command comes first.
"""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import (
    Confirmation,
    Recommendation,
    Variables,
    describe_variables,
    find_test_aids,
    make_verified_fix,
)
from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.model.trial import SettingsTally, Trial
from ucxdiag.text import join_names
from ucxdiag.trial.own_settings import Assignment, find_place
from ucxdiag.trial.reporting import report_inconclusive
from ucxdiag.trial.try_causes import find_cured_causes, find_uncured_causes
from ucxdiag.trial.try_warnings import (
    changes_buffering,
    warn_of_bypass,
    warn_of_hidden_deadlock,
    warn_of_overrides_in_scripts,
    warn_of_recorded_overrides,
)


class Observations(NamedTuple):
    """What is known once the search for a cure has ended."""

    tallies: list[SettingsTally]
    #: The change that got through its confirmation runs without failing, if one did.
    candidate: SettingsTally | None
    #: The settings that the site and the user have made, by name.
    site: Mapping[str, Setting]
    ucx: Ucx
    #: Where the command itself changes UCX variables.
    assignments: list[Assignment]
    #: Whether every rank was watched as the command failed, so that the cause is no guess.
    fully_watched: bool


def conclude_passing(
    command: list[str], tallies: list[SettingsTally], faults: list[Finding], *, saw_ucx: bool
) -> Trial:
    """Return the result for a command that passes unchanged.

    `faults` are what was seen to be wrong all the same. `saw_ucx` says whether a buffer was seen to
    reach UCX in any run.
    """
    passes = f"It passes as it is ({tallies[0].score} failed)"
    if faults:
        return Trial(
            command=command,
            summary=f"{passes}, but a fault was seen, so that may be luck.",
            findings=[replace(found, severity="warning") for found in faults],
            recommendation=None,
            runs=tallies,
        )
    summary = f"{passes}, so nothing needs to change."
    if not saw_ucx:
        summary += " But it was not seen to give UCX any buffer, so this says nothing about UCX."
    no_fault = finding(
        "no-fault",
        summary="The command exits with 0, and its output shows no crash.",
        evidence=[
            f"With {describe_variables(tally.settings)} it failed {tally.score} "
            f"({tally.findings[0].id})."
            for tally in tallies
            if tally.failures
        ],
        next_step="For a crash that comes and goes, add `--repeat 10` or more.",
    )
    return Trial(
        command=command,
        summary=summary,
        findings=[no_fault],
        recommendation=Recommendation(verified=True),
        runs=tallies,
    )


def conclude_not_repeatable(command: list[str], baseline: SettingsTally, evidence: str) -> Trial:
    """Return the result for a command that cannot be run twice."""
    outcome = f"failed ({baseline.usual_ending})" if baseline.failures else "passed"
    not_repeatable = finding(
        "not-repeatable", evidence=[evidence], severity=None if baseline.failures else "info"
    )
    return Trial(
        command=command,
        summary=f"The first run {outcome}, but this command cannot be run twice, so no setting "
        "could be tested.",
        findings=[*baseline.findings, not_repeatable],
        recommendation=None,
        runs=[baseline],
    )


def conclude_own_fault(command: list[str], tallies: list[SettingsTally]) -> Trial:
    """Return the result for a command that was seen to fail through a bug of its own."""
    baseline, *varied = tallies
    summary = f"{_describe_baseline(baseline)} "
    summary += "The fault is the program's own, and no UCX setting cures it."
    passing = [tally for tally in varied if not tally.failures]
    if passing:
        changes = (describe_variables(tally.settings) for tally in passing)
        summary += f" {join_names(changes, 3)} only hides it."
    return Trial(
        command=command,
        summary=summary,
        findings=[*baseline.findings, *warn_of_hidden_deadlock(baseline, passing)],
        recommendation=None,
        runs=tallies,
    )


def conclude_race(
    command: list[str], tallies: list[SettingsTally], races: Sequence[Finding]
) -> Trial:
    """Return the result for a failing command in which a race may well be the cause."""
    baseline, *varied = tallies
    summary = (
        f"{_describe_baseline(baseline)} It has a race on a GPU buffer, so no UCX setting is "
        "recommended: one that passes may only shift the timing."
    )
    if passing := [describe_variables(tally.settings) for tally in varied if not tally.failures]:
        summary += f" It passed with {join_names(passing, 3)}."
    return Trial(
        command=command,
        summary=summary,
        findings=[replace(found, severity="critical") for found in races],
        recommendation=None,
        runs=tallies,
    )


def conclude_search(command: list[str], observations: Observations) -> Trial:
    """Return the result for a failing command, whether or not the search found a cure."""
    baseline, candidate = observations.tallies[0], observations.candidate
    recommendation = None
    if not (candidate and candidate.confirmation):
        verdict, findings = _report_no_cure(observations)
    elif candidate.confirmation.verdict == "confirmed":
        verdict = f"{describe_variables(candidate.settings)} cures it ({candidate.score} failed)."
        findings = _report_cure(observations, candidate, candidate.confirmation)
        recommendation = _recommend(candidate, baseline)
    else:
        verdict = "That is too seldom to tell whether any setting cures it."
        observed = f"It never failed with {describe_variables(candidate.settings)}"
        findings = [
            *find_uncured_causes([baseline], observations.ucx),
            report_inconclusive(observed, candidate.confirmation, "the change", "the original"),
        ]
    return Trial(
        command=command,
        summary=f"{_describe_baseline(baseline)} {verdict}",
        findings=findings,
        recommendation=recommendation,
        runs=observations.tallies,
    )


def _describe_baseline(baseline: SettingsTally) -> str:
    return f"As it is, it failed {baseline.score} ({baseline.usual_ending})."


def _report_cure(
    observations: Observations, cure: SettingsTally, confirmation: Confirmation
) -> list[Finding]:
    tallies, site = observations.tallies, observations.site
    findings = find_cured_causes(tallies, cure.change, site)
    findings[0].evidence.append(confirmation.evidence("the cure", "the original"))
    places = {
        name: find_place(site[name], observations.assignments)
        for name in cure.settings
        if name in site
    }
    findings[0].evidence += [
        f"As it is, it has {name}={site[name].value}, from {place or 'environment'}."
        for name, place in places.items()
    ]
    for cause in findings:
        cause.next_step = explain_how_to_apply(cure.settings, places)
    findings += warn_of_bypass(tallies[0], cure)
    if changes_buffering(cure):
        findings += warn_of_hidden_deadlock(tallies[0], [cure])
    findings += warn_of_recorded_overrides(tallies)
    return findings


def _recommend(cure: SettingsTally, baseline: SettingsTally) -> Recommendation:
    reason = f"The command failed {baseline.score} as it is, and {cure.score} with this change."
    fix = make_verified_fix(cure.settings, dict.fromkeys(cure.settings, reason))
    return replace(fix, scope="affected-jobs", confirmation=cure.confirmation)


def explain_how_to_apply(cure: Variables, places: Mapping[str, str | None]) -> str:
    """Return the next step. `places` has `find_place`'s answer for each variable already set."""
    commands = (
        f"`unset {name}`" if value is None else f"`export {name}={shlex.quote(value)}`"
        for name, value in cure.items()
    )
    advice = f"Before the launch, {' and '.join(commands)}."
    for name in cure:
        if place := places.get(name):
            advice += f" {name} is also set in {place}: change it there."
        elif name not in places and cure[name] is None:
            advice += f" Look for {name} in your scripts and in each host's login scripts."
    flags = [
        f"-x {name}" for name, value in cure.items() if value is not None and name.startswith("UCX")
    ]
    if flags:
        advice += f" Open MPI: give mpiexec `{' '.join(flags)}` to pass that on to other hosts."
    return advice


def _report_no_cure(observations: Observations) -> tuple[str, list[Finding]]:
    """Return the end of the summary, and the findings, where no change could be recommended."""
    tallies, fully_watched = observations.tallies, observations.fully_watched
    failing = [tally for tally in tallies if tally.failures]
    overrides = list(warn_of_recorded_overrides(tallies))
    if not (overrides or fully_watched):
        overrides += warn_of_overrides_in_scripts(tallies, observations.assignments)
    if overrides:
        verdict = "No change cured it, but the command may override some of them."
        # A change that may never have reached the program rules nothing out.
        causes = find_uncured_causes(tallies[:1], observations.ucx, fully_watched=fully_watched)
    else:
        verdict = _describe_failing_changes(failing)
        causes = find_uncured_causes(failing, observations.ucx, fully_watched=fully_watched)
    passing = [tally for tally in tallies if not tally.failures]
    if aids := [name for tally in passing for name in find_test_aids(tally.settings)]:
        verdict += (
            f" It passed with {join_names(aids)}, a test aid that breaks programs' local rank."
        )
    causes[0].evidence.append(
        f"It also failed under each of the {len(failing) - 1} changes that were tried."
    )
    return verdict, causes + overrides


def _describe_failing_changes(failing: list[SettingsTally]) -> str:
    baseline, *changed = failing
    if baseline.runs - baseline.failures == 1 and all(tally.rate == 1 for tally in changed):
        return "No UCX setting cures it. Only one run passed: can it run twice in one directory?"
    if not all(tally.fails_like(baseline) for tally in failing):
        return "No UCX setting that was tried cures it, though some change how it fails."
    verdict = "No UCX setting that was tried matters: it fails under all of them."
    if all(tally.only_times_out for tally in failing):
        verdict += " If it only needs longer, raise --timeout."
    return verdict
