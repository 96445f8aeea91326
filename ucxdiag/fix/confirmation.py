"""Telling a cure from a lucky pass.

The candidate and the control get equally many turns, in a shuffled order. If the candidate makes
no difference, the failures fall on either by chance alone, whatever pattern they follow in time, so
Fisher's test is exact. The runs that singled the candidate out are not counted.

Where the cause is seen at work in each run of the control, and seen to be gone in each of the
candidate's, luck is no rival explanation, and a few fresh runs are enough.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from math import ceil, comb

from ucxdiag.model.settings import SIGNIFICANCE, Confirmation

#: The fewest turns each that can reach SIGNIFICANCE.
MIN_TURNS = 6
_WITNESSED_TURNS = 2
_TURNS_PER_REPEAT = 3
#: Failures of the control to plan for: nine always reach SIGNIFICANCE, and the rest is margin.
_FAILURES_WANTED = 14


async def confirm(
    passes: Callable[[bool, int], Awaitable[bool]],
    turns: int = MIN_TURNS,
    *,
    at_once: bool = False,
    rejections: int = 0,
    shuffle: Callable[[list[bool]], None] | None = None,
) -> Confirmation:
    """`passes(changed, turn)` runs the candidate or the control. One failure refutes the former.

    Every candidate is another chance for luck, so the bar rises with each third of the
    `rejections` before this one. The chances then add up to under 1%, however many there are.
    """
    raised = rejections // 3
    turns, significance = turns + raised, SIGNIFICANCE / 3**raised
    sides = [True, False] * turns
    (shuffle or random.shuffle)(sides)
    schedule = [(changed, sides[:at].count(changed)) for at, changed in enumerate(sides)]
    step = len(schedule) if at_once else 1
    result = Confirmation()
    for start in range(0, len(schedule), step):
        batch = schedule[start : start + step]
        runs = [passes(*one) for one in batch]
        outcomes = await asyncio.gather(*runs) if at_once else [await runs[0]]
        for (changed, _), passed in zip(batch, outcomes, strict=True):
            result.count(changed, failed=not passed)
        result.p_value = fisher(
            result.failures, result.runs, result.baseline_failures, result.baseline_runs
        )
        if result.failures:
            result.verdict = "refuted"
            break
        # Stopping as soon as the p-value dips would give luck many chances. The second figure,
        # that the schedule's first so many failures all fall on the control, allows it one.
        if max(result.p_value, fisher(0, turns, result.baseline_failures, turns)) <= significance:
            result.verdict = "confirmed"
            break
    return result


async def confirm_witnessed(
    passes: Callable[[bool, int], Awaitable[bool]], witnessed: Callable[[], bool]
) -> Confirmation | None:
    """None unless `witnessed`, which speaks of all runs so far, holds before and after."""
    if not witnessed():
        return None
    result = await confirm(passes, _WITNESSED_TURNS)
    if result.verdict == "refuted":
        return result
    result.verdict, result.witnessed = "confirmed", True
    return result if witnessed() else None


def turns_for(repeat: int) -> int:
    return max(MIN_TURNS, _TURNS_PER_REPEAT * repeat)


def repeat_needed(repeat: int, rate: float) -> int:
    """A `--repeat` that would probably settle a failure that comes at this rate."""
    return max(2 * repeat, ceil(_FAILURES_WANTED / rate / _TURNS_PER_REPEAT))


def fisher(failures: int, runs: int, baseline_failures: int, baseline_runs: int) -> float:
    """The chance that the candidate would get so few of all the failures."""
    total = failures + baseline_failures
    ways = sum(comb(runs, few) * comb(baseline_runs, total - few) for few in range(failures + 1))
    return ways / comb(runs + baseline_runs, total)
