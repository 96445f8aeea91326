"""Turning a rule that fits into a finding, with quotations and advice for this job."""

import re

from ucxdiag.explain.complaints import ERROR_KINDS, LIBRARY_ERRORS
from ucxdiag.explain.crash import list_libraries
from ucxdiag.explain.events import Line, Log
from ucxdiag.explain.facts import Evidence, Facts
from ucxdiag.explain.knowledge import ADVICE, Rule
from ucxdiag.explain.known_bugs import describe_known_bug
from ucxdiag.findings.advice import tailor_advice
from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.model.finding import Finding, Severity
from ucxdiag.model.stack_libraries import (
    STACK_LIBRARIES,
    StackLibrary,
    advise_switches,
    find_library_named,
)
from ucxdiag.model.tls import allow_gpu_transports
from ucxdiag.text import signal_name

_MAX_QUOTES, _MAX_QUOTE_LENGTH = 6, 260
_VARIABLE = re.compile(r"UCX_\w+")
_REJECTED = re.compile(r"(?:UCX_|Invalid value for (?!UCX_))([A-Z]\w+)")


def build_finding(
    rule: Rule, evidence: Evidence, facts: Facts, confidence: str, *, warning: bool
) -> Finding:
    """Return the finding for a rule. With `warning`, it is a warning and explains no failure."""
    entry, placeholders = CATALOGUE[rule.cause], _fill_placeholders(facts, evidence)
    steps = [text for when, text in ADVICE.steps.get(rule.cause, []) if facts.test(when)]
    step = rule.next_step or " ".join(steps) or entry.next_step
    step = f"{step} {describe_known_bug(rule.cause, facts)}"
    names_command = rule.names_command_when is not None and facts.test(rule.names_command_when)
    if confidence != "high" and not names_command:
        checks = (
            check for check in ADVICE.checks if rule.cause in check.causes or not check.causes
        )
        step = f"{step} {next(checks).text}"
    is_healthy = rule.healthy or rule.doubtful
    severity: Severity = "warning" if warning else "info" if is_healthy else "critical"
    lines = sorted(list(dict.fromkeys(evidence.lines))[:_MAX_QUOTES])
    in_force = {name: value for name, (value, _) in facts.log.settings.items()}
    return finding(
        rule.cause,
        summary=rule.summary and rule.summary.format_map(placeholders),
        evidence=[_quote(line) for line in lines] or _describe_exit(facts.log),
        severity=severity,
        next_step=tailor_advice(" ".join(step.format_map(placeholders).split()), (), in_force),
        layer=rule.layer and rule.layer.format_map(placeholders),
        confidence=confidence,
    )


def _fill_placeholders(facts: Facts, evidence: Evidence) -> dict[str, str]:
    """Return the values of the placeholders in the rules' and the advice's texts."""
    log, crash = facts.log, facts.crash
    frame = crash and crash.faulting_frame
    libraries = _find_failing_libraries(facts, evidence)
    repaired = allow_gpu_transports(log.settings.get("UCX_TLS", ("all",))[0] or "all")
    return {
        "library": libraries[0].name if libraries else "",
        "optional": next((library.name for library in libraries if library.switch), ""),
        "switch": advise_switches(libraries),
        "function": (frame.function or frame.place.rpartition("/")[2])[:60] if frame else "",
        "with_cuda_copy": f"export UCX_TLS={repaired}" if repaired else "unset UCX_TLS",
        "unused": _advise_on_unused_variables(log),
        "rejected": _name_rejected_variable(log),
    }


def _find_failing_libraries(facts: Facts, evidence: Evidence) -> list[StackLibrary]:
    """Return the libraries of the stack with which the evidence begins, or of the first error."""
    log, crash = facts.log, facts.crash
    stacks = (trace.frames for trace in log.traces if trace.order == evidence.order)
    frames = crash.frames if crash and crash.order == evidence.order else next(stacks, [])
    if libraries := list_libraries(frames):
        return libraries
    first = log.first(*LIBRARY_ERRORS)
    for library in STACK_LIBRARIES:
        if first and first == log.first(ERROR_KINDS.get(library.name, "")):
            return [library]
    named = (find_library_named(line.text) for line in ([first.line] if first else evidence.lines))
    return list(filter(None, named))[:1]


def _name_rejected_variable(log: Log) -> str:
    text = "".join(line.text for line in log.lines("invalid-value"))
    found = _REJECTED.search(text)
    return f"UCX_{found[1]}" if found else "the setting"


def _advise_on_unused_variables(log: Log) -> str:
    text = "".join(line.text for line in log.lines("unused-variable"))
    names = _VARIABLE.findall(text.partition("(set ")[0])
    if len(names) == 2 and "maybe" in text:
        return (
            f"UCX does not know {names[0]}; you probably meant {names[1]}. "
            "`ucx_info -cf` lists the valid names."
        )
    return (
        f"Look for {', '.join(dict.fromkeys(names)) or 'it'} in `ucx_info -cf`. Correct or remove "
        "a name that is not there, and export one that is before the launch."
    )


def _quote(line: Line) -> str:
    text = line.text
    if len(text) > _MAX_QUOTE_LENGTH:
        text = f"{text[: _MAX_QUOTE_LENGTH * 2 // 3]} ... {text[-_MAX_QUOTE_LENGTH // 3 :]}"
    return f"{line.file}:{line.number}: {text}"


def _describe_exit(log: Log) -> list[str]:
    if log.timed_out:
        return ["It was stopped at its time limit."]
    if not log.status:
        return []
    if log.status < 0:
        return [f"It was killed by {signal_name(-log.status)}."]
    return [f"It exited with status {log.status}."]
