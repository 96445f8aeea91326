"""Findings as 80-column text and as JSON."""

import json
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


def format_verdict_line(headline: str) -> str:
    """Return the first line again for the end of a screen, spelt so that grep finds it once."""
    return f"Verdict: {headline.replace(': ', ', ', 1)}"


def render_findings_as_json(findings: Sequence[Finding], **extra: Any) -> str:
    """Return `{"findings": [...]}` with the extra fields, without a final newline."""
    # An argument that is not UTF-8 arrives as surrogates, which msgspec's encoder refuses.
    return json.dumps(msgspec.to_builtins({"findings": findings, **extra}), indent=2)


def list_finding_paragraphs(finding: Finding) -> list[str]:
    """Return a finding's summary and its next step, as paragraphs for Markdown and HTML."""
    blame = f" At fault: {finding.layer}." if finding.layer else ""
    paragraphs = [finding.summary + blame]
    if finding.next_step:
        paragraphs.append(f"Next: {finding.next_step}")
    return paragraphs


def describe_blame(finding: Finding) -> str:
    """Return a sentence that says who is at fault, or "" if that is not known."""
    if finding.id == "unrecognised-failure" and finding.layer not in ("", "system"):
        return f"Failed in: {finding.layer}, which need not be at fault."
    return finding.layer and f"At fault: {_BLAME.get(finding.layer, finding.layer)}."


def format_heading(finding: Finding) -> str:
    """Return a finding's severity and id, with how sure it is where that is known."""
    confidence = f" ({finding.confidence} confidence)" if finding.confidence else ""
    return f"{finding.severity.upper()}: {finding.id}{confidence}"


def _format_finding(finding: Finding) -> str:
    lines = [printable(_join_lines(format_heading(finding))), *_wrap_paragraph(finding.summary)]
    lines += _wrap_paragraph(describe_blame(finding))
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
