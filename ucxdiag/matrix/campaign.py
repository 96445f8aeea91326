"""Everything that rank 0 does between the ranks' surveys and the finished report."""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ucxdiag.cluster.hub import Hub
from ucxdiag.errors import UserError
from ucxdiag.findings.coverage import deciding_cells, gives_answer
from ucxdiag.findings.hosts import cross_checks
from ucxdiag.findings.obstacles import obstacle
from ucxdiag.matrix.advice.cost import Timings, measure_latency, priced, where_to_measure
from ucxdiag.matrix.advice.default_path import UsersPaths
from ucxdiag.matrix.advice.guard_on_cells import Ground, GuardCheck, in_use
from ucxdiag.matrix.advice.site_fix import Advice, Adviser, anticipate
from ucxdiag.matrix.advice.srun import SrunPaths
from ucxdiag.matrix.causes import settle_refusals
from ucxdiag.matrix.columns import Columns, Results
from ucxdiag.matrix.layout import SITE, Layout, lay_out
from ucxdiag.matrix.pair import Rules
from ucxdiag.matrix.scheduling import Slots, assign_gpus, pair_ranks, replace_lost
from ucxdiag.matrix.without_mpi import without_mpi
from ucxdiag.model.cell import Cell, Ranks
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Guard, Pair, SiteMpi, SrunStart
from ucxdiag.model.settings import Latency, Variables

DEFAULT_TIMEOUT = 60.0
_ONE_EXCLUSIVE_GPU = (
    "The GPU is in exclusive-process mode, so two ranks cannot share it. Give the job two GPUs, "
    "on one host or two, or start MPS."
)


@dataclass
class Campaign:
    """Its fields hold whatever has been learnt so far, so a report can be made at any moment."""

    plan: Plan
    layout: Layout
    hub: Hub
    results: Results = field(default_factory=Results)
    #: Why each rank that can run no cell cannot.
    unfit: dict[int, str] = field(default_factory=dict)
    cross_checked: list[Ranks] = field(default_factory=list)
    advice: Advice = field(default_factory=lambda: Advice(None, []))
    guard: Guard | None = None
    site_mpi: SiteMpi | None = None
    without_mpi: list[Cell] = field(default_factory=list)
    srun: list[SrunStart] = field(default_factory=list)
    finished: bool = False

    def fit_to_hosts(self) -> None:
        """Where no host has an MPI, the transports that are there take its place."""
        surveys = self.hub.surveys.values()
        if self.plan.transports or not surveys:
            return
        self.layout = lay_out(self.plan)
        if not all(survey.no_mpi for survey in surveys):
            return
        bare = any(one.host.ucx.path and one.host.ucx.origin != "nixl" for one in surveys)
        with suppress(UserError):  # There are none, and the report will say that MPI is missing.
            layout = lay_out(self.plan, instead_of_mpi=["ucp"] if bare else [])
            if {case.operation for case in layout.cases}.issuperset(self.plan.operations):
                self.layout = layout._replace(left_out=["mpi: none was found.", *layout.left_out])

    def obstacle_for(self, rank: int) -> str | None:
        transports = {case.transport for case in self.layout.cases}
        return obstacle(self.hub.surveys[rank].host, transports)

    def pairs(self) -> list[Pair]:
        checks = set(self.cross_checked)
        return [
            Pair(
                ranks=ranks,
                hosts=(self.hub.host_of(ranks[0]), self.hub.host_of(ranks[1])),
                cross_check=ranks in checks,
                cells=list(cells.values()),
            )
            for ranks, cells in self.results.by_pair.items()
        ]

    async def run(self, jobs: int | None, *, isolate: bool) -> None:
        surveys = dict(sorted(self.hub.surveys.items()))
        self.unfit = {rank: why for rank in surveys if (why := self.obstacle_for(rank))}
        served = assign_gpus(surveys)
        able = [rank for rank in surveys if rank not in self.unfit]
        fit = {rank: surveys[rank].host.name for rank in able if rank in served}
        if len(fit) < 2 <= len(able):
            self.unfit |= dict.fromkeys(able, _ONE_EXCLUSIVE_GPU)
        if pairs := pair_ranks(fit):
            slots = Slots(surveys, 1 if isolate else jobs)
            rules = Rules(self.hub, slots, self.plan.timeout or DEFAULT_TIMEOUT, isolate)
            columns = Columns(self.layout, rules, pairs, self.results)
            async with asyncio.TaskGroup() as group:
                # The site's column is first in the queue, since the advice waits for it.
                for column in self.layout.columns:
                    group.create_task(columns.run(column, self.layout.cases_for(column)))
                group.create_task(self._advise(columns, rules))
            self.finished = any(not self.hub.lost.keys() & pair for pair in columns.pairs)

    async def _advise(self, columns: Columns, rules: Rules) -> None:
        users = UsersPaths(rules, columns.pairs, self.layout, self.plan)
        srun = SrunPaths(rules, columns.pairs, self.layout)
        as_set = asyncio.create_task(self._run_as_set(columns))
        early = anticipate(self.plan, columns, self.hub.surveys, as_set)
        await asyncio.gather(users.find(), as_set, srun.run(), early)
        self.site_mpi, self.srun = users.worst, srun.starts
        site = self.results.column(SITE.name)
        with closing(Timings(partial(self._latencies, rules, columns.pairs))) as timings:
            adviser = Adviser(self.plan, columns, users, self.hub.surveys, timings.of)
            failing = [one for one in site.values() if not self.plan.excuse_for(one)]
            fix, self.without_mpi = await asyncio.gather(adviser.fix(), without_mpi(rules, failing))
            self.site_mpi = users.worst
            if fix and fix.variables:
                await srun.check(fix.variables)
                fix = priced(fix, await timings.of(fix.variables))
            members = [self.hub.surveys[rank] for pair in columns.pairs for rank in pair]
            self.guard = in_use(members)
            if self.plan.guard and not self.guard:
                trial = GuardCheck(adviser.ground(fix), fix, members)
                self.guard = await trial.run(partial(self._elsewhere, users, srun), timings.of)
        for cells in self.results.by_pair.values():
            settle_refusals(cells.values())
        self.advice = Advice(fix, await adviser.audit(fix))

    async def _elsewhere(
        self, users: UsersPaths, srun: SrunPaths, fix: Variables, change: Variables
    ) -> list[Ground]:
        return await users.grounds(fix, change) + srun.grounds(fix, self.plan)

    async def _latencies(
        self, rules: Rules, pairs: list[Ranks], change: Variables
    ) -> list[Latency | None]:
        """Over UCX, and also as users get MPI where that is another path."""
        ranks, site = where_to_measure(rules, pairs), self.results.column(SITE.name).values()
        ways = []
        if gives_answer(site):
            ways.append((rules, next(one.transport for one in deciding_cells(site) if one.tested)))
        if self.site_mpi and self.site_mpi.uses_ucx is False:
            ways.append((replace(rules, require_ucx=False), "mpi"))
        return [await measure_latency(way, ranks, over, change) for way, over in ways if ranks]

    async def _run_as_set(self, columns: Columns) -> None:
        await columns.run(SITE)
        if regrouped := replace_lost(columns.pairs, set(self.hub.lost), self.hub.host_of):
            columns.pairs[:] = regrouped
            await columns.run(SITE)
        planned = set(columns.pairs)
        self.cross_checked = cross_checks([one for one in self.pairs() if one.ranks in planned])
        if self.cross_checked:
            await columns.run(SITE, pairs=self.cross_checked)
