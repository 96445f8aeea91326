"""Telling a cure from a lucky pass, by fresh runs with a candidate change and without it.

The two sides get equally many runs, in a shuffled order. If the candidate makes no difference, the
failures fall on either side by chance alone, whatever pattern they follow in time, so Fisher's
test is exact. The earlier runs, which singled the candidate out, are not counted.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from math import ceil, comb
from typing import TypeAlias

from ucxdiag.model.settings import SIGNIFICANCE, Confirmation

#: Makes one run and returns whether it passed. Its arguments are whether to apply the candidate,
#: and how many runs of that side came before.
RunOnce: TypeAlias = Callable[[bool, int], Awaitable[bool]]

#: The fewest runs on each side that can reach SIGNIFICANCE.
MIN_RUNS_PER_SIDE = 6
_RUNS_PER_SIDE_IF_OBSERVED = 2
_RUNS_PER_REPEAT = 3
#: How many failures without the candidate to plan for. Nine always reach SIGNIFICANCE, and the
#: rest is margin.
_FAILURES_WANTED = 14


async def confirm(
    passes: RunOnce,
    runs_per_side: int = MIN_RUNS_PER_SIDE,
    *,
    in_parallel: bool = False,
    rejections: int = 0,
    shuffle: Callable[[list[bool]], None] | None = None,
) -> Confirmation:
    """Run both sides until the candidate is confirmed, fails once, or the runs are used up.

    `rejections` is the number of candidates that failed this test before. Each candidate is
    another chance for luck, so the test gets stricter with every third one. The chances then add
    up to less than 1%, however many candidates there are.
    """
    strictness = rejections // 3
    runs_per_side, significance = runs_per_side + strictness, SIGNIFICANCE / 3**strictness
    sides = [True, False] * runs_per_side
    (shuffle or random.shuffle)(sides)
    schedule = [(changed, sides[:index].count(changed)) for index, changed in enumerate(sides)]
    batch_size = len(schedule) if in_parallel else 1
    result = Confirmation()
    for start in range(0, len(schedule), batch_size):
        batch = schedule[start : start + batch_size]
        runs = [passes(changed, number) for changed, number in batch]
        outcomes = await asyncio.gather(*runs) if in_parallel else [await runs[0]]
        for (changed, _), passed in zip(batch, outcomes, strict=True):
            result.count(changed, failed=not passed)
        result.p_value = fisher(
            result.failures, result.runs, result.baseline_failures, result.baseline_runs
        )
        if result.failures:
            result.verdict = "refuted"
            break
        # Stopping as soon as the p-value dips would give luck many chances. So the failures seen
        # so far must also be significant when they are counted against the whole schedule.
        over_whole_schedule = fisher(0, runs_per_side, result.baseline_failures, runs_per_side)
        if max(result.p_value, over_whole_schedule) <= significance:
            result.verdict = "confirmed"
            break
    return result


async def confirm_by_observation(
    passes: RunOnce, saw_cause_removed: Callable[[], bool], *, in_parallel: bool = False
) -> Confirmation | None:
    """Confirm a candidate in a few runs, if it is seen to remove the cause of the failure.

    Luck cannot explain a cause that is seen in every run without the candidate and in none with
    it. Returns None unless that holds both before these runs and after them.
    """
    if not saw_cause_removed():
        return None
    result = await confirm(passes, _RUNS_PER_SIDE_IF_OBSERVED, in_parallel=in_parallel)
    if result.verdict == "refuted":
        return result
    result.verdict, result.witnessed = "confirmed", True
    return result if saw_cause_removed() else None


def count_runs_per_side(repeat: int) -> int:
    """Return how many confirmation runs each side gets for this value of `--repeat`."""
    return max(MIN_RUNS_PER_SIDE, _RUNS_PER_REPEAT * repeat)


def repeat_needed(repeat: int, rate: float) -> int:
    """Return a `--repeat` that would probably settle a failure that comes at this rate."""
    return max(2 * repeat, ceil(_FAILURES_WANTED / rate / _RUNS_PER_REPEAT))


def fisher(failures: int, runs: int, baseline_failures: int, baseline_runs: int) -> float:
    """Return the probability that chance alone gives the candidate so few of all the failures."""
    total = failures + baseline_failures
    ways = sum(
        comb(runs, count) * comb(baseline_runs, total - count) for count in range(failures + 1)
    )
    return ways / comb(runs + baseline_runs, total)
