"""From the counts under each change of settings to findings and a recommendation."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.fix.candidates import REMEDIES
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import (
    Change,
    Recommendation,
    Variables,
    describe,
    find_test_aids,
    verified_fix,
)
from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.model.trial import SettingsTally, Trial
from ucxdiag.text import some
from ucxdiag.trial.output import inconclusive, names_a_cause
from ucxdiag.trial.own_settings import Assignment
from ucxdiag.trial.program import Pmls

#: Causes that look alike in a log: the CPU touched GPU memory.
LOOKALIKES = ("memtype-misdetect", "ucx-no-cuda", "cuda-copy-missing", "mpi-not-cuda-aware")
MISDETECT = "memtype-misdetect"
#: Settings of the memory type cache, and of the hooks that fill it.
CACHE_SETTINGS = {
    "UCX_MEMTYPE_CACHE",
    "UCX_MEM_EVENTS",
    "UCX_MEM_CUDA_HOOK_MODE",
    "UCX_MEM_CUDA_RELOC",
}
_ALSO_CURED_BY_CACHE_OFF = ("stale-rcache", "mem-hooks-unavailable")
#: Settings that decide up to what size a send returns without its receive.
_BUFFERING = re.compile(r"UCX_\w*(THRESH|SEG_SIZE)|.*(?i:eager).*")


class Observations(NamedTuple):
    #: The command as it is comes first.
    tallies: list[SettingsTally]
    #: The change that got through its confirmation runs without failing, if one did.
    tested: SettingsTally | None
    site: Mapping[str, Setting]
    ucx: Ucx
    own: list[Assignment]
    pmls: Pmls
    #: Whether every rank was watched as the command failed, so the cause is no guess.
    watched: bool = False


def passing_trial(command: list[str], tallies: list[SettingsTally]) -> Trial:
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


def unrepeatable_trial(command: list[str], baseline: SettingsTally, evidence: str) -> Trial:
    first = f"failed ({baseline.usual_ending})" if baseline.failures else "passed"
    return Trial(
        command=command,
        summary=f"The first run {first}, but this command cannot be run twice, so no setting "
        "could be tested.",
        findings=[
            *baseline.findings,
            finding(
                "not-repeatable",
                evidence=[evidence],
                severity=None if baseline.failures else "info",
            ),
        ],
        recommendation=None,
        runs=[baseline],
    )


def own_fault_trial(command: list[str], tallies: list[SettingsTally]) -> Trial:
    baseline, *varied = tallies
    summary = f"As it is, it failed {baseline.score} ({baseline.usual_ending}). "
    summary += "The fault is the program's own, and no UCX setting cures it."
    hiding = [tally for tally in varied if not tally.failures]
    if hiding:
        summary += f" {some((describe(tally.settings) for tally in hiding), 3)} only hides it."
    warnings = _hidden_deadlock(baseline, hiding) if baseline.usually_times_out else []
    return Trial(
        command=command,
        summary=summary,
        findings=[*baseline.findings, *warnings],
        recommendation=None,
        runs=tallies,
    )


def _hidden_deadlock(baseline: SettingsTally, passing: list[SettingsTally]) -> list[Finding]:
    evidence = [f"It hangs as it is, and passes with {describe(one.settings)}." for one in passing]
    sure = baseline.findings[0].id == "send-deadlock"
    summary = "The setting hides the program's deadlock, and does not cure it." if sure else None
    return [finding("cure-hides-deadlock", summary=summary, evidence=evidence)] if evidence else []


def failing_trial(command: list[str], seen: Observations) -> Trial:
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
        if baseline.usually_times_out and any(map(_BUFFERING.fullmatch, tested.settings)):
            findings += _hidden_deadlock(baseline, [tested])
        findings += _seen_overrides(seen.tallies)
        recommendation = _recommendation(tested, baseline)
    elif tested and tested.confirmation:
        summary += "That is too seldom to tell whether any setting cures it."
        observed = f"It never failed with {describe(tested.settings)}"
        findings = uncured_causes([baseline], seen.ucx)
        findings.append(inconclusive(observed, tested, "the change", "the original"))
    else:
        overrides = _seen_overrides(seen.tallies) or list(_overrides_in_scripts(seen))
        tried = [tally for tally in seen.tallies if tally.failures]
        summary += _no_cure(tried, bool(overrides))
        if aids := [
            name
            for one in seen.tallies
            if not one.failures
            for name in find_test_aids(one.settings)
        ]:
            summary += f" It passed with {some(aids)}, a test aid that breaks programs' local rank."
        # A change that may never have reached the program rules nothing out.
        evidence = [baseline] if overrides else tried
        findings = uncured_causes(evidence, seen.ucx, watched=seen.watched) + overrides
        findings[0].evidence.append(
            f"It also failed under each of the {len(tried) - 1} changes that were tried."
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
    if all(tally.only_times_out for tally in tallies):
        verdict += " If it only needs longer, raise --timeout."
    return verdict


def _recommendation(cure: SettingsTally, baseline: SettingsTally) -> Recommendation:
    reason = f"The command failed {baseline.score} as it is, and {cure.score} with this change."
    fix = verified_fix(cure.settings, dict.fromkeys(cure.settings, reason))
    return replace(fix, scope="affected-jobs", confirmation=cure.confirmation)


def _how_to_apply(cure: Variables, site: Mapping[str, Setting]) -> str:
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


def _bypass(cure: Variables, pmls: Pmls) -> Iterator[Finding]:
    with_cure, without = pmls.get(frozenset(cure.items()), set()), pmls.get(frozenset(), set())
    if with_cure - {"ucx"} and "ucx" in without:
        chosen = " or ".join(sorted(with_cure - {"ucx"}))
        evidence = f"Open MPI selects ucx as it is, and {chosen} with {describe(cure)}."
        yield finding("cure-bypasses-ucx", evidence=[evidence])


def _seen_overrides(tallies: list[SettingsTally]) -> list[Finding]:
    evidence = dict.fromkeys(line for one in tallies if one.failures for line in one.overridden)
    summary = "A setting that was tried never reached UCX, so those runs say nothing about it."
    step = "Look for it in the scripts that start each rank, and in the files that they source."
    if not evidence:
        return []
    return [finding("setting-overridden", summary=summary, evidence=evidence, next_step=step)]


def _overrides_in_scripts(seen: Observations) -> Iterator[Finding]:
    """A guess from the scripts' text, for where UCX itself could not be asked."""
    if seen.watched:
        return
    tried = {name for tally in seen.tallies for name in tally.settings}
    evidence = [
        f"{name} is changed in {where}" if name else f"The environment is withheld in {where}"
        for name, _, where, in_script in seen.own
        if (name is None or name in tried) and in_script
    ]
    if evidence:
        yield finding("setting-overridden", evidence=dict.fromkeys(evidence))


def cured_causes(
    tallies: Sequence[SettingsTally], cure: Variables, site: Mapping[str, Setting]
) -> list[Finding]:
    """The causes that a confirmed cure shows. The log's other guesses are dropped."""
    readings = _copies(tallies[0].findings)
    read = {reading.id: reading for reading in readings}
    named = [reading.id for reading in readings if names_a_cause(reading)]
    looks_misdetected = bool(set(named) & set(LOOKALIKES))
    kinds = [kind for kind in named if Change(cure) in REMEDIES.get(kind, ())]
    if (
        _restores_cuda_copy(cure, site, looks_misdetected)
        and "transport-unavailable" not in named[:1]
    ):
        kinds.append("cuda-copy-missing")
    if "UCX_MODULES" in cure and looks_misdetected:
        kinds.append("ucx-no-cuda")
    cache_off_passes = any(
        not tally.failures and "UCX_MEM_EVENTS" not in tally.settings
        for tally in _with_cache_off(tallies)
    )
    if cure.keys() & CACHE_SETTINGS and (cache_off_passes or looks_misdetected):
        kinds.append(named[0] if named and named[0] in _ALSO_CURED_BY_CACHE_OFF else MISDETECT)
    if not kinds:
        if named and not looks_misdetected:
            return [read[named[0]]]
        return [finding("cured-by-setting", evidence=readings[0].evidence)]
    return [
        finding(kind, evidence=read.get(kind, readings[0]).evidence, confidence="high")
        for kind in dict.fromkeys(kinds)
    ]


def uncured_causes(
    tallies: Sequence[SettingsTally], ucx: Ucx, *, watched: bool = False
) -> list[Finding]:
    """The log's causes, given that the failure goes on under every change in `tallies`."""
    original = tallies[0]
    first, *others = _copies(original.findings)
    silent = first.id == "unrecognised-failure" and original.silent
    if silent and len(tallies) > 1 and not original.usually_times_out:
        first = finding(
            "not-ucx",
            summary="It fails without a word from UCX or MPI, and no UCX setting stops that.",
            evidence=first.evidence,
            next_step="Debug the application itself, with `gdb -ex run -ex bt --args PROGRAM`.",
            confidence="low",
        )
    cache_off = _with_cache_off(tallies)
    if (
        watched
        or first.id != MISDETECT
        or not cache_off
        or not all(t.fails_like(original) for t in cache_off)
    ):
        return [first, *others]
    # The cache is ruled out, which leaves a UCX that cannot see GPU memory at all.
    evidence = [*first.evidence, "It fails in the same way with UCX's memory type cache off."]
    lacks_cuda = ucx.cuda_transports is False
    if ucx.cuda_problem:
        evidence.append(ucx.cuda_problem)
    elif ucx.cuda_transports:
        evidence.append(f"{ucx.path} has CUDA support, but the job may load another UCX.")
    no_cuda = finding("ucx-no-cuda", evidence=evidence, confidence="high" if lacks_cuda else "low")
    return [no_cuda, *(other for other in others if other.id != no_cuda.id and not lacks_cuda)]


def _restores_cuda_copy(
    cure: Variables, site: Mapping[str, Setting], looks_misdetected: bool
) -> bool:
    if "UCX_TLS" not in cure or not allows_cuda_copy(cure["UCX_TLS"] or "all"):
        return False
    if "UCX_TLS" in site:
        return not allows_cuda_copy(site["UCX_TLS"].value)
    return looks_misdetected and cure["UCX_TLS"] is None


def _with_cache_off(tallies: Sequence[SettingsTally]) -> list[SettingsTally]:
    return [tally for tally in tallies if tally.settings.get("UCX_MEMTYPE_CACHE") == "n"]


def _copies(findings: Sequence[Finding]) -> list[Finding]:
    return [replace(one, evidence=list(one.evidence)) for one in findings]
