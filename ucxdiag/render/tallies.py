"""The results of `try` and `imports`, as text and as JSON."""

import shlex
from collections.abc import Sequence

from ucxdiag.model.finding import Finding, status_of
from ucxdiag.model.settings import Recommendation, describe
from ucxdiag.model.trial import (
    DuplicateLibrary,
    ImportTrial,
    OrderTally,
    SettingsTally,
    Tally,
    Trial,
)
from ucxdiag.render.findings import findings_json, findings_text
from ucxdiag.text import WIDTH, printable, wrap

_SOME_ORDERS = "With this many modules, only each rotation of the list and its reverse were tried."


def trial_text(trial: Trial) -> str:
    original = trial.runs[0]
    rows = [
        (
            tally,
            describe(tally.settings) if tally.settings else "as it is",
            _settings_remark(tally, original),
        )
        for tally in trial.runs
    ]
    blocks = [
        _verdict(trial.findings, trial.summary),
        _table("Settings", rows),
        findings_text(trial.findings),
        _recommendation(trial.recommendation),
    ]
    return "\n\n".join(blocks)


def trial_json(trial: Trial) -> str:
    return findings_json(
        trial.findings,
        recommendation=trial.recommendation,
        summary=trial.summary,
        command=trial.command,
        runs=trial.runs,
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
    if tally.failures:
        alike = tally.fails_like(original) and tally.endings.keys() <= original.endings.keys()
        return "the same failure" if alike else f"{_endings(tally)}: {tally.findings[0].id}"
    if tally.confirmation:
        return tally.confirmation.verdict
    return "not confirmed" if original.failures else ""


def _recommendation(advice: Recommendation | None) -> str:
    if advice is None:
        return "Recommendation: none."
    if not advice.change:
        return "Recommendation: change nothing."
    lines = [f"export {name}={shlex.quote(value)}" for name, value in advice.set.items()]
    lines += [f"unset {name}" for name in advice.unset]
    caveat = wrap(
        "What follows is for this job. Its cost was not measured; `ucxdiag matrix` measures that, "
        "and says what suits a whole site.",
        keep_commands=True,
    )
    return "\n".join([*caveat, "Recommendation:", *(f"  {printable(line)}" for line in lines)])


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
