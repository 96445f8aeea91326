"""MPI as srun starts it. An upgrade of Slurm, PMIx or MPI can break that alone."""

import dataclasses

from ucxdiag.matrix.advice.default_path import representatives, users_layout
from ucxdiag.matrix.advice.guard_on_cells import Ground
from ucxdiag.matrix.advice.site_cells import SiteCells
from ucxdiag.matrix.columns import Columns, Results
from ucxdiag.matrix.layout import SITE, Case, Column, Layout
from ucxdiag.matrix.pair import Rules
from ucxdiag.model.cell import Ranks
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import SrunStart
from ucxdiag.model.settings import Variables

_PLUGINS = ("pmix", "pmi2")
#: A start-up that is going to work does so long before a cell's own timeout.
_SECONDS_FOR_OTHER_PLUGIN = 20


class SrunPaths:
    """Runs nothing unless srun started this job."""

    def __init__(self, rules: Rules, pairs: list[Ranks], layout: Layout) -> None:
        self._rules, surveys = rules, rules.hub.surveys
        self._cases: list[Case] = [case for case in layout.cases if case.transport == "mpi"]
        by_srun = [pair for pair in pairs if all(surveys[rank].slurm for rank in pair)]
        self._places = representatives(by_srun, surveys) if self._cases else {}
        self._working: list[tuple[SrunStart, Columns]] = []
        self.starts: list[SrunStart] = []

    async def run(self) -> None:
        """With the plug-in that started this job. Where that fails, others are tried in turn."""
        for ranks, where in self._places.items():
            task = self._rules.hub.surveys[ranks[0]].slurm
            own = task.plugin if task else None
            others = [one for one in _PLUGINS if not (own or "").startswith(one)]
            for plugin in filter(None, [own, *others]):
                if await self._try(SrunStart(plugin=plugin, where=where, own=plugin == own), ranks):
                    break

    async def _try(self, start: SrunStart, ranks: Ranks) -> bool:
        rules = dataclasses.replace(self._rules, require_ucx=False, srun=start.plugin)
        layout = users_layout(self._cases)
        seconds = rules.timeout if start.own else min(rules.timeout, _SECONDS_FOR_OTHER_PLUGIN)
        scouting = Columns(layout, dataclasses.replace(rules, timeout=seconds), [ranks], Results())
        start.cells = list((await scouting.run(SITE, layout.cases[:1])).values())
        if not start.cells:  # A rank is lost.
            return True
        self.starts.append(start)
        (scout,) = start.cells
        # Where the stubs never came, MPI had no say in it.
        start.starts = scout.tested or (False if scout.failed and scout.stage == "init" else None)
        if start.starts:
            columns = Columns(layout, rules, [ranks], scouting.results)
            await columns.run(SITE)
            start.cells = columns.results.worst()
            self._working.append((start, columns))
        return bool(start.starts)

    def grounds(self, fix: Variables, plan: Plan) -> list[Ground]:
        """Where another change has to do as well as the fix."""
        return [
            Ground(SiteCells(columns, plan, ()), fix, f" under srun{start.where}", confirmed=False)
            for start, columns in self._working
        ]

    async def check(self, fix: Variables) -> None:
        for start, columns in self._working:
            await columns.run(Column(fix, "fix"))
            start.cells = columns.results.worst()
