"""A rule that fits, as a finding: its quotations, and advice for this job."""

import re

from ucxdiag.explain.complaints import SPEAKERS
from ucxdiag.explain.events import Line, Log
from ucxdiag.explain.facts import Evidence, Facts
from ucxdiag.explain.knowledge import ADVICE, Rule
from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.model.finding import Finding, Severity
from ucxdiag.model.tls import allowing
from ucxdiag.text import signal_name

_MOST_LINES, _LONGEST_QUOTE = 6, 260
_VARIABLE = re.compile(r"UCX_\w+")


def finding_for(
    rule: Rule, evidence: Evidence, facts: Facts, confidence: str, *, warning: bool
) -> Finding:
    entry, blanks = CATALOGUE[rule.cause], _blanks(facts)
    steps = [text for when, text in ADVICE.steps.get(rule.cause, []) if facts.test(when)]
    step = rule.next_step or " ".join(steps) or entry.next_step
    if confidence != "high" and "`ucxdiag " not in step:
        fitting = (one for one in ADVICE.checks if rule.cause in one.causes or not one.causes)
        step = f"{step} {next(fitting).text}".strip()
    severity: Severity = "warning" if warning else "info" if rule.healthy else "critical"
    lines = sorted(list(dict.fromkeys(evidence.lines))[:_MOST_LINES])
    return finding(
        rule.cause,
        summary=rule.summary and rule.summary.format_map(blanks),
        evidence=[_quote(line) for line in lines] or _how_it_ended(facts.log),
        severity=severity,
        next_step=step.format_map(blanks),
        layer=rule.layer and rule.layer.format_map(blanks),
        confidence=confidence,
    )


def _blanks(facts: Facts) -> dict[str, str]:
    log, site = facts.log, facts.crash and facts.crash.site
    spoken = {kind: one.order for kind in SPEAKERS if (one := facts.fact(kind))}
    repaired = allowing(log.settings.get("UCX_TLS", ("all",))[0] or "all", "cuda_copy")
    return {
        "speaker": SPEAKERS[min(spoken, key=spoken.__getitem__)] if spoken else "",
        "crashed": "NIXL"
        if facts.test("nixl-frame !in-ucx")
        else "UCX"
        if facts.test("in-ucx|through-ucx !in-mpi")
        else "MPI",
        "site": (site.function or site.place.rpartition("/")[2])[:60] if site else "",
        "with_cuda_copy": f"export UCX_TLS={repaired}" if repaired else "unset UCX_TLS",
        "unused": _unused_variables(log),
    }


def _unused_variables(log: Log) -> str:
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
    if len(text) > _LONGEST_QUOTE:
        text = f"{text[: _LONGEST_QUOTE * 2 // 3]} ... {text[-_LONGEST_QUOTE // 3 :]}"
    return f"{line.file}:{line.number}: {text}"


def _how_it_ended(log: Log) -> list[str]:
    if log.timed_out:
        return ["It was stopped at its time limit."]
    if not log.status:
        return []
    if log.status < 0:
        return [f"It was killed by {signal_name(-log.status)}."]
    return [f"It exited with status {log.status}."]
