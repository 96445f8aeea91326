"""A report's recommendation as a snippet for a shell, a module system or a package manager."""

import re
from collections.abc import Iterable

from ucxdiag.errors import UserError
from ucxdiag.model.report import Report
from ucxdiag.names import is_variable
from ucxdiag.render import wording
from ucxdiag.render.snippet_formats import FORMATS, Format, Request
from ucxdiag.text import shortened, shown, wrap

#: No environment holds a NUL, and a surrogate stands for a byte that is not text.
_NEVER = re.compile("[\x00\ud800-\udfff]")


def snippet(report: Report, name: str, *, pushenv: bool | None = None) -> str:
    """The snippet, which sets nothing unless the report has a verified change.

    Raises UserError where the format cannot hold one of the values.
    """
    form = FORMATS[name]
    change = report.verified_change
    for variable, value in change.items():
        _check(name, variable, value)
    # Python reads an encoding from the first two lines, so those hold none of the report's text.
    lines = [*form.preamble, f"{form.comment} UCX settings from ucxdiag.", form.comment]
    lines += _comments(
        form, [*_explanation(report), *(f"TO DO: {step}" for step in _steps_left(report, name))]
    )
    lines += form.write(Request(change, pushenv)) if change else form.nothing
    return "\n".join(lines) + "\n"


def cautions(report: Report, name: str) -> list[str]:
    """What someone who saves the snippet without reading it still has to know."""
    if report.verified_change and (advice := report.recommendation):
        dear = advice.latency_ratio is not None and not advice.is_cheap
        cost = [wording.cost_words(advice)] if dear else []
        return [*cost, *wording.scope_words(report), *_steps_left(report, name)]
    return [] if wording.shown_status(report) == "ok" else [wording.why_no_change(report)]


def _steps_left(report: Report, name: str) -> list[str]:
    """What the snippet cannot do for the verified change to take effect."""
    if not report.verified_change:
        return []
    steps = [*wording.file_settings_left(report), *FORMATS[name].steps_left(report)]
    opt_in = report.recommendation and report.recommendation.scope == "affected-jobs"
    if opt_in and FORMATS[name].for_every_job:
        steps.append("This format sets it for every job. For an opt-in module, use lmod or tcl.")
    return steps


def _check(name: str, variable: str, value: str | None) -> None:
    if not is_variable(variable):
        raise UserError(f"recommendation: {shown(variable)} is not the name of a variable")
    if value is None:
        return
    never = _NEVER.search(value)
    if problem := (
        f"the character {never[0]!r}" if never else FORMATS[name].obstacle(variable, value)
    ):
        advice = "" if never else "; --format sh can"
        raise UserError(
            f"recommendation.set.{variable}: format {name} cannot hold {problem}{advice}"
        )


def _explanation(report: Report) -> list[str]:
    change = report.verified_change
    stack = wording.run_words(report)
    lines = [f"{'Verified' if change else 'Run'} with {stack}.", *wording.labels(report)]
    if not change or not report.recommendation:
        return [*lines, wording.why_no_change(report), "This snippet sets nothing."]
    if report.redacted:
        lines.append("The report is redacted: put back any host, user or home path in a value.")
    reasons = report.recommendation.reasons
    lines += [f"{name}: {reasons.get(name, 'part of the verified change.')}" for name in change]
    return lines + wording.effect_of_change(report)


def _comments(form: Format, sentences: Iterable[str]) -> Iterable[str]:
    for sentence in sentences:
        # ASCII keeps a line within ucx.conf's buffer, and readable in any locale.
        plain = shortened(sentence, 4000).encode("ascii", "backslashreplace").decode()
        for line in wrap(plain, "", "  ", width=76, break_words=True):
            # In Tcl and csh, a backslash at the end would swallow the next line.
            yield f"{form.comment} {line}{'.' if line.endswith(chr(92)) else ''}"
