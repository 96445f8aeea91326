"""Telling a cure from a lucky pass.

The candidate and the baseline get equally many turns, in a shuffled order. If the candidate makes
no difference, the failures fall on either by chance alone, whatever pattern they follow in time, so
Fisher's test is exact. The runs that singled the candidate out are not counted.
"""

import random
from collections.abc import Awaitable, Callable
from math import ceil, comb
from typing import TypeVar

from ucxdiag.model.trial import SIGNIFICANCE, Confirmation, Tally

#: The fewest turns each that can reach SIGNIFICANCE.
MIN_TURNS = 6
TURNS_PER_REPEAT = 3
#: Baseline failures to plan for: nine always reach SIGNIFICANCE, and the rest is margin.
_FAILURES_WANTED = 14

T = TypeVar("T", bound=Tally)


async def confirm(
    candidate: T,
    baseline: T,
    passes: Callable[[T], Awaitable[bool]],
    repeat: int,
    shuffle: Callable[[list[bool]], None] = random.shuffle,
) -> Confirmation:
    """Run both through `passes`, which also counts each run. One failure refutes the candidate."""
    turns = max(MIN_TURNS, TURNS_PER_REPEAT * repeat)
    schedule = [True, False] * turns
    shuffle(schedule)
    result = Confirmation()
    for candidates_turn in schedule:
        if candidates_turn:
            result.runs += 1
            result.failures += not await passes(candidate)
        else:
            result.baseline_runs += 1
            result.baseline_failures += not await passes(baseline)
        result.p_value = fisher(
            result.failures, result.runs, result.baseline_failures, result.baseline_runs
        )
        if result.failures:
            result.verdict = "refuted"
            return result
        # Stopping as soon as the p-value dips would give luck many chances. The second figure,
        # that the schedule's first so many failures all fall on the baseline, allows it one.
        if max(result.p_value, fisher(0, turns, result.baseline_failures, turns)) <= SIGNIFICANCE:
            result.verdict = "confirmed"
            return result
    result.repeat_needed = max(
        2 * repeat, ceil(_FAILURES_WANTED / baseline.rate / TURNS_PER_REPEAT)
    )
    return result


def fisher(failures: int, runs: int, baseline_failures: int, baseline_runs: int) -> float:
    """The chance that the candidate would get so few of all the failures."""
    total = failures + baseline_failures
    ways = sum(comb(runs, few) * comb(baseline_runs, total - few) for few in range(failures + 1))
    return ways / comb(runs + baseline_runs, total)
