"""Timing plain GPU memory through every GPU. All other cells use one GPU for each rank."""

import asyncio
import dataclasses
from collections import defaultdict
from contextlib import AsyncExitStack

from msgspec.structs import replace

from ucxdiag.axes import OPERATIONS, PRESETS
from ucxdiag.axes.presets import MOST_REVEALING_ORDER
from ucxdiag.findings.coverage import list_deciding_cells
from ucxdiag.findings.gpu_changes import match_gpu_pairs
from ucxdiag.matrix.advice.bandwidths import retime_if_slower_than
from ucxdiag.matrix.attempts import TIMINGS_IF_SLOW
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.gpu_pairing import Placement, place_gpu_pairs
from ucxdiag.matrix.layout import SITE, Case, Layout
from ucxdiag.model.cell import CLEAR_SLOWDOWN, Bandwidth, Cell, is_much_slower
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import GpuPair, Report
from ucxdiag.model.stack import Gpu

#: Without NVLink, healthy pairs differ widely with the PCIe switches and sockets between them.
_SLOWDOWN_WITHOUT_NVLINK = 5


class _PairTest:
    """One cell on one pair of GPUs."""

    def __init__(self, placement: Placement, case: Case, site: ColumnRunner) -> None:
        self.placement = placement
        context = dataclasses.replace(site.context, gpus=placement.devices)
        self.columns = ColumnRunner(Layout([case], [SITE], []), context, [placement.ranks])
        hosts = zip(placement.ranks, context.hosts_of(placement.ranks), strict=True)
        self.gpus: list[Gpu] = [host.cuda.gpus[placement.devices[rank]] for rank, host in hosts]

    @property
    def cell(self) -> Cell | None:
        """The result so far, which has the id of the site's cell. None if it has not run."""
        return next(iter(self.columns.results.site_column.values()), None)

    def describe(self) -> GpuPair:
        """Return the result as the report has it."""
        (first, second), ranks, cell = self.placement.gpus, self.placement.ranks, self.cell
        assert cell and first.number is not None and second.number is not None
        (own, peer), column = self.gpus, f"gpus-{first.number}-{second.number}"
        return GpuPair(
            ranks=ranks,
            hosts=(first.host, second.host),
            numbers=(first.number, second.number),
            model=" and ".join(sorted({own.name, peer.name})),
            link=own.links.get(peer.uuid) if first.host == second.host else None,
            cells=[replace(cell, id=f"{cell.case}/{column}", column=column)],
        )


class EveryGpu:
    """Runs the pairs of GPUs that a preset asks for, with the site's settings."""

    def __init__(self) -> None:
        self._tests: list[_PairTest] = []
        self._locks: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    def _list_finished(self) -> list[tuple[_PairTest, Cell]]:
        return [(test, test.cell) for test in self._tests if test.cell]

    def list_results(self) -> list[GpuPair]:
        """Return the pairs that have run so far, with those marked that are far slower."""
        tests = [test for test, _ in self._list_finished()]
        pairs = [test.describe() for test in tests]
        fastest: dict[object, Bandwidth] = {}
        for pair in pairs:
            if (timing := pair.cell.bandwidth) and not pair.cell.failed:
                kind = pair.model, pair.is_within_host, pair.link
                fastest[kind] = max(fastest.get(kind, timing), timing, key=lambda one: one.median)
        # A bridge joins only two GPUs. Where GPUs have more partners on NVLink, all should have it.
        models_on_nvlink = {
            gpu.name
            for test in tests
            for gpu in test.gpus
            if list(gpu.links.values()).count("nvlink") > 1
        }
        for test, pair in zip(tests, pairs, strict=True):
            has_lost_nvlink = any(
                gpu.name in models_on_nvlink and not gpu.has_nvlink for gpu in test.gpus
            )
            link = "nvlink" if has_lost_nvlink and pair.is_within_host else pair.link
            usual = fastest.get((pair.model, pair.is_within_host, link))
            factor = CLEAR_SLOWDOWN if link == "nvlink" else _SLOWDOWN_WITHOUT_NVLINK
            if usual and is_much_slower(pair.cell.bandwidth, usual, factor):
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
        hung = [cell for cell in ran if cell.verdict == "hang" and cell.plain_memory]
        hung_on = {uuid for cell in hung for uuid in cell.gpus}
        await asyncio.gather(*(self._run_host(tests, hung_on) for tests in by_host.values()))
        await self._time_slow_pairs_again()

    async def _run_host(self, tests: list[_PairTest], hung_on: set[str]) -> None:
        """Run a host's pairs. `hung_on` has the GPUs on which ordinary transfers have hung."""

        def count_suspects(test: _PairTest) -> int:
            return sum(gpu.uuid in hung_on for gpu in test.placement.gpus)

        if any(map(count_suspects, tests)):
            # If two other GPUs hang as well, every pair would probably wait for the timeout.
            witness = min(tests, key=count_suspects)
            await self._run_pair(witness)
            if witness.cell and witness.cell.verdict == "hang" and not count_suspects(witness):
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
            for (test, cell), pair in zip(self._list_finished(), self.list_results(), strict=True):
                if pair.usual_bandwidth and not cell.has_slow_route:
                    await test.columns.rerun(cell, timed=True)

    async def retime_if_slower_than(self, baseline: Report, is_sweep: bool) -> None:
        """Time each pair again while it seems slower than a baseline's pair of the same GPUs."""
        matches = match_gpu_pairs(baseline, self.list_results(), is_sweep=is_sweep)
        for (test, cell), earlier in zip(self._list_finished(), matches, strict=True):
            if earlier:
                await retime_if_slower_than({cell.id: earlier.cell}, test.columns)
