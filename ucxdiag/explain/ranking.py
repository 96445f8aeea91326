"""Weighing the causes that fit a log. These principles decide, and nothing else:

1. Better evidence wins: what is stated, then a clue, the usual cause, a guess, and the mere place.
2. Between equals, the earlier failure wins. A later crash gives no more than a guess.
3. What a survivor prints after a death is no evidence (the parser sets it aside).
4. A warning explains no failure, even one that states a cause. What is only possible comes last.
5. Confidence is high only for a stated cause with no rival, and low for a guess or a tie.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ucxdiag.explain.crash import crashes
from ucxdiag.explain.events import Log
from ucxdiag.explain.facts import Evidence, Facts
from ucxdiag.explain.knowledge import RULES, Rule
from ucxdiag.explain.wording import finding_for
from ucxdiag.model.finding import Finding

#: Best first. What is stated differs from a clue only in the confidence that it gives.
_RANKS = (("stated", "clue"), ("usual",), ("guess",), ("place",), ("last_resort",), ("possible",))
_RANK = {weight: rank for rank, weights in enumerate(_RANKS) for weight in weights}
_VAGUE = ("not-ucx", "unrecognised-failure")
_MOST_CAUSES, _MOST_CRASHES = 3, 8


class Explanation(NamedTuple):
    """What a job's output shows."""

    #: At least one, the most likely first. No two have the same id.
    findings: list[Finding]
    #: The ids of the findings whose evidence quotes a line of the output. The others rest only on
    #: how the program ended.
    quoting_output: frozenset[str]


class Reading(NamedTuple):
    rule: Rule
    weight: str
    evidence: Evidence
    facts: Facts

    @property
    def rank(self) -> int:
        return _RANK[self.weight]

    def finding(self, confidence: str) -> Finding:
        warning = self.weight == "warning"
        return finding_for(self.rule, self.evidence, self.facts, confidence, warning=warning)


def explain_log(log: Log) -> Explanation:
    found = crashes(log)
    facts = Facts(log, found[0] if found else None)
    readings = list(_readings(facts, *_RANK)) if facts.fact("failed") else []
    for crash in found[1:_MOST_CRASHES]:
        for one in _readings(Facts(log, crash), "stated", "clue", "usual"):
            if one.evidence.order == crash.order and one.rule.cause not in _VAGUE:
                readings.append(one._replace(weight="guess"))
    readings = _one_of_each(sorted(readings, key=lambda one: (one.rank, one.evidence.order)))
    chosen = []
    if readings:
        best, *others = readings
        rivals = [one for one in others if _is_rival(one, best)][: _MOST_CAUSES - 1]
        chosen = [(best, _confidence(best, rivals)), *((rival, "low") for rival in rivals)]
    named = {reading.rule.cause for reading, _ in chosen}
    warnings = _one_of_each(list(_readings(facts, "warning")))
    chosen += [(one, "medium") for one in warnings if one.rule.cause not in named]
    # A log cannot show that nothing went wrong: a slow route or a wrong number prints nothing.
    chosen = chosen or [(next(_readings(facts, "healthy")), "medium")]
    return Explanation(
        [reading.finding(confidence) for reading, confidence in chosen],
        frozenset(reading.rule.cause for reading, _ in chosen if reading.evidence.lines),
    )


def _readings(facts: Facts, *weights: str) -> Iterator[Reading]:
    for rule in RULES.rules:
        for weight in weights:
            for condition in getattr(rule, weight):
                if (evidence := facts.test(condition)) is not None:
                    outlived = weight == "stated" and evidence.mild
                    yield Reading(rule, "possible" if outlived else weight, evidence, facts)


def _one_of_each(readings: list[Reading]) -> list[Reading]:
    best: dict[str, Reading] = {}
    for one in readings:
        best.setdefault(one.rule.cause, one)
    return list(best.values())


def _is_rival(other: Reading, best: Reading) -> bool:
    if other.rule.cause in _VAGUE:
        return other.rank <= _RANK["usual"] and other.rank == best.rank
    return best.weight != "stated" or other.rank <= _RANK["usual"]


def _confidence(best: Reading, rivals: list[Reading]) -> str:
    if best.weight == "stated" and not rivals:
        return "high"
    tied = any(
        one.rank == best.rank and one.evidence.order == best.evidence.order for one in rivals
    )
    its_own = best.weight == "place" and best.rule.cause == "not-ucx" and not rivals
    return "medium" if (best.rank <= _RANK["usual"] and not tied) or its_own else "low"
