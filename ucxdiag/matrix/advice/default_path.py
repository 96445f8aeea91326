"""MPI as the site has it: the matrix forces UCX, but users' jobs may take another path."""

import asyncio
import dataclasses
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ucxdiag.axes import OPERATIONS
from ucxdiag.axes.records import EVERY_PRESET
from ucxdiag.cluster.launchers import launcher_for
from ucxdiag.cluster.messages import Survey
from ucxdiag.findings.obstacles import why_mpi_lacks_ucx
from ucxdiag.fix.search import find_fix
from ucxdiag.matrix.advice.guard_on_cells import Ground
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.columns import Columns, Results
from ucxdiag.matrix.layout import SITE, Case, Column, Layout
from ucxdiag.matrix.pair import Rules
from ucxdiag.model.cell import SITE_COLUMN, Cell, Ranks
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import SiteMpi
from ucxdiag.model.settings import CACHE_OFF, Recommendation, Variables, find_test_aids

#: It bears on one-sided operations only.
_SECONDARY = ("OMPI_MCA_osc",)
_MOST_KINDS = 8


def transfers_work(cells: Iterable[Cell]) -> bool | None:
    tested = [cell for cell in cells if cell.on_gpu and cell.core and cell.tested]
    return not any(cell.failed for cell in tested) if tested else None


def representatives(pairs: list[Ranks], surveys: Mapping[int, Survey]) -> dict[Ranks, str]:
    """One pair of each kind that MPI might treat differently, with words for where it is."""
    kinds: dict[object, tuple[Ranks, str]] = {}
    for ranks in pairs:
        first, second = (surveys[rank].host for rank in ranks)
        local = first.name == second.name
        libraries = {(one.mpi.path, *one.mpi.settings.items()) for one in (first, second)}
        where = f" within {first.name}" if local else f" between {first.name} and {second.name}"
        kinds.setdefault((local, frozenset(libraries)), (ranks, where))
    return dict(list(kinds.values())[:_MOST_KINDS])


def users_layout(cases: list[Case]) -> Layout:
    """From the plan's MPI cases, of which one order stands for all. A host message comes first."""
    plain = [case for case in cases if not case.peer]
    last = next((case for case in reversed(plain) if case.operation == "send"), plain[-1])
    alike = [
        one
        for one in plain
        if one.order == last.order
        if one.operation == last.operation or OPERATIONS[one.operation].presets == EVERY_PRESET
    ]
    scout = last._replace(allocator="host", operation="send")
    return Layout(list(dict.fromkeys([scout, *alike])), [SITE], [])


class UsersPath:
    def __init__(self, rules: Rules, ranks: Ranks, cases: list[Case], where: str) -> None:
        self.where = where
        layout = users_layout(cases)
        self._scout = layout.cases[0]
        unforced = dataclasses.replace(rules, require_ucx=False)
        self._columns = Columns(layout, unforced, [ranks], Results())
        hosts = [rules.hub.surveys[rank].host for rank in ranks]
        self._has_ucx = not any(map(why_mpi_lacks_ucx, hosts))
        self._built_in = any(host.mpi.ucx_built_in for host in hosts)
        forced = launcher_for(hosts[0].mpi).force_ucx if self._has_ucx else {}
        #: What the matrix sets to get UCX, and the site does not.
        self._forcing: Variables = {
            name: value
            for name, value in forced.items()
            if name not in _SECONDARY and any(one.mpi.settings.get(name) != value for one in hosts)
        }

    async def find(self) -> SiteMpi | None:
        """Where the path is UCX, the matrix's own cells say whether it works."""
        if self._has_ucx and not self._forcing:
            return SiteMpi(path="UCX", uses_ucx=True, works=None)
        await self._columns.run(SITE, [self._scout])
        if not self._cells:
            return None
        path = self._cells[0].path
        if path is None:
            return SiteMpi(path="unknown", uses_ucx=None, works=None, cells=self._cells)
        if path == "UCX" and self._has_ucx:
            return SiteMpi(path="UCX", uses_ucx=True, works=None)
        await self._columns.run(SITE)
        works = transfers_work(self._cells)
        return SiteMpi(path=path, uses_ucx=False, works=works, cells=self._cells)

    async def extend(
        self, advice: Recommendation, found: SiteMpi, plan: Plan
    ) -> Recommendation | None:
        """The fix must not break users' path. Where that is broken, it may have to select UCX."""
        if not await self._leaves_ucx(found, advice.variables):
            return advice
        cells = SiteCells(self._columns, plan, incurable=())
        harms = bool(advice.variables and (await cells.effect(advice.variables)).broken)
        if not (harms or any(cell.failed for cell in cells.as_set.values())):
            return advice
        aids = find_test_aids(self._forcing)
        forcing = {name: value for name, value in self._forcing.items() if name not in aids}
        remedy = CACHE_OFF if self._built_in else forcing
        changes = filter(None, [advice.variables, {**advice.variables, **remedy}])
        fix = await find_fix(cells, changes, keep=advice.variables)
        if not found.uses_ucx:
            found.cells = self._cells
        if not (fix and fix.verified):
            return advice if advice.variables and not harms else None
        effect = await cells.effect(fix.change)
        found.cured_by_fix = not (found.uses_ucx or effect.remaining)
        needed = [name for name in fix.change if name in remedy and name not in advice.variables]
        why = f"Sends MPI through UCX instead of {found.path}, which fails."
        if found.uses_ucx:
            why = "Keeps MPI on UCX, which it would leave with the rest of the change."
        elif self._built_in:
            why = "Makes the UCX that is built into MPI ask the driver about each buffer."
        only_edges = all(cell.edge for cell in effect.cured)
        return replace(
            advice,
            set={**advice.set, **{name: str(fix.change[name]) for name in needed}},
            reasons={**advice.reasons, **dict.fromkeys(needed, why)},
            edge_only=[*advice.edge_only, *(needed if only_edges else [])],
            confirmation=advice.confirmation or cells.confirmation_of(fix.change),
        )

    async def harmed_by(self, change: Variables, found: SiteMpi, plan: Plan) -> bool:
        cells = await self.own_cells(change, found, plan)
        return bool(cells and (await cells.effect(change)).broken)

    async def own_cells(self, change: Variables, found: SiteMpi, plan: Plan) -> SiteCells | None:
        """None where the matrix's cells stand for this path, with the change and without."""
        apart = await self._leaves_ucx(found, change)
        return SiteCells(self._columns, plan, incurable=()) if apart else None

    async def _leaves_ucx(self, found: SiteMpi, change: Variables) -> bool:
        """Whether MPI is off UCX with a change or without. If so, the path's own cells are run."""
        if not found.uses_ucx:
            return True
        if not (self._forcing and change):
            return False
        scouts = await self._columns.run(Column(change, "fix"), [self._scout])
        if all(cell.path == "UCX" for cell in scouts.values()):
            return False
        await self._columns.run(SITE)
        return True

    @property
    def _cells(self) -> list[Cell]:
        """In the order of the plan."""
        by_case = {cell.case: cell for cell in self._columns.results.column(SITE_COLUMN).values()}
        return [by_case[case.name] for case in self._columns.layout.cases if case.name in by_case]


class UsersPaths:
    """One for each kind of pair. A change has to suit them all."""

    def __init__(self, rules: Rules, pairs: list[Ranks], layout: Layout, plan: Plan) -> None:
        cases = [case for case in layout.cases if case.transport == "mpi"]
        places = representatives(pairs, rules.hub.surveys) if cases else {}
        self._paths = [UsersPath(rules, ranks, cases, where) for ranks, where in places.items()]
        self._found: dict[UsersPath, SiteMpi] = {}
        self._plan = plan

    async def find(self) -> None:
        answers = await asyncio.gather(*(path.find() for path in self._paths))
        self._found = {path: one for path, one in zip(self._paths, answers, strict=True) if one}

    async def extend(self, advice: Recommendation) -> Recommendation | None:
        for path, found in self._found.items():
            extended = await path.extend(advice, found, self._plan)
            if extended is None:
                for one in self._found.values():
                    one.cured_by_fix = False
                return None
            advice = extended
        return advice

    async def harmed_by(self, change: Variables) -> bool:
        checks = (path.harmed_by(change, found, self._plan) for path, found in self._found.items())
        return any(await asyncio.gather(*checks))

    async def grounds(self, fix: Variables, change: Variables) -> list[Ground]:
        """Where another change has to do as well as the fix."""
        return [
            Ground(cells, fix, f" on the path that users' jobs take{path.where}")
            for path, found in self._found.items()
            if (cells := await path.own_cells(change, found, self._plan))
        ]

    @property
    def worst(self) -> SiteMpi | None:
        """The one to report. It says where it is, unless all fare alike."""
        found = self._found
        if not found:
            return None
        path = max(reversed(list(found)), key=lambda one: _trouble(found[one]))
        alike = len(set(map(_trouble, found.values()))) == 1
        return replace(found[path], where="" if alike else path.where)


def _trouble(mpi: SiteMpi) -> tuple[bool, bool, bool]:
    return mpi.works is False, any(cell.failed for cell in mpi.cells), not mpi.uses_ucx
