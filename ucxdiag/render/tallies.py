"""The results of `try` and `imports`, as text and as JSON."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from ucxdiag.model.finding import Finding, derive_status
from ucxdiag.model.settings import Change, Variables, describe_variables
from ucxdiag.model.trial import (
    DuplicateLibrary,
    Effect,
    ImportTrial,
    Remedy,
    SettingsTally,
    Tally,
    Trial,
)
from ucxdiag.render.findings import render_findings_as_json, render_findings_as_text
from ucxdiag.render.watched import render_stacks
from ucxdiag.text import WIDTH, printable, wrap

_SOME_ORDERS = "With this many modules, only each rotation of the list and its reverse were tried."
#: The effects whose own names are not what the table shows.
_EFFECT_PHRASES: dict[Effect, str] = {
    "same-failure": "the same failure",
    "unconfirmed": "not confirmed",
    "both-pass": "",
}
_REMEDY_PHRASES: dict[Remedy, str] = {
    "change-nothing": "change nothing",
    "guard": "the guard",
    "none-found": "none",
}


class _Row(NamedTuple):
    tally: Tally[Any]
    name: str
    remark: str


def render_trial_text(trial: Trial) -> str:
    """Return the result of `try` for a terminal, ending with the recommendation."""
    baseline, *changed = trial.runs
    rows = [_Row(baseline, "as it is", _describe_endings(baseline))]
    for tally in changed:
        rows.append(_Row(tally, _describe_change(tally.change), _describe_effect(tally, baseline)))
    blocks = [
        _render_verdict(trial.findings, trial.summary),
        _render_table("Settings", rows),
        render_findings_as_text(trial.findings),
        render_stacks(trial.stacks),
        _render_guard(trial),
        _render_remedy(trial),
    ]
    return "\n\n".join(filter(None, blocks))


def render_trial_json(trial: Trial) -> str:
    """Return the result of `try` in the form that docs/try.md describes."""
    runs = [
        {
            **_encode_counts(tally),
            "settings": tally.settings,
            "statuses": {str(failure): failure.status for failure in tally.endings},
            "findings": tally.findings,
            "silent": tally.silent,
            "overridden": tally.overridden,
            "detection_ns": tally.detection_ns,
        }
        for tally in trial.runs
    ]
    return render_findings_as_json(
        trial.findings,
        recommendation=trial.recommendation,
        summary=trial.summary,
        command=trial.command,
        runs=runs,
        buffers=trial.buffers,
        stacks=trial.stacks,
        guard=trial.guard,
    )


def render_imports_text(trial: ImportTrial) -> str:
    """Return the result of `imports` for a terminal."""
    rows = []
    for tally in trial.runs:
        remark = "safe" if tally.modules == trial.safe_order else _describe_endings(tally)
        rows.append(_Row(tally, ", ".join(tally.modules), remark))
    blocks = [
        _render_verdict(trial.findings, trial.summary),
        _render_table("Imports", rows),
        "" if trial.every_order else _SOME_ORDERS,
        render_findings_as_text(trial.findings),
        _render_duplicates(trial.duplicates),
    ]
    return "\n\n".join(filter(None, blocks))


def render_imports_json(trial: ImportTrial) -> str:
    """Return the result of `imports` in the form that docs/imports.md describes."""
    runs = [
        {**_encode_counts(tally), "modules": tally.modules, "faults": dict(tally.faults)}
        for tally in trial.runs
    ]
    return render_findings_as_json(
        trial.findings,
        summary=trial.summary,
        safe_order=trial.safe_order,
        every_order=trial.every_order,
        runs=runs,
        duplicates=trial.duplicates,
    )


def _encode_counts(tally: Tally[Any]) -> dict[str, object]:
    return {
        "runs": tally.runs,
        "failures": tally.failures,
        "endings": {str(failure): count for failure, count in tally.endings.items()},
        "confirmation": tally.confirmation,
    }


def _describe_change(change: Change) -> str:
    if not change.guard:
        return describe_variables(change.variables)
    return f"{describe_variables(change.variables)}, the guard" if change.variables else "the guard"


def _describe_effect(tally: SettingsTally, baseline: SettingsTally) -> str:
    effect = tally.compare_with(baseline)
    if effect == "other-failure":
        return f"{_describe_endings(tally)}: {tally.findings[0].id}"
    return _EFFECT_PHRASES.get(effect, effect)


def _describe_endings(tally: Tally[Any]) -> str:
    if len(tally.endings) == 1:
        return str(tally.usual_ending)
    return "; ".join(f"{count} x {failure}" for failure, count in tally.endings.items())


def _describe_cost(trial: Trial, change: Change) -> str:
    unchanged_ns, changed_ns = trial.find_detection_ns(Change()), trial.find_detection_ns(change)
    if not (unchanged_ns and changed_ns):
        return "Its cost was not measured."
    return (
        f"With it, UCX takes {changed_ns:,} ns to find the type of a host buffer, against "
        f"{unchanged_ns:,} as it is; each message pays that at both ends."
    )


def _render_shell_lines(variables: Variables) -> list[str]:
    return [
        printable(f"  unset {name}" if value is None else f"  export {name}={shlex.quote(value)}")
        for name, value in variables.items()
    ]


def _render_guard(trial: Trial) -> str:
    if not (guard := trial.guard):
        return ""
    if not guard.verified:
        return "\n".join(wrap(guard.summary))
    cost = _describe_cost(trial, Change(guard.settings, guard=True))
    caveat = "It relies on UCX's internals, so prove it again after an upgrade. To use it:"
    lines = [*wrap(f"{guard.summary} {cost} {caveat}"), *_render_shell_lines(guard.settings)]
    return "\n".join([*lines, printable(f"  ucxdiag guard -- {shlex.join(trial.command)}")])


def _render_remedy(trial: Trial) -> str:
    if not (trial.remedy == "settings" and trial.recommendation):
        return f"Recommendation: {_REMEDY_PHRASES[trial.remedy]}."
    change = trial.recommendation.change
    alternative = ", in place of the guard" if trial.guard_is_verified else ""
    caveat = wrap(
        f"What follows is for this job{alternative}. {_describe_cost(trial, change)} "
        "`ucxdiag matrix` times whole messages, and says what suits a site.",
        keep_commands=True,
    )
    return "\n".join([*caveat, "Recommendation:", *_render_shell_lines(change.variables)])


def _render_duplicates(libraries: list[DuplicateLibrary]) -> str:
    lines = []
    for library in libraries:
        lines.append(f"{library.name} is loaded in {len(library.copies)} different builds:")
        lines += [f"  {copy.module or 'at start-up'}: {copy.path}" for copy in library.copies]
    return "\n".join(map(printable, lines))


def _render_verdict(findings: Sequence[Finding], summary: str) -> str:
    return "\n".join(wrap(f"{derive_status(findings).upper()}: {summary}"))


def _render_table(heading: str, rows: Sequence[_Row]) -> str:
    """Return the failures of each row. A remark goes beside its name if it fits, or else below."""
    counts = [f"{row.tally.failures} of {row.tally.runs}" for row in rows]
    count_width = max(len("Failed"), *map(len, counts))
    indent = " " * (count_width + 2)
    room = WIDTH - len(indent) - 2
    longest_name = max(len(row.name) for row in rows)
    longest_remark = max(len(row.remark) for row in rows)
    name_width = max(0, min(longest_name, room - longest_remark))
    lines = [f"{'Failed':>{count_width}}  {heading}"]
    for count, (_, name, remark) in zip(counts, rows, strict=True):
        fits_beside = max(len(name), name_width) + len(remark) <= room
        text = f"{name:<{name_width}}  {remark}" if fits_beside else name
        lines += wrap(text.rstrip(), f"{count:>{count_width}}  ", indent)
        if remark and not fits_beside:
            lines += wrap(remark, f"{indent}  ", f"{indent}  ")
    return "\n".join(lines)
