"""Findings about one job as the parts of a page, for `explain`, `watch`, `try` and `imports`."""

from collections.abc import Sequence

from ucxdiag.findings.advice import split_sentences
from ucxdiag.model.finding import NAMING_NO_CAUSE, Finding, derive_status
from ucxdiag.render.advice import sort_advice
from ucxdiag.render.document import Block, Items, Page, Row, make_rows
from ucxdiag.render.findings import describe_blame, format_heading
from ucxdiag.text import first_sentence, join_names


def build_explanation_page(findings: Sequence[Finding], files: Sequence[str]) -> Page:
    """Return what `explain` found: the likeliest cause, what else it could be, and any warnings."""
    best, status = findings[0], derive_status(findings)
    rows = make_rows("Result", _express_doubt(best))
    rows += make_rows("Result" if status == "ok" else "Cause", [_describe_cause(best)])
    # Beside a failure, a warning is as brief as a rival cause, so that the screen stays short.
    describe = _describe_rival if status == "critical" else _describe_with_advice
    others = [
        Row("Or" if other.severity == "critical" else "Also", [describe(other)])
        for other in findings[1:]
    ]
    return Page(
        subject=f"ucxdiag read {join_names(files, 3)}",
        picture=list_evidence(findings),
        facts=[],
        status=status,
        headline=format_heading(best),
        conclusion=_put_next_step_last([*rows, *sort_advice(best.next_step).list_rows(), *others]),
    )


def list_evidence(findings: Sequence[Finding]) -> list[Block]:
    """Return the findings' evidence as one list, with each line once."""
    lines = dict.fromkeys(
        " ".join(line.split()) for finding in findings for line in finding.evidence
    )
    return [Items(list(lines))] if lines else []


def list_diagnosis(findings: Sequence[Finding], remedy: list[Row]) -> list[Row]:
    """Return the first finding's cause with the rows of its `remedy`, and the other findings."""
    causes = [
        Row("Cause", [f"{_describe_cause(finding)} {_name(finding)}"])
        for finding in findings[:1]
        if finding.id != "no-fault"
    ]
    others = [Row("Also", [_describe_with_advice(other)]) for other in findings[1:]]
    return _put_next_step_last([*causes, *remedy, *others])


def _express_doubt(best: Finding) -> list[str]:
    if best.confidence != "low" or best.severity == "info":
        return []
    if best.severity == "warning":
        return ["Not sure that this matters. Healthy jobs print it too."]
    if best.id in NAMING_NO_CAUSE:
        return ["Not sure."]
    return ["Not sure. This is only the likeliest cause."]


def _put_next_step_last(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.label == "Next")


def _describe_rival(finding: Finding) -> str:
    """Return a lesser finding in brief, with the first thing to do about it."""
    advice = split_sentences(finding.next_step)[:1]
    return " ".join([f"{first_sentence(finding.summary)}.", *advice, _name(finding)])


def _describe_cause(finding: Finding) -> str:
    return " ".join(f"{finding.summary} {describe_blame(finding)}".split())


def _describe_with_advice(finding: Finding) -> str:
    return " ".join(filter(None, [_describe_cause(finding), finding.next_step, _name(finding)]))


def _name(finding: Finding) -> str:
    """Return the id under which the manual and the JSON have a finding, in brackets."""
    confidence = f", {finding.confidence} confidence" if finding.confidence else ""
    return f"[{finding.id}{confidence}]"
