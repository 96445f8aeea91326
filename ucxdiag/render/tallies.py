"""The results of `try` and `imports`, as pages and as JSON."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ucxdiag.findings.advice import split_sentences
from ucxdiag.model.finding import derive_status
from ucxdiag.model.secrets import hide_secret_arguments
from ucxdiag.model.settings import Change, Variables, describe_variables
from ucxdiag.model.trial import (
    DuplicateLibrary,
    Effect,
    ImportTrial,
    SettingsTally,
    Tally,
    Trial,
)
from ucxdiag.render.advice import fill_placeholders, sort_advice
from ucxdiag.render.diagnosis import list_diagnosis, list_evidence
from ucxdiag.render.document import Block, Code, Page, Preformatted, Row, make_rows
from ucxdiag.render.findings import render_findings_as_json
from ucxdiag.render.shell import join_command
from ucxdiag.render.snippet_formats import format_sh_commands
from ucxdiag.render.watched import list_stacks
from ucxdiag.text import WIDTH, format_count, join_names, printable, shorten, wrap

_SOME_ORDERS = "With this many modules, only each rotation of the list and its reverse were tried."
#: A change that is larger, such as the one to the bare stack, only counts what it unsets.
_MAX_NAMED_VARIABLES = 3
#: The effects whose own names are not what the table shows.
_EFFECT_PHRASES: dict[Effect, str] = {
    "same-failure": "the same failure",
    "unconfirmed": "not confirmed",
    "both-pass": "",
}


class _TableRow(NamedTuple):
    tally: Tally[Any]
    name: str
    remark: str


def build_trial_page(trial: Trial) -> Page:
    """Return the result of `try`, with each change and its failures as the picture."""
    baseline, *changed = trial.runs
    remark = _describe_endings(baseline) or ("a slow route" if baseline.slow_runs else "")
    rows = [_TableRow(baseline, "as it is", remark)]
    for tally in changed:
        rows.append(
            _TableRow(tally, _describe_change(tally.change), _describe_effect(tally, baseline))
        )
    status, command = derive_status(trial.findings), join_command(trial.command)
    findings = [
        replace(found, next_step=fill_placeholders(found.next_step, {"COMMAND": command}))
        for found in trial.findings
    ]
    return Page(
        subject=f"ucxdiag tried {shorten(shlex.join(hide_secret_arguments(trial.command)), 200)}",
        picture=[
            _lay_out_table("Settings", rows),
            *list_evidence(findings),
            *list_stacks(trial.stacks),
        ],
        facts=[],
        status=status,
        headline=f"{status.upper()}: {trial.summary}",
        conclusion=list_diagnosis(findings, _list_remedies(trial, findings[0].next_step)),
    )


def render_trial_json(trial: Trial) -> str:
    """Return the result of `try` in the form that docs/try.md describes."""
    runs = [
        {
            **_encode_counts(tally),
            "settings": tally.settings,
            "statuses": {str(failure): failure.status for failure in tally.endings},
            "findings": tally.findings,
            "slow_runs": tally.slow_runs,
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
        command=hide_secret_arguments(trial.command),
        runs=runs,
        buffers=trial.buffers,
        races=trial.races,
        stacks=trial.stacks,
        guard=trial.guard,
    )


def build_imports_page(trial: ImportTrial) -> Page:
    """Return the result of `imports`, with each order and its failures as the picture."""
    rows = []
    for tally in trial.runs:
        remark = "safe" if tally.modules == trial.safe_order else _describe_endings(tally)
        rows.append(_TableRow(tally, ", ".join(tally.modules), remark))
    status, findings = derive_status(trial.findings), trial.findings
    advice = " ".join(found.next_step for found in findings[:1])
    modules = join_names(name for tally in trial.runs for name in tally.modules)
    return Page(
        subject=f"ucxdiag imported {modules}",
        picture=[
            _lay_out_table("Imports", rows),
            *list_evidence(findings),
            *_list_duplicates(trial.duplicates),
        ],
        facts=make_rows("Untested", [] if trial.every_order else [_SOME_ORDERS]),
        status=status,
        headline=f"{status.upper()}: {trial.summary}",
        conclusion=list_diagnosis(findings, sort_advice(advice).list_rows()),
    )


def render_imports_json(trial: ImportTrial) -> str:
    """Return the result of `imports` in the form that docs/try.md describes."""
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
    if not change.guard and len(change.variables) > _MAX_NAMED_VARIABLES:
        unset = [name for name, value in change.variables.items() if value is None]
        others = {name: value for name, value in change.variables.items() if value is not None}
        parts = [describe_variables(others)] if others else []
        parts += [f"{format_count(len(unset), 'variable')} unset"] if unset else []
        return ", ".join(parts)
    if not change.guard:
        return describe_variables(change.variables)
    return f"{describe_variables(change.variables)}, the guard" if change.variables else "the guard"


def _describe_effect(tally: SettingsTally, baseline: SettingsTally) -> str:
    effect = tally.compare_with(baseline)
    if effect == "both-pass" and (tally.slow_runs or baseline.slow_runs):
        return "a slow route" if tally.slow_runs else "no slow route"
    if effect == "other-failure":
        return f"{_describe_endings(tally)}: {tally.findings[0].id}"
    return _EFFECT_PHRASES.get(effect, effect)


def _describe_endings(tally: Tally[Any]) -> str:
    if len(tally.endings) == 1:
        return str(tally.usual_ending)
    return "; ".join(f"{count} x {failure}" for failure, count in tally.endings.items())


def _describe_cost(trial: Trial, change: Change) -> str:
    if trial.runs[0].slow_runs and not trial.runs[0].failures:
        return "What it does to other programs was not measured."
    unchanged_ns, changed_ns = trial.find_detection_ns(Change()), trial.find_detection_ns(change)
    if not (unchanged_ns and changed_ns):
        return "Its cost was not measured."
    return (
        f"With it, UCX takes {changed_ns:,} ns instead of {unchanged_ns:,} ns to recognise a "
        "host buffer, at each end of each message."
    )


def _list_remedies(trial: Trial, advice: str) -> list[Row]:
    """Return the confirmed cures with their costs, or else the first finding's advice."""
    guard, command = trial.guard, join_command(trial.command)
    guard_rows = make_rows("Guard", [guard.summary] if guard else [])
    if guard and guard.verified:
        cost = _describe_cost(trial, Change(guard.settings, guard=True))
        caveat = "It relies on UCX's internals, so prove it again after an upgrade."
        guard_rows = [Row("Guard", [f"{guard.summary} {cost} {caveat}"])]
    if trial.remedy == "settings" and trial.recommendation:
        change = trial.recommendation.change
        commands = format_sh_commands(change.variables)
        notes = (one for one in split_sentences(advice) if f"`{commands[0]}`" not in one)
        rows = [
            *make_rows("Fix", [Code(commands), " ".join(notes)]),
            Row("Cost", [f"{_describe_cost(trial, change)} Set it for this job only."]),
            *guard_rows,
        ]
        rerun = _format_rerun(change.variables, command)
    elif trial.guard_is_verified:
        rows, rerun = guard_rows, ""
    else:
        return [*guard_rows, *sort_advice(advice).list_rows()]
    if guard and guard.verified:
        rerun = _format_rerun(guard.settings, f"ucxdiag guard -- {command}")
    return [*rows, Row("Next", [Code([rerun])])]


def _format_rerun(variables: Variables, command: str) -> str:
    """Return the command line that runs a command once with these variables."""
    unset = [word for name, value in variables.items() if value is None for word in ("-u", name)]
    assignments = [f"{name}={value}" for name, value in variables.items() if value is not None]
    return f"{shlex.join(['env', *unset, *assignments])} {command}" if variables else command


def _list_duplicates(libraries: list[DuplicateLibrary]) -> list[Block]:
    lines = []
    for library in libraries:
        lines.append(f"{library.name} is loaded in {len(library.copies)} different builds:")
        lines += [f"  {copy.module or 'at start-up'}: {copy.path}" for copy in library.copies]
    return [Preformatted(list(map(printable, lines)))] if lines else []


def _lay_out_table(heading: str, rows: Sequence[_TableRow]) -> Preformatted:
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
    return Preformatted(lines)
