"""The site's cells, as something for the search to find a fix for."""

import asyncio
from collections.abc import Callable, Collection, Hashable
from typing import Any, cast

from ucxdiag.axes import OPERATIONS
from ucxdiag.fix.candidates import REMEDIES
from ucxdiag.fix.comparison import Effect, Key, Outcomes, compare
from ucxdiag.fix.confirmation import MIN_TURNS
from ucxdiag.fix.search import Score
from ucxdiag.matrix.attempts import CROWDING
from ucxdiag.matrix.columns import Columns
from ucxdiag.matrix.layout import Case, Column
from ucxdiag.model.cell import SITE_COLUMN, Cell, Purpose, column_name, is_much_slower
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import Confirmation, Variables

_MOST_LOOKS = 4 * MIN_TURNS
#: A better route that is not this much faster is no fix.
_LEAST_GAIN = 1.2


def _kind(cell: Cell) -> Hashable:
    """In a sweep, one pair stands for all that fail a case for one cause.

    Where the failure shows its mechanism, one start-up order stands for the others too, and
    NIXL's refusal of a buffer for either direction.
    """
    order = None if cell.shows_its_cause or cell.has_slow_route else cell.order
    operation = None if cell.refused_by_nixl else cell.operation
    return cell.transport, cell.allocators, order, operation, cell.finding


class SiteCells:
    turns, at_once = MIN_TURNS, True

    def __init__(
        self,
        columns: Columns,
        plan: Plan,
        incurable: Collection[str],
        confirming: Callable[[Variables], object] = lambda change: None,
    ) -> None:
        """The search does not go on for the sake of failures whose finding is `incurable`."""
        self._confirming = confirming
        self._columns, self._plan, self._incurable = columns, plan, incurable
        #: The cases on which changes are tried; None for all.
        self.cases: list[Case] | None = None
        #: By column, transport and operation: whether leaving the software route made it faster.
        self._gains: dict[tuple[str, str, str], asyncio.Future[bool]] = {}
        self._confirmations: list[tuple[Variables, Confirmation]] = []

    @property
    def as_set(self) -> Outcomes:
        return self.counting(self._columns.results.column(SITE_COLUMN))

    @property
    def crawling(self) -> list[Cell]:
        return [cell for cell in self.as_set.values() if cell.has_slow_route]

    @property
    def speed_remedies(self) -> list[Variables]:
        """Those that the site's slow cells call for, and that it has not set already."""
        remedies = map(self._columns.changed, REMEDIES["slow-path"]) if self.crawling else ()
        return list(filter(None, remedies))

    def counting(self, cells: Outcomes) -> Outcomes:
        """All but the plan's known failures."""
        return {key: cell for key, cell in cells.items() if not self._plan.excuse_for(cell)}

    async def under(self, change: Variables, purpose: Purpose = "fix") -> Outcomes:
        return await self._columns.run(Column(change, purpose), self.cases)

    async def effect(self, change: Variables, purpose: Purpose = "fix") -> Effect:
        after = await self.under(change, purpose)
        effect = compare(self.as_set, after)
        real = [one for one in effect.sped_up if self._may_gain(change, one)]
        return effect._replace(sped_up=real)

    def ids_of(self, effect: Effect, after: Outcomes) -> dict[str, Any]:
        """A Recommendation's lists of cells."""
        site = self.as_set
        lists = {
            "fixes": effect.cured,
            "remaining": effect.remaining,
            "sped_up": [cell for cell in effect.sped_up if cell.has_slow_route],
            "still_slow": [
                site[key] for key, cell in after.items() if cell.has_slow_route and key in site
            ],
        }
        return {name: list(dict.fromkeys(one.id for one in few)) for name, few in lists.items()}

    async def helps(self, change: Variables, cell: Cell) -> bool:
        """Whether it cures or speeds up this one cell."""
        case = next(one for one in self._columns.layout.cases if one.name == cell.case)
        after = await self._columns.run(Column(change, "fix"), [case], [cell.key[0]])
        return compare({cell.key: cell}, after).improves

    def _may_gain(self, change: Variables, cell: Cell) -> bool:
        gain = self._gains.get((column_name(change), cell.transport, cell.operation))
        return not (cell.has_slow_route and gain and gain.done()) or gain.result()

    async def _gains_speed(self, change: Variables, cell: Cell) -> bool:
        """A route is only UCX's word. One cell of each operation is timed without and with."""

        async def timed() -> bool:
            sides = (Column(one, "fix") for one in ({}, change))
            runs = await asyncio.gather(
                *(self._columns.rerun(one, cell.key, timed=True) for one in sides)
            )
            before, after = (run and run.bandwidth for run in runs)
            return bool(before and after and after.median > _LEAST_GAIN * before.median)

        name = column_name(change), cell.transport, cell.operation
        if name not in self._gains:
            self._gains[name] = asyncio.ensure_future(timed())
        return await self._gains[name]

    async def screen(self, change: Variables) -> Score:
        effect = await self.effect(change)
        while effect.cured and effect.broken and await self._look_again(change, effect.broken[0]):
            effect = await self.effect(change)
        faster = [one for one in effect.sped_up if OPERATIONS[one.operation].timing]
        cured = {_kind(one): one for one in reversed(effect.cured + faster)}
        left = [cell for cell in effect.remaining if not cell.intermittent]
        # A core cell decides who gets the fix, so edge cells' runs are no proof of it.
        causes: dict[Hashable, object] = {
            one.key: (one.finding, one.core) for one in cured.values()
        }
        tried_for_speed = all(one.items() <= change.items() for one in self.speed_remedies)
        return Score(
            cured={} if effect.broken else causes,
            shortfall=(sum(cell.core for cell in left), len(left), -len(effect.sped_up)),
            complete=all(cell.finding in self._incurable for cell in left)
            and (tried_for_speed or not self.crawling or len(effect.sped_up) >= len(self.crawling)),
        )

    async def _look_again(self, change: Variables, broken: Cell) -> bool:
        """More runs of a cell that a cure seems to break, unless there have been enough.

        Its failure may be one that comes and goes, and then it fails without the cure too.
        """
        changed = self._columns.results.column(column_name(change))[broken.key]
        plain = changed.verdict == "skipped" or changed.failures == changed.runs > MIN_TURNS
        if plain or changed.runs > _MOST_LOOKS:
            return False
        sides = [Column(one, "fix") for one in ({}, change) * MIN_TURNS]
        return all(await asyncio.gather(*(self._columns.rerun(one, broken.key) for one in sides)))

    async def passes(self, change: Variables, failure: Hashable, *, changed: bool) -> bool:
        self._confirming(self._columns.changed(change))
        key = cast(Key, failure)
        columns = (self._columns.results.column(column_name(one)) for one in ({}, change))
        before, after = (column[key] for column in columns)
        rerun = self._columns.rerun(Column(change if changed else {}, "fix"), key)
        if changed and before.has_slow_route:
            run, gains = await asyncio.gather(rerun, self._gains_speed(change, before))
            return bool(
                gains and run and run.verdict == "pass" and run.route and not run.has_slow_route
            )
        run = await rerun
        if run is None or run.verdict == "skipped":  # It shows neither the failure nor the cure.
            return not changed
        if before.has_slow_route:
            return not run.has_slow_route
        if not before.failed:  # Its failure is to be slow.
            if changed:
                return is_much_slower(before.bandwidth, run.bandwidth)
            return not is_much_slower(run.bandwidth, after.bandwidth)
        # The runs crowd each other, and what that alone can cause is not the failure recurring.
        stray = not changed and run.verdict in CROWDING and run.verdict != before.verdict
        return stray or not run.failed

    def note(self, change: Variables, confirmation: Confirmation) -> None:
        self._confirmations.append((change, confirmation))

    def confirmation_of(self, change: Variables) -> Confirmation:
        """The confirmations that a change passed, added up, with the weakest one's p-value."""
        parts = [one for key, one in self._confirmations if key == change]
        parts = [one for one in parts if one.verdict == "confirmed"]
        return Confirmation(
            verdict="confirmed",
            runs=sum(one.runs for one in parts),
            baseline_runs=sum(one.baseline_runs for one in parts),
            baseline_failures=sum(one.baseline_failures for one in parts),
            p_value=max(one.p_value for one in parts),
        )
