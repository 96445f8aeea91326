"""MPI as the site has it: the matrix forces UCX, but users' jobs may take another path."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ucxdiag.cluster.launchers import launcher_for
from ucxdiag.cluster.messages import Survey
from ucxdiag.matrix.columns import unless_lost
from ucxdiag.matrix.layout import Case, Column, spec_of
from ucxdiag.matrix.pair import PairRunner, Rules
from ucxdiag.model.cell import Cell, Ranks
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import SiteMpi
from ucxdiag.model.settings import Change, Recommendation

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


class UsersPath:
    def __init__(self, rules: Rules, ranks: Ranks, cases: list[Case], where: str) -> None:
        """`cases` are the plan's MPI cases. One order and operation of them stands for all."""
        self._rules, self._ranks, self.where = rules, ranks, where
        plain = [case for case in cases if not case.peer]
        last = next((case for case in reversed(plain) if case.operation == "send"), plain[-1])
        self._cases = [
            case for case in plain if (case.order, case.operation) == (last.order, last.operation)
        ]
        self._scout = last._replace(allocator="host", operation="send")
        libraries = [rules.hub.surveys[rank].host.mpi for rank in ranks]
        forced = launcher_for(libraries[0]).force_ucx
        #: What the matrix sets to get UCX, and the site does not.
        self._forcing = {
            name: value
            for name, value in forced.items()
            if name not in _SECONDARY and any(one.settings.get(name) != value for one in libraries)
        }

    async def _run(self, cases: list[Case], change: Change) -> list[Cell]:
        cells: dict[str, Cell] = {}
        runner = PairRunner(
            self._rules,
            self._ranks,
            lambda done: cells.update((cell.id, cell) for cell in done),
            require_ucx=False,
        )
        specs = [
            spec_of(case, Column(change, "fix" if change else "site"), change) for case in cases
        ]
        await unless_lost(runner.run(specs))
        return [cells[spec.id] for spec in specs if spec.id in cells]

    async def find(self) -> SiteMpi | None:
        """Where the path is UCX, the matrix's own cells say whether it works."""
        if not self._forcing:
            return SiteMpi(path="UCX", uses_ucx=True, works=None)
        scouts = await self._run([self._scout], {})
        if not scouts:
            return None
        if scouts[0].path is None:
            return SiteMpi(path="unknown", uses_ucx=None, works=None, cells=scouts)
        if scouts[0].path == "UCX":
            return SiteMpi(path="UCX", uses_ucx=True, works=None)
        cells = scouts + await self._run([one for one in self._cases if one != self._scout], {})
        return SiteMpi(
            path=scouts[0].path, uses_ucx=False, works=transfers_work(cells), cells=cells
        )

    async def extend(
        self, advice: Recommendation | None, found: SiteMpi, plan: Plan
    ) -> Recommendation | None:
        """Where users' path is broken and UCX's is not, the fix includes going through UCX."""
        failing = {cell.case for cell in found.cells if cell.failed and not plan.excuse_for(cell)}
        if advice is None or not failing:
            return advice
        needed = dict(self._forcing)
        for name in self._forcing:
            fewer = {key: value for key, value in needed.items() if key != name}
            if fewer and await self._takes_ucx({**advice.change, **fewer}):
                needed = fewer
        cases = list(dict.fromkeys([self._scout, *self._cases]))
        after = await self._run(cases, {**advice.change, **needed})
        good = {cell.case for cell in after if cell.verdict == "pass" and not cell.failures}
        passed = {cell.case for cell in found.cells if cell.verdict == "pass"}
        if not (good & failing and passed <= good):
            return advice if advice.change else None
        found.cured_by_fix = True
        why = f"Sends MPI through UCX instead of {found.path}, which fails."
        return replace(
            advice,
            set={**advice.set, **needed},
            reasons={**advice.reasons, **dict.fromkeys(needed, why)},
        )

    async def _takes_ucx(self, change: Change) -> bool:
        return any(cell.path == "UCX" for cell in await self._run([self._scout], change))


def worst_path(found: Mapping[UsersPath, SiteMpi]) -> tuple[UsersPath, SiteMpi]:
    """The one to report. It says where it is, unless all fare alike."""
    path = max(reversed(list(found)), key=lambda one: _trouble(found[one]))
    if len(set(map(_trouble, found.values()))) > 1:
        return path, replace(found[path], where=path.where)
    return path, found[path]


def _trouble(mpi: SiteMpi) -> tuple[bool, bool, bool]:
    return mpi.works is False, any(cell.failed for cell in mpi.cells), not mpi.uses_ucx
