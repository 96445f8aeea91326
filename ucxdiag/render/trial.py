"""The result of `try`, as text and as JSON."""

import shlex

from ucxdiag.model.settings import Recommendation, describe
from ucxdiag.model.trial import SettingsTally, Trial
from ucxdiag.render.document import printable
from ucxdiag.render.findings import findings_json, findings_text
from ucxdiag.render.tallies import endings_text, tally_table, verdict_text


def trial_text(trial: Trial) -> str:
    original = trial.runs[0]
    rows = [
        (
            tally,
            describe(tally.settings) if tally.settings else "as it is",
            _remark(tally, original),
        )
        for tally in trial.runs
    ]
    blocks = [
        verdict_text(trial.findings, trial.summary),
        tally_table("Settings", rows),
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


def _remark(tally: SettingsTally, original: SettingsTally) -> str:
    if tally is original:
        return endings_text(tally)
    if tally.failures:
        alike = tally.fails_like(original) and tally.endings.keys() <= original.endings.keys()
        return "the same failure" if alike else f"{endings_text(tally)}: {tally.findings[0].id}"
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
    return "\n".join(["Recommendation:", *(f"  {printable(line)}" for line in lines)])
