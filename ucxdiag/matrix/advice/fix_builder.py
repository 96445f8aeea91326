"""Building a fix step by step: each step cures one kind of fault that the steps so far leave."""

from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ucxdiag.fix.candidates import (
    REMEDIES,
    Fault,
    blame_settings,
    propose_changes,
)
from ucxdiag.matrix.advice.screening import Screening
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.model.cell import RELEASE_LIMITS, Cell
from ucxdiag.model.settings import CACHE_OFF, EVENTS_OFF, Change, use_plain_pytorch_memory

#: These faults are in the code of MPI or UCX. If a bare stack has them too, the search ends there.
_INCURABLE = ("gpu-op-unsupported", "no-thread-multiple", *RELEASE_LIMITS)


class _Step(NamedTuple):
    change: Change
    #: The cell on which the step was screened, as it was before the step.
    sample: Cell


class FixBuilder:
    """Offers ever larger changes to `find_fix`, each of which leaves fewer faults than the last.

    Every change includes `base`. `extra_cures` are tried for every fault, and `may_try` can refuse
    a change for a fault that comes after start-up.
    """

    def __init__(
        self,
        cells: SiteCells,
        base: Change,
        extra_cures: Sequence[Change],
        may_try: Callable[[Change], bool],
    ) -> None:
        self._cells, self._screening, self._base = cells, Screening(cells), base
        self._extra_cures, self._may_try = extra_cures, may_try
        #: For each change that has been offered, the steps that it adds to `base`, in order.
        self.steps_of: dict[Change, list[Change]] = {base: []}

    async def propose(self) -> AsyncIterator[Change]:
        """Yield `base` and the change after each step, until no fault that is left has a cure."""
        steps: list[_Step] = []
        given_up: set[Hashable] = set()
        if change := self._base:
            yield change
        while True:
            kinds = await self._screening.find_faults(change)
            kind = next((kind for kind in kinds if kind not in given_up), None)
            if kind is None:
                return
            if not (step := await self._find_step(change, kinds[kind])):
                given_up.add(kind)
                continue
            steps = await self._drop_needless_steps([*steps, step])
            change = self._combine(steps)
            self.steps_of[change] = [step.change for step in steps]
            yield change

    def _combine(self, steps: list[_Step]) -> Change:
        return reduce(or_, (step.change for step in steps), self._base)

    async def _find_step(self, so_far: Change, faulty: list[Cell]) -> _Step | None:
        """Return the first cure for these cells that slows no others, or else the best cure."""
        cells, sample = self._cells, self._screening.choose_sample(faulty)
        propose = blame_settings if sample.finding in _INCURABLE else propose_changes
        best, least_shortfall = None, (await cells.score(so_far)).shortfall
        async for change in propose(self._describe_fault(so_far, sample), cells.columns.suspects):
            candidate = so_far | change
            if candidate == so_far or not await self._screening.helps_any(candidate, faulty):
                continue
            shortfall = (await cells.score(candidate)).shortfall
            if shortfall < least_shortfall:
                best, least_shortfall = _Step(change, sample), shortfall
                if not (await cells.effect(candidate)).slowed:
                    break
        return best

    def _describe_fault(self, so_far: Change, sample: Cell) -> Fault:
        columns = self._cells.columns
        first, second = columns.context.hosts_of(sample.pair)

        def may_try(change: Change) -> bool:
            return sample.ended_at_start_up or self._may_try(change)

        async def goes_away(change: Change) -> bool:
            return may_try(change) and await self._screening.screen(so_far | change, sample)

        cures = [*REMEDIES.get(sample.finding or "slow-path", []), *self._extra_cures]
        if "torch" in {case.allocator for case in columns.layout.cases}:
            cures.append(use_plain_pytorch_memory(columns.surveys[0].allocator_variables))
        if sample.failed and not sample.ended_at_start_up:
            cures = [CACHE_OFF, *cures, EVENTS_OFF]
        new_cures = filter(None, map(columns.without_site_values, filter(may_try, cures)))
        return Fault(
            goes_away,
            columns.bare.change,
            known_cures=list(dict.fromkeys(new_cures)),
            is_failure=sample.failed,
            may_involve_network=(
                not sample.shows_its_cause if sample.failed else first.name != second.name
            ),
            allows_parallel_runs=True,
        )

    async def _drop_needless_steps(self, steps: list[_Step]) -> list[_Step]:
        """Remove each earlier step whose work the latest one does too.

        The repair of a harmful setting stays, even where a later step would cover for it.
        """
        cells, site = self._cells, self._cells.columns.suspects.settings
        goal = (await cells.score(self._combine(steps))).shortfall
        for step in [step for step in steps[:-1] if site.keys().isdisjoint(step.change.variables)]:
            others = [other for other in steps if other is not step]
            smaller = self._combine(others)
            may_do = await self._screening.screen(smaller, step.sample)
            if may_do and (await cells.score(smaller)).shortfall <= goal:
                steps = others
        return steps
