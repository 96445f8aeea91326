"""The result of `imports`, as text and as JSON."""

from ucxdiag.model.trial import DuplicateLibrary, ImportTrial, OrderTally
from ucxdiag.render.document import printable
from ucxdiag.render.findings import findings_json, findings_text
from ucxdiag.render.tallies import endings_text, tally_table, verdict_text

_SOME_ORDERS = "With this many modules, only each rotation of the list and its reverse were tried."


def imports_text(trial: ImportTrial) -> str:
    rows = [(tally, ", ".join(tally.modules), _remark(tally, trial)) for tally in trial.runs]
    blocks = [
        verdict_text(trial.findings, trial.summary),
        tally_table("Imports", rows),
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


def _remark(tally: OrderTally, trial: ImportTrial) -> str:
    return "safe" if tally.modules == trial.safe_order else endings_text(tally)


def _duplicates(libraries: list[DuplicateLibrary]) -> str:
    lines = []
    for library in libraries:
        lines.append(f"{library.name} is loaded in {len(library.copies)} different builds:")
        lines += [f"  {copy.module or 'at start-up'}: {copy.path}" for copy in library.copies]
    return "\n".join(map(printable, lines))
