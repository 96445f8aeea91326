"""What a fix costs the jobs that do not need it, and therefore who should get it."""

import asyncio
import dataclasses
from collections.abc import Awaitable
from statistics import median_low

from msgspec.structs import replace

from ucxdiag.axes import TRANSPORTS
from ucxdiag.axes.presets import MOST_REVEALING_ORDER
from ucxdiag.cluster.hub import RankLost
from ucxdiag.findings.coverage import has_tested_gpu_transfer, list_deciding_cells
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.layout import Case, Column, make_spec
from ucxdiag.matrix.pair import PairRunner, RunContext
from ucxdiag.model.cell import Cell, Ranks
from ucxdiag.model.report import SiteMpi
from ucxdiag.model.settings import Change, Latency, Recommendation

#: Two timings of one side that agree within this factor are enough. Otherwise a third is made.
_AGREEMENT = 1.15


class LatencyMeter:
    """Times small host messages with a change and without, in the background.

    The search starts it on each likely fix, so that the timing overlaps with the confirmation.
    """

    def __init__(self, columns: ColumnRunner, default_path: SiteMpi | None) -> None:
        self._columns = columns
        self._also_off_ucx = default_path is not None and default_path.uses_ucx is False
        self._latest: tuple[Change, asyncio.Future[Latency | None]] | None = None

    def measure(self, change: Change) -> Awaitable[Latency | None]:
        """Start timing a change, unless that is under way, and abandon any other change's timing.

        The result is the worst over UCX and MPI's default path, or None if neither can be timed.
        """
        if not self._latest or self._latest[0] != change:
            self.close()
            self._latest = change, asyncio.ensure_future(self._measure_worst(change))
        return self._latest[1]

    def close(self) -> None:
        """Abandon a timing that is still under way."""
        if self._latest:
            self._latest[1].cancel()

    async def _measure_worst(self, change: Change) -> Latency | None:
        context, site = self._columns.context, self._columns.results.site_column.values()
        if not (ranks := _choose_pair(context, self._columns.pairs)):
            return None
        latencies = []
        if has_tested_gpu_transfer(site):
            transport = next(cell.transport for cell in list_deciding_cells(site) if cell.tested)
            latencies.append(await _measure_latency(context, ranks, transport, change))
        if self._also_off_ucx:
            unforced = dataclasses.replace(context, require_ucx=False)
            latencies.append(await _measure_latency(unforced, ranks, "mpi", change))
        return max(filter(None, latencies), key=lambda latency: latency.ratio, default=None)


def with_cost(fix: Recommendation, latency: Latency | None) -> Recommendation:
    """Return a fix with its measured cost. An expensive one that few jobs need is made opt-in."""
    fix = replace(fix, latency=latency, latency_ratio=latency.ratio if latency else None)
    only_edges = fix.variables.keys() <= set(fix.edge_only)
    return replace(fix, scope="affected-jobs" if only_edges and not fix.is_cheap else "site")


def _choose_pair(context: RunContext, pairs: list[Ranks]) -> Ranks | None:
    """Prefer a pair within a host, where no network hides the cost.

    A pair that shares a single core is never chosen, because it would only time the scheduler.
    """
    within, across = [], []
    for ranks in pairs:
        first, second = (context.hub.surveys[rank] for rank in ranks)
        if context.hub.lost.keys().isdisjoint(ranks):
            if first.host.name != second.host.name:
                across.append(ranks)
            elif len({*first.cpus, *second.cpus}) > 1:
                within.append(ranks)
    return next(iter(within + across), None)


async def _measure_latency(
    context: RunContext, ranks: Ranks, transport: str, change: Change
) -> Latency | None:
    """Time fresh pairs without the change and with it, in turn, and take each side's median."""
    runner = PairRunner(context, ranks, record=lambda _: None, finished={})
    case = Case(transport, "host", None, MOST_REVEALING_ORDER, "latency")
    specs = [make_spec(case, Column(side, "fix"), side) for side in (Change(), change)]
    cells: list[Cell] = []
    for rounds in (2, 1):
        try:
            cells += await asyncio.gather(*map(runner.run_fresh, specs * rounds))
        except RankLost:
            return None
        times = [cell.latency_ns for cell in cells if cell.verdict == "pass" and cell.latency_ns]
        if len(times) < len(cells):
            return None
        site_times, fix_times = times[::2], times[1::2]
        if all(max(side) <= _AGREEMENT * min(side) for side in (site_times, fix_times)):
            break
    return Latency(
        site_ns=median_low(site_times),
        fix_ns=median_low(fix_times),
        path=cells[-1].path or transport,
        in_python=not TRANSPORTS[transport].timed_in_c,
    )
