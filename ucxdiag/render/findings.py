"""Findings as 80-column text and as JSON."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ucxdiag.model.finding import Finding
from ucxdiag.text import printable, wrap

_INDENT = "  "
_BLAME = {
    "UCX": "UCX",
    "MPI": "the MPI library, not UCX",
    "CUDA": "CUDA, not UCX",
    "application": "the application or a library it uses, not UCX",
    "configuration": "the configuration, not a bug in UCX",
    "system": "the system, not UCX",
}


def render_findings_as_text(findings: Sequence[Finding]) -> str:
    """Return a block of text for each finding, in the order given, without a final newline."""
    return "\n\n".join(_format_finding(finding) for finding in findings)


def render_explanation_as_text(findings: Sequence[Finding]) -> str:
    """Return what `explain` found: the likeliest cause, what else it could be, and any warnings."""
    best, *others = findings
    alternatives = [other for other in others if other.confidence == "low"]
    warnings = [other for other in others if other.confidence != "low"]
    blocks = [_format_finding(best)]
    if best.confidence == "low":
        guess = (
            "The candidates, most likely first:" if alternatives else "The log allows only this:"
        )
        blocks.insert(0, f"Not sure. {guess}")
    elif alternatives:
        blocks.append("If that is not it, it could be:")
    for alternative in alternatives:
        unseen = [item for item in alternative.evidence if item not in best.evidence]
        blocks.append(_format_finding(msgspec.structs.replace(alternative, evidence=unseen)))
    if warnings:
        blocks += ["Also in the log:", render_findings_as_text(warnings)]
    return "\n\n".join(blocks)


def format_verdict_line(headline: str) -> str:
    """Return the first line again for the end of a screen, spelt so that grep finds it once."""
    return f"Verdict: {headline.replace(': ', ', ', 1)}"


def render_findings_as_json(findings: Sequence[Finding], **extra: Any) -> str:
    """Return `{"findings": [...]}` with the extra fields, without a final newline."""
    return msgspec.json.format(msgspec.json.encode({"findings": findings, **extra})).decode()


def list_finding_paragraphs(finding: Finding) -> list[str]:
    """Return a finding's summary and its next step, as paragraphs for Markdown and HTML."""
    blame = f" At fault: {finding.layer}." if finding.layer else ""
    paragraphs = [finding.summary + blame]
    if finding.next_step:
        paragraphs.append(f"Next: {finding.next_step}")
    return paragraphs


def _format_finding(finding: Finding) -> str:
    heading = f"{finding.severity.upper()}: {finding.id}"
    if finding.confidence:
        heading += f" ({finding.confidence} confidence)"
    lines = [printable(_join_lines(heading)), *_wrap_paragraph(finding.summary)]
    if finding.id == "unrecognised-failure" and finding.layer not in ("", "system"):
        lines += _wrap_paragraph(f"Failed in: {finding.layer}, which need not be at fault.")
    elif finding.layer:
        lines += _wrap_paragraph(f"At fault: {_BLAME.get(finding.layer, finding.layer)}.")
    if finding.evidence:
        lines.append(f"{_INDENT}Evidence:")
        for item in finding.evidence:
            lines += wrap(_join_lines(item), _INDENT * 2, _INDENT * 4, break_words=True)
    if finding.next_step:
        lines += _wrap_paragraph(f"Next: {finding.next_step}")
    return "\n".join(lines)


def _wrap_paragraph(text: str) -> list[str]:
    return wrap(_join_lines(text), _INDENT, _INDENT, keep_commands=True)


def _join_lines(text: str) -> str:
    return " ".join(text.split())
