"""The site's cells, as something for the search to find a fix for."""

import asyncio
from collections.abc import Callable, Collection, Hashable
from typing import cast

from ucxdiag.fix.comparison import Effect, Key, Outcomes, compare
from ucxdiag.fix.confirmation import MIN_TURNS
from ucxdiag.fix.search import Score
from ucxdiag.matrix.attempts import CROWDING
from ucxdiag.matrix.columns import Columns
from ucxdiag.matrix.layout import Case, Column
from ucxdiag.model.cell import SITE_COLUMN, Cell, Purpose, column_name, much_slower
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import Change, Confirmation

_MOST_LOOKS = 4 * MIN_TURNS


def _kind(cell: Cell) -> Hashable:
    """In a sweep, one pair stands for all that fail a case for one cause.

    Where the failure shows its mechanism, one start-up order stands for the others too.
    """
    order = None if cell.self_evident else cell.order
    return cell.transport, cell.allocators, order, cell.operation, cell.finding


class SiteCells:
    turns, at_once = MIN_TURNS, True

    def __init__(
        self,
        columns: Columns,
        plan: Plan,
        incurable: Collection[str],
        confirming: Callable[[Change], object] = lambda change: None,
    ) -> None:
        """The search does not go on for the sake of failures whose finding is `incurable`."""
        self._confirming = confirming
        self._columns, self._plan, self._incurable = columns, plan, incurable
        #: The cases on which changes are tried; None for all.
        self.cases: list[Case] | None = None
        self._confirmations: list[tuple[Change, Confirmation]] = []

    @property
    def as_set(self) -> Outcomes:
        return self.counting(self._columns.results.column(SITE_COLUMN))

    def counting(self, cells: Outcomes) -> Outcomes:
        """All but the plan's known failures."""
        return {key: cell for key, cell in cells.items() if not self._plan.excuse_for(cell)}

    async def under(self, change: Change, purpose: Purpose = "fix") -> Outcomes:
        return await self._columns.run(Column(change, purpose), self.cases)

    async def effect(self, change: Change, purpose: Purpose = "fix") -> Effect:
        after = await self.under(change, purpose)
        return compare(self.as_set, after)

    async def screen(self, change: Change) -> Score:
        effect = await self.effect(change)
        while effect.cured and effect.broken and await self._look_again(change, effect.broken[0]):
            effect = await self.effect(change)
        cured = {_kind(one): one for one in reversed(effect.cured + effect.sped_up)}
        left = [cell for cell in effect.remaining if not cell.intermittent]
        # A core cell decides who gets the fix, so edge cells' runs are no proof of it.
        causes: dict[Hashable, object] = {
            one.key: (one.finding, one.core) for one in cured.values()
        }
        return Score(
            cured={} if effect.broken else causes,
            shortfall=(sum(cell.core for cell in left), len(left), -len(effect.sped_up)),
            complete=all(cell.finding in self._incurable for cell in left),
        )

    async def _look_again(self, change: Change, broken: Cell) -> bool:
        """More runs of a cell that a cure seems to break, unless there have been enough.

        Its failure may be one that comes and goes, and then it fails without the cure too.
        """
        changed = self._columns.results.column(column_name(change))[broken.key]
        plain = changed.verdict == "skipped" or changed.failures == changed.runs > MIN_TURNS
        if plain or changed.runs > _MOST_LOOKS:
            return False
        sides = [Column(one, "fix") for one in ({}, change) * MIN_TURNS]
        return all(await asyncio.gather(*(self._columns.rerun(one, broken.key) for one in sides)))

    async def passes(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        self._confirming(self._columns.changed(change))
        key = cast(Key, failure)
        columns = (self._columns.results.column(column_name(one)) for one in ({}, change))
        before, after = (column[key] for column in columns)
        run = await self._columns.rerun(Column(change if changed else {}, "fix"), key)
        if run is None or run.verdict == "skipped":  # It shows neither the failure nor the cure.
            return not changed
        if not before.failed:  # Its failure is to be slow.
            if changed:
                return much_slower(before.bandwidth, run.bandwidth)
            return not much_slower(run.bandwidth, after.bandwidth)
        # The runs crowd each other, and what that alone can cause is not the failure recurring.
        stray = not changed and run.verdict in CROWDING and run.verdict != before.verdict
        return stray or not run.failed

    def note(self, change: Change, confirmation: Confirmation) -> None:
        self._confirmations.append((change, confirmation))

    def confirmation_of(self, change: Change) -> Confirmation:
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
