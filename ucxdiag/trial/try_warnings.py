"""Warnings that a change did not do what it seems to have done."""

import re
from collections.abc import Iterator, Sequence

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import describe_variables
from ucxdiag.model.trial import SettingsTally
from ucxdiag.trial.own_settings import Assignment

#: Settings that decide up to what size a send returns without its receive.
_BUFFERING_SETTING = re.compile(r"UCX_\w*(THRESH|SEG_SIZE)|.*(?i:eager).*")


def changes_buffering(tally: SettingsTally) -> bool:
    """Whether a tally's change could let a send return that would otherwise wait for its peer."""
    return any(map(_BUFFERING_SETTING.fullmatch, tally.settings))


def warn_of_hidden_deadlock(
    baseline: SettingsTally, passing: Sequence[SettingsTally]
) -> Iterator[Finding]:
    """Warn that the passing changes may only hide a deadlock, if the unchanged command hangs."""
    if not (passing and baseline.usual_ending.timed_out):
        return
    evidence = [
        f"It hangs as it is, and passes with {describe_variables(tally.settings)}."
        for tally in passing
    ]
    was_seen = baseline.findings[0].id == "send-deadlock"
    summary = (
        "The setting hides the program's deadlock, and does not cure it." if was_seen else None
    )
    yield finding("cure-hides-deadlock", summary=summary, evidence=evidence)


def warn_of_bypass(baseline: SettingsTally, cure: SettingsTally) -> Iterator[Finding]:
    """Warn if Open MPI uses UCX for the unchanged command, and something else with the cure."""
    if "ucx" in baseline.pmls and (others := cure.pmls - {"ucx"}):
        chosen = " or ".join(sorted(others))
        evidence = (
            f"Open MPI selects ucx as it is, and {chosen} with {describe_variables(cure.settings)}."
        )
        yield finding("cure-bypasses-ucx", evidence=[evidence])


def warn_of_recorded_overrides(tallies: Sequence[SettingsTally]) -> Iterator[Finding]:
    """Warn of the settings that UCX was seen not to get, under changes that then failed."""
    if evidence := [line for tally in tallies if tally.failures for line in tally.overridden]:
        yield finding(
            "setting-overridden",
            summary="A setting that was tried never reached UCX, so those runs say nothing about "
            "it.",
            evidence=dict.fromkeys(evidence),
            next_step="Look for it in the scripts that start each rank, and in the files that they "
            "source.",
        )


def warn_of_overrides_in_scripts(
    tallies: Sequence[SettingsTally], assignments: Sequence[Assignment]
) -> Iterator[Finding]:
    """Warn of script lines that may have undone a change. This is a guess, for unwatched runs."""
    tried = {name for tally in tallies for name in tally.settings}
    evidence = [
        f"{name} is changed in {place}" if name else f"The environment is withheld in {place}"
        for name, _, place, in_script in assignments
        if in_script and (name is None or name in tried)
    ]
    if evidence:
        yield finding("setting-overridden", evidence=dict.fromkeys(evidence))
