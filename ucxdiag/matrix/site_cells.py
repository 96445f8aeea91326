"""The site's cells, as something for the search to find a fix for."""

from collections.abc import Collection, Hashable
from typing import cast

from ucxdiag.fix.comparison import Effect, Key, Outcomes, compare
from ucxdiag.fix.confirmation import MIN_TURNS
from ucxdiag.fix.search import Score
from ucxdiag.matrix.attempts import CROWDING
from ucxdiag.matrix.columns import Columns
from ucxdiag.matrix.layout import Case, Column
from ucxdiag.model.cell import SITE_COLUMN, Purpose, much_slower
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import Change, Confirmation


class SiteCells:
    turns, at_once = MIN_TURNS, True

    def __init__(self, columns: Columns, plan: Plan, incurable: Collection[str]) -> None:
        """The search does not go on for the sake of failures whose finding is `incurable`."""
        self._columns, self._plan, self._incurable = columns, plan, incurable
        #: The cases on which changes are tried; None for all.
        self.cases: list[Case] | None = None
        self._confirmations: list[tuple[Change, Confirmation]] = []

    @property
    def as_set(self) -> Outcomes:
        """Those that count: all but the plan's known failures."""
        cells = self._columns.results.column(SITE_COLUMN)
        return {key: cell for key, cell in cells.items() if not self._plan.excuse_for(cell)}

    async def under(self, change: Change, purpose: Purpose = "fix") -> Outcomes:
        return await self._columns.run(Column(change, purpose), self.cases)

    async def effect(self, change: Change, purpose: Purpose = "fix") -> Effect:
        after = await self.under(change, purpose)
        return compare(self.as_set, after)

    async def screen(self, change: Change) -> Score:
        effect = await self.effect(change)
        # In a sweep, one pair stands for all that fail a case for one cause.
        cured = {(one.case, one.finding): one for one in reversed(effect.cured + effect.sped_up)}
        left = [cell for cell in effect.remaining if not cell.intermittent]
        return Score(
            cured={} if effect.broken else {cell.key: cell.finding for cell in cured.values()},
            shortfall=(sum(cell.core for cell in left), len(left), -len(effect.sped_up)),
            complete=all(cell.finding in self._incurable for cell in left),
        )

    async def passes(self, change: Change, failure: Hashable) -> bool:
        before = self._columns.results.column(SITE_COLUMN)[cast(Key, failure)]
        if before.self_evident:  # It has shown its own mechanism, so it is not run again.
            return bool(change)
        run = await self._columns.rerun(Column(change, "fix"), before.key)
        if run is None or run.verdict == "skipped":  # It shows neither the failure nor the cure.
            return not change
        if not before.failed:  # Its failure is to be slow.
            if change:
                return much_slower(before.bandwidth, run.bandwidth)
            return much_slower(before.bandwidth, run.bandwidth) or run.failed
        # The runs crowd each other, and what that alone can cause is not the failure recurring.
        stray = not change and run.verdict in CROWDING and run.verdict != before.verdict
        return stray or not run.failed

    def note(self, change: Change, confirmation: Confirmation) -> None:
        self._confirmations.append((change, confirmation))
