"""The search for the smallest change that cures a failure. `matrix` and `try` share it.

This is the only place where a change comes to be called verified. That means that each failure
which it is said to cure came back without it and stopped with it, in interleaved fresh runs.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Mapping
from functools import partial
from typing import NamedTuple, Protocol

from ucxdiag.fix.confirmation import confirm, confirm_by_observation
from ucxdiag.model.settings import Change, Confirmation


class Score(NamedTuple):
    """How well one change has done, over all the runs so far."""

    #: The failures that it seems to cure, each with its cause. Empty if it breaks anything.
    cured: Mapping[Hashable, object]
    #: Counts of the problems that it leaves, the most serious kind first. Less is better.
    shortfall: tuple[int, ...] = ()


class Workload(Protocol):
    """What the search runs under each change: the user's command, or the site's cells."""

    #: The fewest confirmation runs to make with a change, and again without it.
    runs_per_side: int
    #: Whether those runs may be made at the same time.
    allows_parallel_runs: bool

    async def score(self, change: Change) -> Score:
        """Run the whole workload under a change, unless that has been done, and score it."""

    async def rerun(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        """Run what had this failure once more, with the change or without. Return if it passed."""

    def saw_cause_removed(self, change: Change, failures: Collection[Hashable]) -> bool:
        """Whether the failures' cause was seen in every run without the change, and none with."""

    def record_confirmation(self, change: Change, confirmation: Confirmation) -> None:
        """Keep the result of a change's confirmation runs, for the report."""


class SearchResult(NamedTuple):
    """A change under which the failure never came back."""

    change: Change
    #: False if the failure also came back too seldom without the change to rule out luck.
    verified: bool


async def find_fix(
    workload: Workload, propose: Callable[[], AsyncIterator[Change]]
) -> SearchResult | None:
    """Find the candidate that cures most, and confirm it. Return None if no candidate helps.

    `propose` yields the candidates in order of preference. It is called again whenever the
    confirmation runs have overturned what the earlier runs seemed to show.
    """
    rejections = 0
    while True:
        change, scores = await _find_best(workload, propose())
        if change is None:
            return None
        claimed = (await workload.score(change)).cured
        groups = _group_failures(claimed, scores)
        confirmed = await _confirm_groups(workload, change, groups, rejections)
        # The confirmation runs count too, and may have shown that a failure is intermittent.
        still_cured = (await workload.score(change)).cured
        if confirmed and still_cured and still_cured.keys() <= claimed.keys():
            return SearchResult(change, verified=True)
        if still_cured.keys() == claimed.keys():
            return SearchResult(change, verified=False)
        rejections += 1


async def _find_best(
    workload: Workload, candidates: AsyncIterator[Change]
) -> tuple[Change | None, list[Score]]:
    """Return the first complete cure, or else the best partial one, and every score computed."""
    best, least_shortfall, scores = None, None, []
    async for change in candidates:
        scores.append(score := await workload.score(change))
        if score.cured and (least_shortfall is None or score.shortfall < least_shortfall):
            best, least_shortfall = change, score.shortfall
            if not any(score.shortfall):
                break
    return best, scores


def _group_failures(cured: Mapping[Hashable, object], scores: list[Score]) -> list[list[Hashable]]:
    """Group the failures that have one cause and are cured by the same candidates.

    Each group is confirmed separately. Otherwise a chance failure could share in the proof of a
    real one, and bring a needless setting into the fix.
    """
    groups: dict[object, list[Hashable]] = {}
    for failure, cause in cured.items():
        cured_by = tuple(failure in score.cured for score in scores)
        groups.setdefault((cause, cured_by), []).append(failure)
    return list(groups.values())


async def _confirm_groups(
    workload: Workload, change: Change, groups: list[list[Hashable]], rejections: int
) -> bool:
    async def confirm_group(group: list[Hashable]) -> bool:
        async def passes(changed: bool, number: int) -> bool:
            return await workload.rerun(change, group[number % len(group)], changed=changed)

        in_parallel = workload.allows_parallel_runs
        saw_cause_removed = partial(workload.saw_cause_removed, change, group)
        result = await confirm_by_observation(passes, saw_cause_removed, in_parallel=in_parallel)
        result = result or await confirm(
            passes,
            max(workload.runs_per_side, len(group)),
            in_parallel=in_parallel,
            rejections=rejections,
        )
        workload.record_confirmation(change, result)
        return result.verdict == "confirmed"

    if workload.allows_parallel_runs:
        return all(await asyncio.gather(*map(confirm_group, groups)))
    for group in groups:
        if not await confirm_group(group):
            return False
    return True
