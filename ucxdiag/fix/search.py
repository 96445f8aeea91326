"""The search for the smallest change that cures a failure, given a way to run under a change.

This is the only place where a change comes to be called verified: each failure that it is said to
cure recurred without it and stopped with it, in interleaved fresh runs.
"""

import asyncio
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import NamedTuple, Protocol

from ucxdiag.fix.confirmation import confirm, confirm_witnessed
from ucxdiag.model.settings import Confirmation, Variables, find_test_aids


class Score(NamedTuple):
    """What all the runs so far say of one change."""

    #: The failures that it seems to cure, each with its cause. Empty if it breaks anything.
    cured: Mapping[Hashable, object]
    #: Counts of what it leaves, the gravest first. Less is better.
    shortfall: tuple[int, ...] = ()
    #: Whether it leaves nothing that a setting might cure.
    complete: bool = True


class Subject(Protocol):
    """What is run: the user's command, or the site's cells."""

    #: The fewest confirmation runs on each side, and whether they may overlap.
    turns: int
    at_once: bool

    async def screen(self, change: Variables) -> Score:
        """Run everything under a change, unless that has been done."""

    async def passes(self, change: Variables, failure: Hashable, *, changed: bool) -> bool:
        """Run what had this failure once more, with the change or without, and count the run."""

    def note(self, change: Variables, confirmation: Confirmation) -> None: ...


class Found(NamedTuple):
    change: Variables
    #: False where it never failed, but the failure recurred too seldom to rule out luck.
    verified: bool


async def find_fix(
    subject: Subject,
    candidates: Iterable[Variables],
    keep: Collection[str] = (),
    witnessed: Callable[[Variables], bool] = lambda _: False,
) -> Found | None:
    """Candidates come most wanted first. Variables in `keep` stay, even if the cure needs none.

    `witnessed` says whether a change has been seen to take away the failure's very cause.
    """
    allowed = [change for change in candidates if not find_test_aids(change)]
    return await _Search(subject, allowed, keep, witnessed).run()


class _Search:
    def __init__(
        self,
        subject: Subject,
        candidates: list[Variables],
        keep: Collection[str],
        witnessed: Callable[[Variables], bool],
    ) -> None:
        self._subject, self._candidates, self._keep = subject, candidates, keep
        self._witnessed, self._rejections = witnessed, 0

    async def run(self) -> Found | None:
        while True:
            best, rivals = await self._best()
            if best is None:
                return None
            change = await self._trimmed(best)
            claimed = (await self._subject.screen(change)).cured
            confirmed = await self._confirm(change, _alike(claimed, rivals))
            # The confirmation runs count too, and may have shown that a failure comes and goes.
            standing = (await self._subject.screen(change)).cured
            if confirmed and standing and standing.keys() <= claimed.keys():
                return Found(change, verified=True)
            if standing.keys() == claimed.keys():
                return Found(change, verified=False)
            self._rejections += 1

    async def _best(self) -> tuple[Variables | None, list[Score]]:
        """The first that is complete, or else the one that leaves least. And all that were seen."""
        best, scores = None, []
        for change in self._candidates:
            scores.append(score := await self._subject.screen(change))
            if score.cured and (best is None or score.shortfall < best[1].shortfall):
                best = change, score
                if score.complete:
                    break
        return best and best[0], scores

    async def _trimmed(self, change: Variables) -> Variables:
        goal = (await self._subject.screen(change)).shortfall
        for name in [name for name in change if name not in self._keep]:
            if fewer := {key: value for key, value in change.items() if key != name}:
                score = await self._subject.screen(fewer)
                change = fewer if score.cured and score.shortfall <= goal else change
        return change

    async def _confirm(self, change: Variables, groups: Iterable[list[Hashable]]) -> bool:
        subject = self._subject

        async def confirmed(group: list[Hashable]) -> bool:
            async def passes(changed: bool, turn: int) -> bool:
                return await subject.passes(change, group[turn % len(group)], changed=changed)

            turns = max(subject.turns, len(group))
            result = await confirm_witnessed(passes, lambda: self._witnessed(change))
            result = result or await confirm(
                passes, turns, at_once=subject.at_once, rejections=self._rejections
            )
            subject.note(change, result)
            return result.verdict == "confirmed"

        if subject.at_once:
            return all(await asyncio.gather(*map(confirmed, groups)))
        for group in groups:
            if not await confirmed(group):
                return False
        return True


def _alike(cured: Mapping[Hashable, object], rivals: list[Score]) -> Iterable[list[Hashable]]:
    """Failures with one cause, which the same changes cure.

    Each group is confirmed apart, or a chance failure could ride on a real one's proof, and bring
    a needless setting into the fix.
    """
    groups: dict[object, list[Hashable]] = {}
    for failure, cause in cured.items():
        response = tuple(failure in rival.cured for rival in rivals)
        groups.setdefault((cause, response), []).append(failure)
    return groups.values()
