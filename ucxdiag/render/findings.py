"""Findings as 80-column text and as JSON."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import msgspec

from ucxdiag.model.finding import Finding

WIDTH = 80
_INDENT = "  "
_BLAME = {
    "UCX": "UCX",
    "MPI": "the MPI library, not UCX",
    "CUDA": "CUDA, not UCX",
    "application": "the application or a library it uses, not UCX",
    "configuration": "the configuration, not a bug in UCX",
    "system": "the system, not UCX",
}
_COMMAND = re.compile("`[^`]*`")
_GLUE = "\x00"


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


def findings_json(findings: Sequence[Finding], **extra: Any) -> str:
    """`{"findings": [...]}` with the extra fields, without a final newline."""
    return msgspec.json.format(msgspec.json.encode({"findings": findings, **extra})).decode()


def _block(finding: Finding) -> str:
    heading = f"{finding.severity.upper()}: {finding.id}"
    if finding.confidence:
        heading += f" ({finding.confidence} confidence)"
    lines = [_printable(heading), *_paragraph(finding.summary)]
    if finding.layer:
        lines += _paragraph(f"At fault: {_BLAME.get(finding.layer, finding.layer)}.")
    if finding.evidence:
        lines.append(f"{_INDENT}Evidence:")
        for item in finding.evidence:
            lines += _wrap(_printable(item), _INDENT * 2, _INDENT * 4, break_words=True)
    if finding.next_step:
        lines += _paragraph(f"Next: {finding.next_step}")
    return "\n".join(lines)


def _paragraph(text: str) -> list[str]:
    """Wrapped prose. A command in backticks stays on one line, so that it can be copied."""
    glued = _COMMAND.sub(lambda command: command[0].replace(" ", _GLUE), _printable(text))
    return [line.replace(_GLUE, " ") for line in _wrap(glued, _INDENT, _INDENT, break_words=False)]


def _wrap(text: str, first: str, rest: str, *, break_words: bool) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=break_words,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    """On one line, with nothing that could move a terminal's cursor or reorder text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))
