"""From the counts under each change of settings to findings and a recommendation."""

import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Change, Recommendation, describe, verified_fix
from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.model.trial import SettingsTally, Trial
from ucxdiag.trial.settings.assignments import COMMAND_LINE, Assignment
from ucxdiag.trial.settings.causes import cured_causes, uncured_causes


class Observations(NamedTuple):
    #: The command as it is comes first.
    tallies: list[SettingsTally]
    #: The change that got through its confirmation runs without failing, if one did.
    tested: SettingsTally | None
    site: Mapping[str, Setting]
    ucx: Ucx
    own: list[Assignment]
    pmls: Mapping[str, set[str]]


def conclude_passing(command: list[str], tallies: list[SettingsTally]) -> Trial:
    summary = f"It passes as it is ({tallies[0].score} failed), so nothing needs to change."
    no_fault = finding(
        "no-fault",
        summary="The command exits with 0, and its output shows no crash.",
        evidence=[
            f"With {describe(tally.settings)} it failed {tally.score} ({tally.findings[0].id})."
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


def conclude(command: list[str], seen: Observations) -> Trial:
    baseline, tested = seen.tallies[0], seen.tested
    summary = f"As it is, it failed {baseline.score} ({baseline.usual_ending}). "
    recommendation = None
    if tested and tested.confirmation and tested.confirmation.verdict == "confirmed":
        summary += f"{describe(tested.settings)} cures it ({tested.score} failed)."
        findings = cured_causes(seen.tallies, tested.settings, seen.site)
        findings[0].evidence.append(tested.confirmation.evidence("the cure", "the original"))
        findings[0].evidence += [
            f"As it is, it has {name}={seen.site[name].value}, from {seen.site[name].source}."
            for name in tested.settings
            if name in seen.site
        ]
        for cause in findings:
            cause.next_step = _how_to_apply(tested.settings, seen.site)
        findings += _bypass(tested.settings, seen.pmls)
        recommendation = _recommendation(tested, baseline)
    elif tested and tested.confirmation:
        summary += "That is too seldom to tell whether any setting cures it."
        findings = [*uncured_causes([baseline], seen.ucx), _inconclusive(tested)]
    else:
        overrides = list(_overrides(seen))
        summary += _no_cure(seen.tallies, bool(overrides))
        # A change that may never have reached the program rules nothing out.
        findings = uncured_causes([baseline] if overrides else seen.tallies, seen.ucx) + overrides
        findings[0].evidence.append(
            f"It also failed under each of the {len(seen.tallies) - 1} changes that were tried."
        )
    return Trial(
        command=command,
        summary=summary,
        findings=findings,
        recommendation=recommendation,
        runs=seen.tallies,
    )


def _no_cure(tallies: list[SettingsTally], overridden: bool) -> str:
    if overridden:
        return "No change cured it, but the command may override some of them."
    if tallies[0].runs - tallies[0].failures == 1 and all(one.rate == 1 for one in tallies[1:]):
        return "No UCX setting cures it. Only one run passed: can it run twice in one directory?"
    if not all(tally.fails_like(tallies[0]) for tally in tallies):
        return "No UCX setting that was tried cures it, though some change how it fails."
    verdict = "No UCX setting that was tried matters: it fails under all of them."
    if all(set(tally.endings) == {"timeout"} for tally in tallies):
        verdict += " If it only needs longer, raise --timeout."
    return verdict


def _recommendation(cure: SettingsTally, baseline: SettingsTally) -> Recommendation:
    reason = f"The command failed {baseline.score} as it is, and {cure.score} with this change."
    return verified_fix(cure.settings, dict.fromkeys(cure.settings, reason))


def _how_to_apply(cure: Change, site: Mapping[str, Setting]) -> str:
    lines = (
        f"`unset {name}`" if value is None else f"`export {name}={shlex.quote(value)}`"
        for name, value in cure.items()
    )
    advice = f"Before the launch, {' and '.join(lines)}."
    for name in cure:
        if name in site and site[name].source != "environment":
            advice += f" {name} is also set in {site[name].source}: change it there."
        elif name not in site and cure[name] is None:
            advice += f" Look for {name} in your scripts and in each host's login scripts."
    flags = [
        f"-x {name}" for name, value in cure.items() if value is not None and name.startswith("UCX")
    ]
    if flags:
        advice += f" Open MPI needs `{' '.join(flags)}` to pass that on to other hosts."
    return advice


def _inconclusive(tested: SettingsTally) -> Finding:
    assert tested.confirmation
    return finding(
        "inconclusive",
        summary=f"It never failed with {describe(tested.settings)}, but that may have been luck.",
        evidence=[tested.confirmation.evidence("the change", "the original")],
        next_step=f"`--repeat {tested.confirmation.repeat_needed}` would probably settle it.",
    )


def _bypass(cure: Change, pmls: Mapping[str, set[str]]) -> Iterator[Finding]:
    with_cure, without = pmls.get(describe(cure), set()), pmls.get(describe({}), set())
    if with_cure - {"ucx"} and "ucx" in without:
        chosen = " or ".join(sorted(with_cure - {"ucx"}))
        evidence = f"Open MPI selects ucx as it is, and {chosen} with {describe(cure)}."
        yield finding("cure-bypasses-ucx", evidence=[evidence])


def _overrides(seen: Observations) -> Iterator[Finding]:
    tried = {name for tally in seen.tallies for name in tally.settings}
    evidence = [
        f"{name} is changed in {where}" if name else f"The environment is withheld in {where}"
        for name, _, where in seen.own
        if (name is None or name in tried) and where != COMMAND_LINE
    ]
    if evidence:
        yield finding("setting-overridden", evidence=dict.fromkeys(evidence))
