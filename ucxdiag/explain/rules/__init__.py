"""Reasoning on a log's events. Each module proposes candidates; this one ranks them."""

from collections.abc import Iterator

from ucxdiag.explain.events import Line, Log
from ucxdiag.explain.rules import application, fallback, gpu, memory_type, startup
from ucxdiag.explain.rules.candidate import LIKELY, POSSIBLE, STRONG, Candidate, is_aftermath
from ucxdiag.explain.rules.crash import crashes
from ucxdiag.findings.catalogue import CATALOGUE, finding
from ucxdiag.model.finding import Finding
from ucxdiag.text import signal_name

_MODULES = (memory_type, gpu, application, startup, fallback)
_VAGUE = ("not-ucx", "unrecognised-failure")
#: A later crash may only be the first one's consequence.
_LATER_CRASH = 15
#: A rival closer than this makes the answer a guess between the two.
_CLOSE = 6
_MOST_CAUSES, _MOST_LINES, _LONGEST_QUOTE = 3, 6, 260


def explain_log(log: Log) -> list[Finding]:
    candidates = list(_candidates(log))
    if fallback.failed(log) and all(map(_is_warning, candidates)):
        candidates.append(fallback.unexplained(log))
    ranked = _ranked(candidates) or [fallback.no_fault(log)]
    best = ranked[0]
    causes = [best, *(other for other in ranked[1:] if _is_alternative(other, best))]
    causes = causes[:_MOST_CAUSES]
    asides = [other for other in ranked[1:] if other.score < POSSIBLE and _is_warning(other)]
    findings = [_finding(best, _confidence(causes))]
    findings += [_finding(other, "low") for other in causes[1:]]
    findings += [_finding(other, "high") for other in asides]
    if not findings[0].evidence:
        findings[0].evidence = _how_it_ended(log)
    return findings


def _candidates(log: Log) -> Iterator[Candidate]:
    for module in _MODULES:
        for candidate in module.from_messages(log):
            if candidate.id not in _VAGUE and is_aftermath(log, candidate.order):
                candidate.score = min(candidate.score, POSSIBLE + 5)
            yield candidate
    for position, crash in enumerate(crashes(log)):
        for module in _MODULES:
            for candidate in module.from_crash(log, crash):
                candidate.score -= _LATER_CRASH if position else 0
                candidate.severity = "critical"
                # What a second report of the same crash leaves unexplained is no news.
                if not position or (candidate.score > POSSIBLE + 10 and candidate.id not in _VAGUE):
                    yield candidate


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidate for each cause: by score, and then the earliest."""
    best: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda one: (-one.score, one.order)):
        best.setdefault(candidate.id, candidate)
    return list(best.values())


def _is_warning(candidate: Candidate) -> bool:
    return (candidate.severity or CATALOGUE[candidate.id].severity) == "warning"


def _is_alternative(other: Candidate, best: Candidate) -> bool:
    if other.id == "not-ucx" and best.score >= LIKELY and CATALOGUE[best.id].layer == "application":
        return False  # It would only say the same less exactly.
    if other.id in _VAGUE and other.score < LIKELY:
        return best.score < LIKELY - 10 and best.id not in _VAGUE
    return other.score >= (LIKELY if best.score >= STRONG + 5 else POSSIBLE)


def _confidence(causes: list[Candidate]) -> str:
    best = causes[0]
    if best.score < POSSIBLE:
        return "high"  # A warning that UCX printed in as many words.
    contested = len(causes) > 1 and best.score - causes[1].score < _CLOSE
    if best.score >= STRONG:
        return "medium" if contested else "high"
    return "medium" if best.score >= LIKELY - 12 and not contested else "low"


def _finding(candidate: Candidate, confidence: str) -> Finding:
    lines = list(dict.fromkeys(candidate.evidence))[:_MOST_LINES]
    return finding(
        candidate.id,
        summary=candidate.summary,
        evidence=[_quote(line) for line in sorted(lines)],
        severity=candidate.severity,
        next_step=candidate.next_step,
        layer=candidate.layer,
        confidence=confidence,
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
