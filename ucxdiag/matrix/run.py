"""One run of the matrix: what rank 0 does between the ranks' surveys and the finished report."""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass, field

from ucxdiag.axes import PRESETS
from ucxdiag.cluster.hub import Hub
from ucxdiag.errors import UserError
from ucxdiag.findings.baseline import BaselineFile
from ucxdiag.findings.hosts import plan_cross_checks
from ucxdiag.findings.obstacles import find_obstacle
from ucxdiag.findings.regressions import index_site_cells
from ucxdiag.matrix.adapters import AdapterTests, list_adapters
from ucxdiag.matrix.advice.bandwidths import compare_with_bare_stack, retime_if_slower_than
from ucxdiag.matrix.advice.cost import LatencyMeter
from ucxdiag.matrix.advice.default_path import (
    find_default_paths,
    retime_default_path,
    worst_default_path,
)
from ucxdiag.matrix.advice.site_fix import start_search_early
from ucxdiag.matrix.advice.srun import run_under_srun
from ucxdiag.matrix.advice.steps import Advice, advise
from ucxdiag.matrix.columns import ColumnRunner, Results
from ucxdiag.matrix.every_gpu import EveryGpu
from ucxdiag.matrix.layout import SITE, Layout, lay_out
from ucxdiag.matrix.pair import RunContext
from ucxdiag.matrix.pairing import assign_gpus, pair_ranks, replace_lost
from ucxdiag.matrix.slots import Slots
from ucxdiag.matrix.without_mpi import rerun_without_mpi
from ucxdiag.model.adapters import Adapter
from ucxdiag.model.cell import Cell, Ranks
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Pair

DEFAULT_TIMEOUT = 60.0
_ONE_EXCLUSIVE_GPU = (
    "The GPU is in exclusive-process mode, so two ranks cannot share it. Give the job two GPUs, "
    "on one host or two, or start MPS."
)


@dataclass
class MatrixRun:
    """Runs a plan. Its fields hold all that is known so far, so a report can be made any time."""

    plan: Plan
    layout: Layout
    hub: Hub
    baseline: BaselineFile | None = None
    results: Results = field(default_factory=Results)
    #: For each rank that cannot run any cell, the reason.
    unusable: dict[int, str] = field(default_factory=dict)
    #: The extra pairs that were formed to find out which side of a failing pair is at fault.
    cross_checked: list[Ranks] = field(default_factory=list)
    advice: Advice = field(default_factory=lambda: Advice(None, [], None, None, []))
    without_mpi: list[Cell] = field(default_factory=list)
    every_gpu: EveryGpu = field(default_factory=EveryGpu)
    adapters: list[Adapter] = field(default_factory=list)
    finished: bool = False

    def choose_transports(self) -> None:
        """If no host has an MPI and the plan names no transport, use those that are installed."""
        surveys = self.hub.surveys.values()
        if self.plan.transports or not surveys:
            return
        self.layout = lay_out(self.plan)
        if not all(survey.no_mpi for survey in surveys):
            return
        has_ucx = any(
            survey.host.ucx.path and survey.host.ucx.origin != "nixl" for survey in surveys
        )
        # With no transport at all, the layout stays, and the report will say that MPI is missing.
        with suppress(UserError):
            layout = lay_out(self.plan, instead_of_mpi=["ucp"] if has_ucx else [])
            if {case.operation for case in layout.cases}.issuperset(self.plan.operations):
                self.layout = layout._replace(left_out=["mpi: none was found.", *layout.left_out])

    def why_unusable(self, rank: int) -> str | None:
        """Return why a rank cannot run any cell of this run, or None if it can."""
        transports = {case.transport for case in self.layout.cases}
        return find_obstacle(self.hub.surveys[rank].host, transports)

    def pairs(self) -> list[Pair]:
        """Return each pair of ranks with the cells that it has finished."""
        cross_checked = set(self.cross_checked)
        return [
            Pair(
                ranks=ranks,
                hosts=(self.hub.get_host_name(ranks[0]), self.hub.get_host_name(ranks[1])),
                cross_check=ranks in cross_checked,
                cells=list(cells.values()),
            )
            for ranks, cells in self.results.by_pair.items()
        ]

    async def run(self, jobs: int | None, *, isolate: bool) -> None:
        """Pair the usable ranks, run every planned column on them, and work out the advice."""
        surveys = dict(sorted(self.hub.surveys.items()))
        self.unusable = {rank: reason for rank in surveys if (reason := self.why_unusable(rank))}
        gpus = assign_gpus(surveys)
        usable = [rank for rank in surveys if rank not in self.unusable]
        with_gpu = {rank: surveys[rank].host.name for rank in usable if rank in gpus}
        if len(with_gpu) < 2 <= len(usable):
            self.unusable |= dict.fromkeys(usable, _ONE_EXCLUSIVE_GPU)
        if not (pairs := pair_ranks(with_gpu)):
            return
        slots = Slots(surveys, 1 if isolate else jobs)
        context = RunContext(self.hub, slots, gpus, self.plan.timeout or DEFAULT_TIMEOUT, isolate)
        columns = ColumnRunner(self.layout, context, pairs, self.results)
        self.adapters = list_adapters(survey.host for survey in columns.surveys)
        with closing(LatencyMeter(columns)) as meter:
            async with asyncio.TaskGroup() as group:
                # The site's column is first in the queue, because the advice waits for it.
                for column in self.layout.columns:
                    group.create_task(columns.run(column, self.layout.cases_for(column)))
                group.create_task(self._test_site_and_advise(columns, meter))
                group.create_task(AdapterTests(context, pairs, self.adapters).run())
        self.finished = any(self.hub.lost.keys().isdisjoint(pair) for pair in columns.pairs)

    async def _test_site_and_advise(self, columns: ColumnRunner, meter: LatencyMeter) -> None:
        plan, context = self.plan, columns.context
        site_run = asyncio.create_task(self._run_site_column(columns))
        paths, srun, *_ = await asyncio.gather(
            find_default_paths(context, columns.pairs, self.layout, plan),
            run_under_srun(context, columns.pairs, self.layout),
            self._run_bare_column(columns, site_run),
            start_search_early(plan, columns, site_run, meter),
            site_run,
        )
        over_ucx, by_default = (
            index_site_cells(self.baseline.report)[:2] if self.baseline else ({}, {})
        )
        paths = [await retime_default_path(path, by_default) for path in paths]
        # This much is reported even if the run is interrupted during the search.
        self.advice = Advice(worst_default_path(paths), [run.start for run in srun], None, None, [])
        self.advice, *_ = await asyncio.gather(
            advise(plan, columns, paths, srun, meter),
            self._rerun_without_mpi(context),
            self.every_gpu.run(plan, columns),
        )
        # This comes last, because the search for a fix times some more of the site's cells.
        await retime_if_slower_than(over_ucx, columns)
        if self.baseline:
            await self.every_gpu.retime_if_slower_than(self.baseline.report, self.hub.size > 2)

    async def _run_site_column(self, columns: ColumnRunner) -> None:
        """Run the site's cells on every pair, then on any new pairs that the results call for."""
        await columns.run(SITE)
        if new_pairs := replace_lost(columns.pairs, set(self.hub.lost), self.hub.get_host_name):
            columns.pairs = new_pairs
            await columns.run(SITE)
        planned = set(columns.pairs)
        self.cross_checked = plan_cross_checks(
            [pair for pair in self.pairs() if pair.ranks in planned]
        )
        if self.cross_checked:
            await columns.run(SITE, pairs=self.cross_checked)

    async def _run_bare_column(self, columns: ColumnRunner, site_run: asyncio.Task[None]) -> None:
        """Run the stack with none of the site's variables, and compare the two bandwidths."""
        site = self.results.site_column.values()
        await self.results.wait_until(lambda: any(cell.tested for cell in site), site_run)
        # Where only the speed is compared here, the search for a fix adds the cases that fail.
        in_full = columns.bare.change and PRESETS[self.plan.preset].runs_combinations
        cases = [case for case in self.layout.cases if in_full or case.shows_speed]
        await columns.run(columns.bare, cases)
        await site_run
        await compare_with_bare_stack(columns)

    async def _rerun_without_mpi(self, context: RunContext) -> None:
        site = self.results.site_column.values()
        counted = [cell for cell in site if not self.plan.find_known_failure_reason(cell)]
        self.without_mpi = await rerun_without_mpi(context, counted)
