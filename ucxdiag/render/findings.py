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


def findings_text(findings: Sequence[Finding]) -> str:
    """One block for each finding, in the order given, without a final newline."""
    return "\n\n".join(_block(finding) for finding in findings)


def explanation_text(findings: Sequence[Finding]) -> str:
    """A reading of a log: the most likely cause, what else it could be, and any warnings."""
    best, *others = findings
    rivals = [other for other in others if other.confidence == "low"]
    asides = [other for other in others if other.confidence != "low"]
    blocks = [_block(best)]
    if best.confidence == "low":
        guess = "The candidates, most likely first:" if rivals else "The log allows only this:"
        blocks.insert(0, f"Not sure. {guess}")
    elif rivals:
        blocks.append("If that is not it, it could be:")
    for rival in rivals:
        unseen = [item for item in rival.evidence if item not in best.evidence]
        blocks.append(_block(msgspec.structs.replace(rival, evidence=unseen)))
    if asides:
        blocks += ["Also in the log:", findings_text(asides)]
    return "\n\n".join(blocks)


def verdict_line(headline: str) -> str:
    """The first line again, for the end of a screen. A script that greps for it finds it once."""
    return f"Verdict: {headline.replace(': ', ', ', 1)}"


def findings_json(findings: Sequence[Finding], **extra: Any) -> str:
    """`{"findings": [...]}` with the extra fields, without a final newline."""
    return msgspec.json.format(msgspec.json.encode({"findings": findings, **extra})).decode()


def _block(finding: Finding) -> str:
    heading = f"{finding.severity.upper()}: {finding.id}"
    if finding.confidence:
        heading += f" ({finding.confidence} confidence)"
    lines = [printable(_one_line(heading)), *_paragraph(finding.summary)]
    if finding.id == "unrecognised-failure" and finding.layer not in ("", "system"):
        lines += _paragraph(f"Failed in: {finding.layer}, which need not be at fault.")
    elif finding.layer:
        lines += _paragraph(f"At fault: {_BLAME.get(finding.layer, finding.layer)}.")
    if finding.evidence:
        lines.append(f"{_INDENT}Evidence:")
        for item in finding.evidence:
            lines += wrap(_one_line(item), _INDENT * 2, _INDENT * 4, break_words=True)
    if finding.next_step:
        lines += _paragraph(f"Next: {finding.next_step}")
    return "\n".join(lines)


def _paragraph(text: str) -> list[str]:
    return wrap(_one_line(text), _INDENT, _INDENT, keep_commands=True)


def _one_line(text: str) -> str:
    return " ".join(text.split())
