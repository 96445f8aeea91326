"""The confirmation test, over every schedule that it can draw."""

import random
from itertools import combinations, count

import pytest

from ucxdiag.fix.confirmation import (
    MIN_RUNS_PER_SIDE,
    confirm,
    count_runs_per_side,
    fisher,
    repeat_needed,
)
from ucxdiag.model.settings import SIGNIFICANCE
from ucxdiag.model.trial import Tally


def confirmation(fails, shuffle, repeat=1):
    """`fails(number of the run, whether it is the candidate's)` plays the program."""
    baseline, numbers = Tally(runs=1, failures=1), count()

    async def passes(changed, _):
        failed = fails(next(numbers), changed)
        if not changed:
            baseline.count("SIGSEGV" if failed else None)
        return not failed

    # Nothing here waits, so one step runs it all, and thousands of event loops are saved.
    with pytest.raises(StopIteration) as finished:
        confirm(passes, count_runs_per_side(repeat), shuffle=shuffle).send(None)
    finished.value.value.repeat_needed = repeat_needed(repeat, baseline.rate)
    return finished.value.value


def verdicts(fails):
    for turns in combinations(range(2 * MIN_RUNS_PER_SIDE), MIN_RUNS_PER_SIDE):

        def arrange(schedule, turns=turns):
            schedule[:] = [at in turns for at in range(len(schedule))]

        yield confirmation(fails, arrange).verdict


def test_a_true_cure_is_confirmed_under_every_schedule():
    assert set(verdicts(lambda _, cured: not cured)) == {"confirmed"}


@pytest.mark.parametrize("pattern", ["F.", ".F", "FF..", "FFFFFF......", "F..", "F", "."])
def test_no_pattern_in_time_beats_the_stated_chance(pattern):
    results = list(verdicts(lambda number, _: pattern[number % len(pattern)] == "F"))
    assert results.count("confirmed") / len(results) <= SIGNIFICANCE


def test_stopping_early_keeps_the_stated_chance():
    shuffle = random.Random(1).shuffle
    results = [confirmation(lambda number, _: number % 2, shuffle, 20) for _ in range(20_000)]
    assert sum(one.verdict == "confirmed" for one in results) / len(results) <= SIGNIFICANCE


def test_the_suggested_repeat_settles_a_rare_crash():
    chance = random.Random(2)

    def fails(_, cured):
        return not cured and chance.random() < 0.2

    first = [confirmation(fails, chance.shuffle) for _ in range(200)]
    assert {one.verdict for one in first} == {"inconclusive"}
    second = [confirmation(fails, chance.shuffle, one.repeat_needed).verdict for one in first]
    assert second.count("confirmed") > 120


def test_fisher_against_the_tea_tasting_table():
    assert fisher(0, 4, 4, 4) == pytest.approx(1 / 70)
    assert fisher(1, 4, 3, 4) == pytest.approx(17 / 70)
