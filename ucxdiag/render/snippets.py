"""A report's recommendation as a snippet for a shell, a module system or a package manager."""

import re
from collections.abc import Iterable, Iterator

from ucxdiag.errors import UserError
from ucxdiag.findings.fixes import VerifiedFix, get_guard_fix, get_settings_fix, is_expensive
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Change, Recommendation
from ucxdiag.names import is_variable
from ucxdiag.render.fix_notes import (
    GUARD_UPKEEP,
    describe_audience,
    describe_cost,
    describe_proof,
    describe_trade_offs,
    explain_no_fix,
    list_ucx_conf_edits,
)
from ucxdiag.render.snippet_formats import FORMATS, Format, Request
from ucxdiag.render.stack import describe_run
from ucxdiag.render.verdict import list_caveats
from ucxdiag.text import printable, quote_value, shorten, wrap

#: No environment holds a NUL, and a surrogate stands for a byte that is not text.
_NEVER_ALLOWED = re.compile("[\x00\ud800-\udfff]")
_WHY_THE_GUARD = "guard: Makes UCX ask the driver about the driver's own addresses, and no others."


def render_snippet(
    report: Report,
    format_name: str,
    *,
    pushenv: bool | None = None,
    guard: bool = False,
    kept: Recommendation | None = None,
) -> str:
    """Return a snippet that applies the report's verified fix, or with `guard` preloads the guard.

    It also has the `kept` settings, and the guard if the run had that preloaded. Raises UserError
    if the format cannot hold one of the values, or if the guard was not proved.
    """
    form = FORMATS[format_name]
    in_use = report.guard and report.guard.outcome == "in-use" and report.guard.paths
    keeps_guard = bool(in_use) and (guard or form.can_preload)
    preload = _get_guard_path(report, format_name) if guard or keeps_guard else None
    fix = get_guard_fix(report) if guard and not keeps_guard else get_settings_fix(report)
    changed = fix.change.variables if fix else {}
    kept = kept or Recommendation(verified=True)
    still_needed = Change(kept.variables).without(*changed).variables
    variables = changed | still_needed
    for name, value in variables.items():
        if not is_variable(name):
            raise UserError(f"recommendation: {quote_value(name)} is not the name of a variable")
        if value is not None:
            _check_value(format_name, name, value, f"recommendation.set.{name}")
    reasons = [f"{name}: {kept.reasons[name]}" for name in still_needed]
    if keeps_guard:
        reasons.append("guard: The run had it preloaded, so its results are for jobs that have it.")
    if fix:
        steps = [f"TO DO: {step}" for step in _list_manual_steps(fix, report, form)]
        comments = [*_explain_fix(fix, report), *reasons, *steps]
    else:
        comments = [
            f"Run with {describe_run(report)}.",
            *list_caveats(report),
            explain_no_fix(report),
        ]
        comments += (
            ["Keep these settings:", *reasons] if reasons else ["This snippet sets nothing."]
        )
    body = (
        form.write(Request(variables, pushenv, preload))
        if variables or preload
        else form.empty_body
    )
    # Python reads an encoding from the first two lines, so those hold none of the report's text.
    opening = [*form.preamble, f"{form.comment} UCX settings from ucxdiag.", form.comment]
    return "\n".join([*opening, *_wrap_as_comments(form, comments), *body]) + "\n"


def list_cautions(report: Report, format_name: str, *, guard: bool = False) -> list[str]:
    """Return what someone who saves the snippet without reading it still has to know."""
    fix = get_guard_fix(report) if guard else get_settings_fix(report)
    if fix is None:
        return [] if report.effective_status == "ok" else [explain_no_fix(report)]
    cost = [describe_cost(fix.recommendation)] if is_expensive(fix.recommendation) else []
    steps = _list_manual_steps(fix, report, FORMATS[format_name])
    return [*cost, *describe_audience(fix, report), *steps]


def _get_guard_path(report: Report, format_name: str) -> str:
    """Return the library to preload. Raises UserError if no snippet of this format can."""
    if not report.guard:
        raise UserError("it has no result for the guard; run `ucxdiag matrix --guard` to its end")
    if not ((report.verified_guard or report.guard.outcome == "in-use") and report.guard.paths):
        raise UserError(f"it does not prove the guard. {printable(report.guard.summary)}")
    if report.redacted:
        raise UserError("it is redacted, so the guard's path may be wrong; use the original")
    path, *other_paths = report.guard.paths
    if other_paths:
        raise UserError(
            "the guard's path differs between hosts, so no one snippet suits them all; start each "
            "rank with `ucxdiag guard --`"
        )
    if not FORMATS[format_name].can_preload:
        raise UserError(
            f"format {format_name} cannot preload a library; use a module or shell format"
        )
    # The loader would split the path at a space or a colon, and expand a $ in it.
    if not re.fullmatch(r"/[^\s:$]+", path):
        raise UserError(f"guard.paths: LD_PRELOAD cannot hold {quote_value(path)}")
    _check_value(format_name, "LD_PRELOAD", path, "guard.paths")
    return path


def _check_value(format_name: str, name: str, value: str, field: str) -> None:
    """Raise UserError, naming the report's `field`, if the format cannot hold the value."""
    refusal = f"{field}: format {format_name} cannot hold"
    if character := _NEVER_ALLOWED.search(value):
        raise UserError(f"{refusal} the character {character[0]!r}")
    if obstacle := FORMATS[format_name].find_obstacle(name, value):
        raise UserError(f"{refusal} {obstacle}; --format sh can")


def _list_manual_steps(fix: VerifiedFix, report: Report, form: Format) -> list[str]:
    """Return what a person has to do for the fix to take effect, because the snippet cannot."""
    variables = fix.change.variables
    steps = [*list_ucx_conf_edits(variables, report), *form.list_manual_steps(variables, report)]
    if fix.has_guard:
        steps += form.preload_steps
    if fix.recommendation.scope == "affected-jobs" and form.reaches_every_job:
        steps.append("This format sets it for every job. For an opt-in module, use lmod or tcl.")
    return steps


def _explain_fix(fix: VerifiedFix, report: Report) -> list[str]:
    sentences = [f"Verified with {describe_run(report)}.", *list_caveats(report)]
    if report.redacted:
        sentences.append("The report is redacted: put back any host, user or home path in a value.")
    recommendation = fix.recommendation
    reasons = [
        f"{name}: {recommendation.reasons.get(name, 'part of the verified change.')}"
        for name in recommendation.variables
    ]
    if fix.has_guard:
        # What is added to the environment comes before what is removed from it.
        reasons.insert(len(recommendation.set), _WHY_THE_GUARD)
    sentences += [*reasons, *describe_proof(fix, report), *describe_trade_offs(fix, report)]
    if fix.has_guard:
        sentences.append(GUARD_UPKEEP)
    return sentences


def _wrap_as_comments(form: Format, sentences: Iterable[str]) -> Iterator[str]:
    for sentence in sentences:
        # ASCII keeps a line within ucx.conf's buffer, and readable in any locale.
        plain = shorten(sentence, 4000).encode("ascii", "backslashreplace").decode()
        for line in wrap(plain, "", "  ", width=76, break_words=True):
            # In Tcl and csh, a backslash at the end would swallow the next line.
            ending = "." if line.endswith("\\") else ""
            yield f"{form.comment} {line}{ending}"
