"""Weighing the causes that fit a log. These principles decide, and nothing else:

1. Better evidence wins: what is stated, then a clue, the usual cause, a guess, and the mere place.
2. Between equals, the earlier failure wins. A later crash gives no more than a guess.
3. What a rank prints because its peer has died is no evidence (the parser drops it).
4. A warning explains no failure, even one that states a cause. What is only possible comes last.
5. Confidence is high only for a stated cause with no rival. It is medium where the evidence singles
   the cause out. A symptom with several causes gives low confidence, even for the usual one.
6. Confidence is also low for a tie, and for whatever follows an error that no rule knows.
7. An error that a run outlived as it started is no failure, and its cause is only a warning.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ucxdiag.explain.crash import Crash, find_crashes
from ucxdiag.explain.events import Log
from ucxdiag.explain.facts import Evidence, Facts
from ucxdiag.explain.knowledge import RULES, Rule
from ucxdiag.explain.wording import build_finding
from ucxdiag.model.finding import NAMING_NO_CAUSE, Finding

#: The weights of rules.toml, best first. Those of one rank differ only in their confidence.
_RANKS = (
    ("stated", "clue"),
    ("likely", "usual"),
    ("guess",),
    ("place",),
    ("last_resort",),
    ("possible",),
)
_RANK = {weight: rank for rank, weights in enumerate(_RANKS) for weight in weights}
#: The weights that explain no failure, and the confidence of each.
_WARNINGS = {"warning": "medium", "caution": "low"}
_MAX_CAUSES, _MAX_CRASHES = 3, 8


class Explanation(NamedTuple):
    """What a job's output shows."""

    #: At least one, the most likely first. No two have the same id.
    findings: list[Finding]
    #: The ids of the findings whose evidence quotes a line of the output. The others rest only on
    #: how the program ended.
    quoting_output: frozenset[str]


class _Candidate(NamedTuple):
    """A cause that fits the log, through one condition of its rule."""

    rule: Rule
    weight: str
    evidence: Evidence
    facts: Facts

    @property
    def rank(self) -> int:
        """The position of its weight, where 0 is the best."""
        return _RANK[self.weight]

    def to_finding(self, confidence: str) -> Finding:
        warning = self.weight in _WARNINGS
        return build_finding(self.rule, self.evidence, self.facts, confidence, warning=warning)


def explain_log(log: Log) -> Explanation:
    """Return the likeliest cause of failure, then its rivals, then the warnings."""
    crashes = find_crashes(log)
    facts = Facts(log, crashes[0] if crashes else None)
    chosen = []
    if causes := _rank_causes(facts, crashes[1:_MAX_CRASHES]):
        best, *others = causes
        rivals = [other for other in others if _is_rival(other, best)][: _MAX_CAUSES - 1]
        chosen = [(best, _rate_confidence(best, rivals)), *((rival, "low") for rival in rivals)]
    elif facts.fact("outlived-error"):
        chosen = [(cause._replace(weight="caution"), "low") for cause in _name_errors(facts)[:1]]
    named = {candidate.rule.cause for candidate, _ in chosen}
    warnings = _keep_first_per_cause(_find_candidates(facts, *_WARNINGS))
    chosen += [(one, _WARNINGS[one.weight]) for one in warnings if one.rule.cause not in named]
    # A log cannot prove that nothing went wrong: a slow route or a wrong number prints nothing.
    if not chosen:
        healthy = next(_find_candidates(facts, "healthy", "doubtful"))
        chosen = [(healthy, "medium" if healthy.weight == "healthy" else "low")]
    return Explanation(
        [candidate.to_finding(confidence) for candidate, confidence in chosen],
        frozenset(candidate.rule.cause for candidate, _ in chosen if candidate.evidence.lines),
    )


def _rank_causes(facts: Facts, later_crashes: list[Crash]) -> list[_Candidate]:
    candidates = list(_find_candidates(facts, *_RANK)) if facts.fact("failed") else []
    for crash in later_crashes:
        for candidate in _find_candidates(Facts(facts.log, crash), *_RANKS[0], *_RANKS[1]):
            if (
                candidate.evidence.order == crash.order
                and candidate.rule.cause not in NAMING_NO_CAUSE
            ):
                candidates.append(candidate._replace(weight="guess"))
    candidates.sort(key=lambda candidate: (candidate.rank, candidate.evidence.order))
    return _keep_first_per_cause(candidates)


def _name_errors(facts: Facts) -> list[_Candidate]:
    """Return the causes that the errors point to, in a log whose run went on after them."""
    candidates = _find_candidates(facts, *_RANKS[0], *_RANKS[1])
    named = (candidate for candidate in candidates if candidate.rule.cause not in NAMING_NO_CAUSE)
    return sorted(named, key=lambda candidate: (candidate.rank, candidate.evidence.order))


def _find_candidates(facts: Facts, *weights: str) -> Iterator[_Candidate]:
    for rule in RULES.rules:
        for weight in weights:
            for condition in getattr(rule, weight):
                if (evidence := facts.test(condition)) is not None:
                    # The program carried on after this message, so it may have failed of another.
                    survived = weight == "stated" and evidence.is_only_warning
                    yield _Candidate(rule, "possible" if survived else weight, evidence, facts)


def _keep_first_per_cause(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    first: dict[str, _Candidate] = {}
    for candidate in candidates:
        first.setdefault(candidate.rule.cause, candidate)
    return list(first.values())


def _is_rival(other: _Candidate, best: _Candidate) -> bool:
    """Whether a cause is likely enough to be listed after the best one."""
    if other.rule.cause in NAMING_NO_CAUSE:
        return other.rank <= _RANK["usual"] and other.rank == best.rank
    return best.weight != "stated" or other.rank <= _RANK["usual"]


def _rate_confidence(best: _Candidate, rivals: list[_Candidate]) -> str:
    if best.weight == "stated" and not rivals:
        return "high"
    tied = any(
        rival.rank == best.rank and rival.evidence.order == best.evidence.order for rival in rivals
    )
    unknown = best.facts.fact("unknown-first-error")
    may_be_aftermath = unknown is not None and unknown.order < best.evidence.order
    singled_out = best.weight in ("stated", "clue", "likely")
    return "medium" if singled_out and not (tied or may_be_aftermath) else "low"
