"""The guard in place of the switch that turns UCX's cache off: whether it does as well."""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.cluster.messages import Survey
from ucxdiag.findings.culprits import on_hosts
from ucxdiag.fix.comparison import bandwidth_ratio, compare
from ucxdiag.fix.search import find_fix
from ucxdiag.matrix.advice.cost import priced
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.model.cell import Cell, name_allocators
from ucxdiag.model.report import Guard, GuardOutcome
from ucxdiag.model.settings import (
    CACHE_OFF,
    EVENTS_OFF,
    Change,
    Latency,
    Recommendation,
    Variables,
    verified_fix,
)
from ucxdiag.text import some

_SWITCHES: Variables = {**CACHE_OFF, **EVENTS_OFF}


class Ground(NamedTuple):
    """Cells on which the guard has to do as well as the fix."""

    cells: SiteCells
    #: The fix, as it ran on them.
    fix: Variables
    #: " under srun"
    where: str = ""
    #: Whether a cure here has to be confirmed, as the fix's was.
    confirmed: bool = True


class _Failure(Exception):
    def __init__(self, outcome: GuardOutcome, summary: str) -> None:
        self.outcome, self.summary = outcome, summary


def in_use(surveys: Collection[Survey]) -> Guard | None:
    """Where the site preloads it, its cells say nothing of jobs that run without it."""
    hosts = list(dict.fromkeys(one.host.name for one in surveys if one.guard.in_use))
    if not hosts:
        return None
    where = "" if all(one.guard.in_use for one in surveys) else f", but only{on_hosts(hosts)}"
    return Guard(
        outcome="in-use",
        summary=f"LD_PRELOAD has the guard already{where}. The results are for jobs that have it "
        "too. To see whether it is needed, run `matrix --guard` without it.",
    )


class GuardCheck:
    def __init__(self, own: Ground, fix: Recommendation | None, surveys: list[Survey]) -> None:
        """`own` has the matrix's own cells, and `surveys` are those of the ranks that ran them."""
        self._own, self._surveys = own, surveys
        self._fix = fix = fix or Recommendation(verified=False)
        rest = {
            name: one for name, one in fix.variables.items() if (name, one) not in _SWITCHES.items()
        }
        self._replaced = [name for name in fix.variables if name not in rest]
        self.change: Variables = {**rest, **Change(guard=True).as_settings()}
        self._said: list[str] = []

    async def run(
        self,
        elsewhere: Callable[[Variables, Variables], Awaitable[list[Ground]]],
        timings: Callable[[Variables], Awaitable[list[Latency | None]]],
    ) -> Guard:
        """`elsewhere(fix, change)` gives the other ways in which users start MPI."""
        paths = sorted({one.guard.path for one in self._surveys if one.guard.path})
        try:
            await self._check_need()
            await self._match(self._own)
            grounds = [self._own, *await elsewhere(self._fix.variables, self.change)]
            for ground in grounds[1:]:
                await self._match(ground)
            fix = await self._prove(grounds)
        except _Failure as failure:
            return Guard(
                outcome=failure.outcome, summary=self._quoting(failure.summary), paths=paths
            )
        fix = replace(priced(fix, await timings(self.change)), scope=fix.scope)
        summary = "The guard was verified on fresh processes."
        if self._replaced:
            replaced = some(f"{name}={_SWITCHES[name]}" for name in self._replaced)
            summary = f"In place of {replaced}, the guard was verified to cure those cells too."
        return Guard(outcome="proved", summary=self._quoting(summary), paths=paths, fix=fix)

    async def _check_need(self) -> None:
        cells = self._own.cells
        if cells.cases or not any(one.on_gpu and one.tested for one in cells.as_set.values()):
            raise _not_tried("as the site is set, no GPU buffer was sent over its UCX")
        # A fault that the fix repairs may have hidden a misdetection.
        site, fixed = cells.as_set, await cells.under(self._own.fix)
        left = [cell for key, cell in fixed.items() if key in site]
        if not (self._replaced or any(one.finding == "memtype-misdetect" for one in left)):
            raise self._why_not_needed()
        for survey in self._surveys:
            if survey.guard.problem:
                raise _not_tried(f"on {survey.host.name}, {survey.guard.problem}")

    def _why_not_needed(self) -> _Failure:
        ucxs = [one.host.ucx for one in self._surveys]
        stay = (name for name in _SWITCHES if name not in self._fix.variables)
        if off := [name for name in stay if any(ucx.turns_off(name) for ucx in ucxs)]:
            return _not_tried(
                f"the site turns UCX's cache off with {some(off)}. To see whether the guard can "
                "replace that, run again without it"
            )
        cells = "cell that the fix leaves" if self._fix.variables else "cell that ran"
        return _Failure(
            "not-needed", f"The guard was not needed by any {cells}, known failures aside."
        )

    async def _match(self, ground: Ground) -> None:
        """It has to break nothing, and to leave nothing that the fix helps."""
        cells = ground.cells
        await cells.screen(self.change)  # It looks again at a cell that may fail by chance.
        theirs, ours = await cells.effect(ground.fix), await cells.effect(self.change)
        after = await cells.under(self.change)
        self._said += filter(None, (cell.guard_said for cell in after.values()))
        against_fix = compare(await cells.under(ground.fix), after)
        silenced = [cell for cell in ours.silenced if cell not in theirs.silenced]
        if harmed := ours.broken + silenced + against_fix.slowed:
            raise _Failure(
                "breaks",
                f"Do not use the guard here: it makes {_named(harmed)} worse{ground.where}.",
            )
        helped = {cell.key for cell in ours.cured + ours.sped_up}
        left = [cell for cell in theirs.cured + theirs.sped_up if cell.key not in helped]
        if any(cell.key not in after for cell in left):
            raise _Failure("unconfirmed", "The guard is not verified: not all its cells could run.")
        if ground is self._own and not await self._adds_a_cure():
            if self._said:
                raise _Failure("stood-aside", "The guard stood aside, and cured nothing.")
            raise _Failure("no-cure", "The guard was not seen to cure anything.")
        if left:
            raise _Failure(
                "cures-less",
                f"The guard cures less than the fix: it leaves {_named(left)}{ground.where}.",
            )

    async def _adds_a_cure(self) -> bool:
        """It gets no credit for what the rest of the fix does."""
        cells = self._own.cells
        alone = await cells.under(Change.from_settings(self.change).variables)
        site, cured = cells.as_set, compare(alone, await cells.under(self.change)).cured
        return any(cell.key in site for cell in cured)

    async def _prove(self, grounds: list[Ground]) -> Recommendation:
        """By the same search as any fix, with this one candidate."""
        change, proofs = self.change, []
        for ground in grounds:
            cells = ground.cells
            if ground.confirmed and (await cells.screen(change)).cured:
                found = await find_fix(cells, [change], keep=change)
                # Those runs count too, and one failure among them takes a cure back.
                await self._match(ground)
                if not (found and found.verified):
                    break
                proofs.append(cells.confirmation_of(change))
        else:
            if proofs:
                return replace(await self._effect(), confirmation=proofs[0])
        raise _Failure(
            "unconfirmed", "The guard seemed to help, but fresh runs did not confirm it."
        )

    async def _effect(self) -> Recommendation:
        cells, rest = self._own.cells, Change.from_settings(self.change).variables
        after, effect = await cells.under(self.change), await cells.effect(self.change)
        reasons = {name: why for name, why in self._fix.reasons.items() if name in rest}
        # It relies on UCX's internals, so however cheap it is, it is only for those who need it.
        few = not rest and all(cell.edge for cell in effect.cured)
        return replace(
            verified_fix(rest, reasons),
            **cells.ids_of(effect, after),
            bandwidth_ratio=bandwidth_ratio(cells.as_set, after),
            scope="affected-jobs" if few else "site",
        )

    def _quoting(self, summary: str) -> str:
        return f'{summary} It said: "{self._said[0]}"' if self._said else summary


def _not_tried(why: str) -> _Failure:
    return _Failure("not-tried", f"The guard was not tried: {why.rstrip('.')}.")


def _named(cells: list[Cell]) -> str:
    operations = (
        "" if all(cell.plain for cell in cells) else f" ({some(c.operation for c in cells)})"
    )
    return name_allocators(cells) + operations
