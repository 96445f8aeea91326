"""A report's recommendation as a snippet for a shell, a module system or a package manager."""

import re
from collections.abc import Iterable

from ucxdiag.errors import UserError
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Change
from ucxdiag.names import is_variable
from ucxdiag.render import wording
from ucxdiag.render.guard import UPKEEP, with_guard_as_fix
from ucxdiag.render.snippet_formats import FORMATS, Format, Request
from ucxdiag.text import printable, shortened, shown, wrap

#: No environment holds a NUL, and a surrogate stands for a byte that is not text.
_NEVER = re.compile("[\x00\ud800-\udfff]")


def snippet(report: Report, name: str, *, pushenv: bool | None = None, guard: bool = False) -> str:
    """The snippet, which sets nothing unless the report has a verified change.

    Raises UserError where the format cannot hold one of the values, or the guard is not proved.
    """
    form = FORMATS[name]
    preload = _guard_path(report, name) if guard else None
    report = with_guard_as_fix(report) if guard else report
    change = Change.from_settings(report.verified_variables).variables
    for variable, value in change.items():
        _check(name, variable, value)
    # Python reads an encoding from the first two lines, so those hold none of the report's text.
    lines = [*form.preamble, f"{form.comment} UCX settings from ucxdiag.", form.comment]
    lines += _comments(
        form, [*_explanation(report), *(f"TO DO: {step}" for step in _steps_left(report, name))]
    )
    lines += form.write(Request(change, pushenv, preload)) if change or preload else form.nothing
    return "\n".join(lines) + "\n"


def _guard_path(report: Report, name: str) -> str:
    if not report.guard:
        raise UserError("it has no result for the guard; run `ucxdiag matrix --guard` to its end")
    if not (report.verified_guard and report.guard.paths):
        raise UserError(f"it does not prove the guard. {printable(report.guard.summary)}")
    if report.redacted:
        raise UserError("it is redacted, so the guard's path may be wrong; use the original")
    path, *others = report.guard.paths
    if others:
        raise UserError(
            "the guard's path differs between hosts, so no one snippet suits them all; start each "
            "rank with `ucxdiag guard --`"
        )
    if not FORMATS[name].preloads:
        raise UserError(f"format {name} cannot preload a library; use a module or shell format")
    # The loader would split it at a space or colon, and expand a $.
    if not re.fullmatch(r"/[^\s:$]+", path):
        raise UserError(f"guard.paths: LD_PRELOAD cannot hold {shown(path)}")
    _check(name, "LD_PRELOAD", path, "guard.paths")
    return path


def cautions(report: Report, name: str, *, guard: bool = False) -> list[str]:
    """What someone who saves the snippet without reading it still has to know."""
    report = with_guard_as_fix(report) if guard else report
    if report.verified_variables and (advice := report.recommendation):
        cost = [wording.cost_words(advice)] if wording.is_expensive(advice) else []
        return [*cost, *wording.scope_words(report), *_steps_left(report, name)]
    return [] if wording.shown_status(report) == "ok" else [wording.why_no_change(report)]


def _steps_left(report: Report, name: str) -> list[str]:
    """What the snippet cannot do for the verified change to take effect."""
    if not report.verified_variables:
        return []
    steps = [*wording.file_settings_left(report), *FORMATS[name].steps_left(report)]
    if Change.from_settings(report.verified_variables).guard:
        steps += FORMATS[name].preload_steps
    opt_in = report.recommendation and report.recommendation.scope == "affected-jobs"
    if opt_in and FORMATS[name].for_every_job:
        steps.append("This format sets it for every job. For an opt-in module, use lmod or tcl.")
    return steps


def _check(name: str, variable: str, value: str | None, place: str = "") -> None:
    if not is_variable(variable):
        raise UserError(f"recommendation: {shown(variable)} is not the name of a variable")
    if value is None:
        return
    never = _NEVER.search(value)
    if problem := (
        f"the character {never[0]!r}" if never else FORMATS[name].obstacle(variable, value)
    ):
        advice = "" if never else "; --format sh can"
        place = place or f"recommendation.set.{variable}"
        raise UserError(f"{place}: format {name} cannot hold {problem}{advice}")


def _explanation(report: Report) -> list[str]:
    change = report.verified_variables
    stack = wording.run_words(report)
    lines = [f"{'Verified' if change else 'Run'} with {stack}.", *wording.labels(report)]
    if not change or not report.recommendation:
        return [*lines, wording.why_no_change(report), "This snippet sets nothing."]
    if report.redacted:
        lines.append("The report is redacted: put back any host, user or home path in a value.")
    reasons = report.recommendation.reasons
    lines += [f"{name}: {reasons.get(name, 'part of the verified change.')}" for name in change]
    return (
        lines
        + wording.effect_of_change(report)
        + [UPKEEP] * bool(Change.from_settings(change).guard)
    )


def _comments(form: Format, sentences: Iterable[str]) -> Iterable[str]:
    for sentence in sentences:
        # ASCII keeps a line within ucx.conf's buffer, and readable in any locale.
        plain = shortened(sentence, 4000).encode("ascii", "backslashreplace").decode()
        for line in wrap(plain, "", "  ", width=76, break_words=True):
            # In Tcl and csh, a backslash at the end would swallow the next line.
            yield f"{form.comment} {line}{'.' if line.endswith(chr(92)) else ''}"
