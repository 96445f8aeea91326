"""A finding's advice as sentences and commands, and fitting it to the stack at hand.

Advice is written so that each sentence can be left out by itself. One that begins with an MPI's
name and a colon is for that MPI alone, and one that begins with "Cost:" belongs to the sentence
before it. Commands stand in backticks. "To do this: `command`." marks the step to take next.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from ucxdiag.model.finding import Finding
from ucxdiag.text import capitalise

COMMAND = re.compile("`([^`]+)`")
COST_PREFIX = "Cost: "
_SENTENCE = re.compile(r"(?:`[^`]*`|[^.]|\.(?! ))+\.?")
_FOR_ONE_MPI = re.compile(r"(Open MPI|MPICH|Cray MPICH|MVAPICH|Intel MPI): ")
_ASSIGNMENT = re.compile(r"(\w+)=(\S*)")
#: The ways to spell a switch that mean the same to UCX and to Open MPI.
_SWITCHES = {
    **dict.fromkeys(("n", "no", "off", "0", "false"), "off"),
    **dict.fromkeys(("y", "yes", "on", "1", "true"), "on"),
}
_NOTHING_LEFT = "The settings that usually cure this are in force already."


def split_sentences(advice: str) -> list[str]:
    """Return the sentences of a piece of advice. A full stop inside a command ends none."""
    return list(filter(None, map(str.strip, _SENTENCE.findall(advice))))


def tailor_findings(
    findings: Iterable[Finding], mpis: Collection[str], values: Mapping[str, str]
) -> list[Finding]:
    """Return the findings without advice for another MPI, or to set what is set already.

    `mpis` are the names that the MPI may have, if anything is known of that. `values` are
    the settings known to be in force.
    """
    return [
        replace(finding, next_step=tailor_advice(finding.next_step, mpis, values))
        for finding in findings
    ]


def tailor_advice(advice: str, mpis: Collection[str], values: Mapping[str, str]) -> str:
    """Return one piece of advice, tailored as `tailor_findings` describes."""
    kept, was_applied, is_dropped = [], False, False
    for sentence in split_sentences(advice):
        if sentence.startswith(COST_PREFIX) and is_dropped:
            continue
        label = _FOR_ONE_MPI.match(sentence) if mpis else None
        is_for_other_mpi = label and not any(name.startswith(label[1]) for name in mpis)
        is_in_force = not is_for_other_mpi and _is_in_force(sentence, values)
        was_applied |= is_in_force
        if not (is_dropped := bool(is_for_other_mpi or is_in_force)):
            has_no_rival = label and len(mpis) == 1
            kept.append(capitalise(sentence.partition(": ")[2]) if has_no_rival else sentence)
    return " ".join(kept) or (_NOTHING_LEFT if was_applied else advice)


def _is_in_force(sentence: str, values: Mapping[str, str]) -> bool:
    """Whether a sentence says to export variables, and all of them have those values."""
    exports = (text for text in COMMAND.findall(sentence) if text.startswith("export "))
    wanted = [pair for text in exports for pair in _ASSIGNMENT.findall(text)]
    return bool(wanted) and all(
        name in values and _normalise(values[name]) == _normalise(value) for name, value in wanted
    )


def _normalise(value: str) -> str:
    return _SWITCHES.get(value.lower(), value)
