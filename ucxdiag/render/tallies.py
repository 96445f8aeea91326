"""The results of `try` and `imports`, as text and as JSON."""

import shlex
from collections.abc import Sequence

from ucxdiag.model.finding import Finding, status_of
from ucxdiag.model.settings import Variables, describe
from ucxdiag.model.trial import (
    DuplicateLibrary,
    ImportTrial,
    OrderTally,
    SettingsTally,
    Tally,
    Trial,
)
from ucxdiag.render.findings import findings_json, findings_text
from ucxdiag.render.watched import stacks_text
from ucxdiag.text import WIDTH, printable, wrap

_SOME_ORDERS = "With this many modules, only each rotation of the list and its reverse were tried."


def trial_text(trial: Trial) -> str:
    original = trial.runs[0]
    rows = [
        (
            tally,
            _settings_name(tally, trial),
            _settings_remark(tally, original),
        )
        for tally in trial.runs
    ]
    blocks = [
        _verdict(trial.findings, trial.summary),
        _table("Settings", rows),
        findings_text(trial.findings),
        stacks_text(trial.stacks),
        _guard(trial),
        _recommendation(trial),
    ]
    return "\n\n".join(filter(None, blocks))


def trial_json(trial: Trial) -> str:
    return findings_json(
        trial.findings,
        recommendation=trial.recommendation,
        summary=trial.summary,
        command=trial.command,
        runs=trial.runs,
        buffers=trial.buffers,
        stacks=trial.stacks,
        guard=trial.guard,
    )


def imports_text(trial: ImportTrial) -> str:
    rows = [(tally, ", ".join(tally.modules), _order_remark(tally, trial)) for tally in trial.runs]
    blocks = [
        _verdict(trial.findings, trial.summary),
        _table("Imports", rows),
        "" if trial.every_order else _SOME_ORDERS,
        findings_text(trial.findings),
        _duplicates(trial.duplicates),
    ]
    return "\n\n".join(filter(None, blocks))


def imports_json(trial: ImportTrial) -> str:
    return findings_json(
        trial.findings,
        summary=trial.summary,
        safe_order=trial.safe_order,
        every_order=trial.every_order,
        runs=trial.runs,
        duplicates=trial.duplicates,
    )


def _settings_remark(tally: SettingsTally, original: SettingsTally) -> str:
    if tally is original:
        return _endings(tally)
    if tally.failures and tally.overridden:
        return "overridden"
    if tally.failures:
        alike = tally.fails_like(original) and tally.endings.keys() <= original.endings.keys()
        return "the same failure" if alike else f"{_endings(tally)}: {tally.findings[0].id}"
    if tally.confirmation:
        return tally.confirmation.verdict
    return "not confirmed" if original.failures else ""


def _settings_name(tally: SettingsTally, trial: Trial) -> str:
    name = describe(tally.settings) if tally.settings else "as it is"
    return name.replace(f"LD_PRELOAD={trial.guard.library}", "the guard") if trial.guard else name


def _cost(trial: Trial, change: Variables) -> str:
    site = trial.runs[0].detection_ns
    changed = next((one.detection_ns for one in trial.runs if one.settings == change), None)
    if not (site and changed):
        return "Its cost was not measured."
    return (
        f"With it, UCX takes {changed:,} ns to find the type of a host buffer, against {site:,} as "
        "it is; each message pays that at both ends."
    )


def _shell_lines(change: Variables) -> list[str]:
    return [
        printable(f"  unset {name}" if value is None else f"  export {name}={shlex.quote(value)}")
        for name, value in change.items()
    ]


def _guard(trial: Trial) -> str:
    if not (guard := trial.guard):
        return ""
    if not guard.verified:
        return "\n".join(wrap(guard.summary))
    cost = _cost(trial, {**guard.settings, "LD_PRELOAD": guard.library})
    caveat = "It relies on UCX's internals, so prove it again after an upgrade. To use it:"
    lines = [*wrap(f"{guard.summary} {cost} {caveat}"), *_shell_lines(guard.settings)]
    return "\n".join([*lines, printable(f"  ucxdiag guard -- {shlex.join(trial.command)}")])


def _recommendation(trial: Trial) -> str:
    advice, guarded = trial.recommendation, bool(trial.guard and trial.guard.verified)
    if advice is None:
        return f"Recommendation: {'the guard' if guarded else 'none'}."
    if not advice.variables:
        return "Recommendation: change nothing."
    caveat = wrap(
        f"What follows is for this job{', in place of the guard' * guarded}. "
        f"{_cost(trial, advice.variables)} `ucxdiag matrix` times whole messages, and says what "
        "suits a site.",
        keep_commands=True,
    )
    return "\n".join([*caveat, "Recommendation:", *_shell_lines(advice.variables)])


def _order_remark(tally: OrderTally, trial: ImportTrial) -> str:
    return "safe" if tally.modules == trial.safe_order else _endings(tally)


def _duplicates(libraries: list[DuplicateLibrary]) -> str:
    lines = []
    for library in libraries:
        lines.append(f"{library.name} is loaded in {len(library.copies)} different builds:")
        lines += [f"  {copy.module or 'at start-up'}: {copy.path}" for copy in library.copies]
    return "\n".join(map(printable, lines))


def _verdict(findings: Sequence[Finding], summary: str) -> str:
    return "\n".join(wrap(f"{status_of(findings).upper()}: {summary}"))


def _table(heading: str, rows: Sequence[tuple[Tally, str, str]]) -> str:
    """Each row is a tally, its name and a remark. The remark goes beside the name if it fits."""
    counts = [f"{tally.failures} of {tally.runs}" for tally, _, _ in rows]
    width = max(len("Failed"), *map(len, counts))
    indent = " " * (width + 2)
    room = WIDTH - len(indent) - 2
    column = max(0, min(max(len(row[1]) for row in rows), room - max(len(row[2]) for row in rows)))
    lines = [f"{'Failed':>{width}}  {heading}"]
    for count, (_, name, remark) in zip(counts, rows, strict=True):
        beside = max(len(name), column) + len(remark) <= room
        text = f"{name:<{column}}  {remark}" if beside else name
        lines += wrap(text.rstrip(), f"{count:>{width}}  ", indent)
        if remark and not beside:
            lines += wrap(remark, f"{indent}  ", f"{indent}  ")
    return "\n".join(lines)


def _endings(tally: Tally) -> str:
    several = len(tally.endings) > 1
    return "; ".join(
        f"{count} x {ending}" if several else ending for ending, count in tally.endings.items()
    )
