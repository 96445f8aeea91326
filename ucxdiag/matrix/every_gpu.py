"""Timing plain GPU memory through every GPU. All other cells use one GPU for each rank."""

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AsyncExitStack

from msgspec.structs import replace

from ucxdiag.axes import OPERATIONS, PRESETS
from ucxdiag.axes.presets import MOST_REVEALING_ORDER
from ucxdiag.findings.coverage import list_deciding_cells
from ucxdiag.findings.every_gpu import find_usual_bandwidths
from ucxdiag.matrix.advice.bandwidths import retime_if_slower_than
from ucxdiag.matrix.attempts import TIMINGS_IF_SLOW
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.gpu_pairing import Placement, place_gpu_pairs
from ucxdiag.matrix.layout import SITE, Case, Layout
from ucxdiag.model.cell import Cell, is_much_slower
from ucxdiag.model.gpus import GPU_PAIR_COLUMN
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import GpuPair


class _PairTest:
    """One cell on one pair of GPUs."""

    def __init__(self, placement: Placement, case: Case, site: ColumnRunner) -> None:
        self.placement = placement
        context = dataclasses.replace(site.context, gpus=placement.devices)
        self.columns = ColumnRunner(Layout([case], [SITE], []), context, [placement.ranks])
        self.column = GPU_PAIR_COLUMN + "-".join(str(gpu.number) for gpu in placement.gpus)

    @property
    def cell(self) -> Cell | None:
        """The result so far, which has the id of the site's cell. None if it has not run."""
        return next(iter(self.columns.results.site_column.values()), None)

    def describe(self) -> GpuPair:
        """Return the result as the report has it."""
        (first, second), ranks, cell = self.placement.gpus, self.placement.ranks, self.cell
        assert cell and first.number is not None and second.number is not None
        own, peer = (
            host.cuda.gpus[self.placement.devices[rank]]
            for rank, host in zip(ranks, self.columns.context.hosts_of(ranks), strict=True)
        )
        return GpuPair(
            ranks=ranks,
            hosts=(first.host, second.host),
            numbers=(first.number, second.number),
            model=" and ".join(sorted({own.name, peer.name})),
            link=own.links.get(peer.uuid) if first.host == second.host else None,
            cells=[replace(cell, id=f"{cell.case}/{self.column}", column=self.column)],
        )


class EveryGpu:
    """Runs the pairs of GPUs that a preset asks for, with the site's settings."""

    def __init__(self) -> None:
        self._tests: list[_PairTest] = []
        self._locks: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    def list_results(self) -> list[GpuPair]:
        """Return the pairs that have run so far, with those marked that are far slower."""
        pairs = [test.describe() for test in self._tests if test.cell]
        for pair, usual in zip(pairs, find_usual_bandwidths(pairs), strict=True):
            if usual and is_much_slower(pair.cell.bandwidth, usual):
                pair.usual_bandwidth = usual.median
        return pairs

    async def run(self, plan: Plan, site: ColumnRunner) -> None:
        """Run the pairs. The site's own column must have ended."""
        context, which = site.context, PRESETS[plan.preset].gpu_pairs
        ran = [
            cell
            for cell in list_deciding_cells(site.results.site_column.values())
            if cell.on_gpu and cell.verdict != "skipped"
            if OPERATIONS["bandwidth"].runs_over(cell.transport)
        ]
        if which == "none" or not ran:
            return
        case = Case(ran[0].transport, "driver", None, MOST_REVEALING_ORDER, "bandwidth")
        alive = [pair for pair in site.pairs if context.hub.lost.keys().isdisjoint(pair)]
        placements = place_gpu_pairs(
            context.hub.surveys, alive, context.gpus, every_pair=which == "all"
        )
        self._tests = [_PairTest(placement, case, site) for placement in placements]
        by_host: dict[str, list[_PairTest]] = defaultdict(list)
        for test in self._tests:
            by_host[test.placement.gpus[0].host].append(test)
        failed_on = {uuid for cell in ran if cell.failed and cell.core for uuid in cell.gpus}
        await asyncio.gather(*(self._run_host(tests, failed_on) for tests in by_host.values()))
        await self._time_slow_pairs_again()

    async def _run_host(self, tests: list[_PairTest], failed_on: set[str]) -> None:
        """Run a host's pairs. `failed_on` has the GPUs on which ordinary transfers have failed."""

        def count_suspects(test: _PairTest) -> int:
            return sum(gpu.uuid in failed_on for gpu in test.placement.gpus)

        if any(map(count_suspects, tests)):
            # If two other GPUs fail as well, the stack is at fault, and every pair would hang or
            # crash in the same way.
            witness = min(tests, key=count_suspects)
            await self._run_pair(witness)
            if witness.cell and witness.cell.failed and not count_suspects(witness):
                return
        await asyncio.gather(*map(self._run_pair, tests))

    async def _run_pair(self, test: _PairTest) -> None:
        # A GPU takes one pair at a time, since it may be in exclusive-process mode.
        async with AsyncExitStack() as locks:
            for key in sorted((gpu.host, gpu.uuid) for gpu in test.placement.gpus):
                await locks.enter_async_context(self._locks[key])
            await test.columns.run(SITE)

    async def _time_slow_pairs_again(self) -> None:
        """Other load can slow one timing down, so a pair counts as slow only if it stays so."""
        for _ in range(TIMINGS_IF_SLOW - 1):
            finished = [(test, test.cell) for test in self._tests if test.cell]
            for (test, cell), pair in zip(finished, self.list_results(), strict=True):
                if pair.usual_bandwidth and not cell.has_slow_route:
                    await test.columns.rerun(cell, timed=True)

    async def retime_if_slower_than(self, before: Mapping[str, Cell]) -> None:
        """Time each pair again while it seems slower than a baseline's pair of the same GPUs."""
        for test in self._tests:
            if test.cell and (earlier := before.get(f"{test.cell.case}/{test.column}")):
                await retime_if_slower_than({test.cell.id: earlier}, test.columns)
