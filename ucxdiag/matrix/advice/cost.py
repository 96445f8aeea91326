"""What a fix costs the jobs that do not need it, and therefore who should get it."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Sequence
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
from ucxdiag.model.settings import MAX_CHEAP_SLOWDOWN, Change, Latency, Recommendation

#: The runs of each side after which the timing is looked at. A cost that is still in doubt after
#: the last is reported as unclear.
_RUNS_PER_SIDE = (2, 3, 5, 9)
#: Two runs of each side are enough only for a cost that is at least this many times the limit.
_OBVIOUS = 2.5


class LatencyMeter:
    """Times small host messages with a change and without, in the background.

    It is started on each likely fix, so that the timing overlaps with the search.
    """

    def __init__(self, columns: ColumnRunner) -> None:
        self._columns = columns
        self._latest: tuple[Change, asyncio.Future[_Timing | None]] | None = None

    def start(self, change: Change) -> Awaitable["_Timing | None"]:
        """Start timing a change over UCX, unless that is under way. Abandon any other change's."""
        if not self._latest or self._latest[0] != change:
            self.close()
            self._latest = change, asyncio.ensure_future(self._begin_timing(change))
        return self._latest[1]

    async def measure(
        self, change: Change, default_path: SiteMpi | None, *, until_clear: bool
    ) -> Latency | None:
        """Return the worse cost over UCX and MPI's default path; None if neither can be timed.

        `until_clear` is for a cost that decides something, and adds runs while that is in doubt.
        """
        context = self._columns.context
        timings = [await self.start(change)]
        ranks = _choose_pair(context, self._columns.pairs)
        if ranks and default_path and default_path.uses_ucx is False:
            unforced = dataclasses.replace(context, require_ucx=False)
            timings.append(_Timing(unforced, ranks, "mpi", change))
        runs_per_side = _RUNS_PER_SIDE if until_clear else _RUNS_PER_SIDE[:2]
        latencies = [await timing.run(runs_per_side) for timing in timings if timing]
        return max(filter(None, latencies), key=lambda latency: latency.ratio, default=None)

    def close(self) -> None:
        """Abandon a timing that is still under way."""
        if self._latest:
            self._latest[1].cancel()

    async def _begin_timing(self, change: Change) -> "_Timing | None":
        context, site = self._columns.context, self._columns.results.site_column.values()
        ranks = _choose_pair(context, self._columns.pairs)
        if not (ranks and has_tested_gpu_transfer(site)):
            return None
        transport = next(cell.transport for cell in list_deciding_cells(site) if cell.tested)
        timing = _Timing(context, ranks, transport, change)
        await timing.run(_RUNS_PER_SIDE[:1])
        return timing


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


class _Timing:
    """Fresh pairs that are timed on one path, without a change and with it in turn."""

    def __init__(self, context: RunContext, ranks: Ranks, transport: str, change: Change) -> None:
        self._runner = PairRunner(context, ranks, record=lambda _: None, finished={})
        case = Case(transport, "host", None, MOST_REVEALING_ORDER, "latency")
        self._specs = [make_spec(case, Column(side, "fix"), side) for side in (Change(), change)]
        self._cells: list[Cell] = []

    async def run(self, runs_per_side: Sequence[int]) -> Latency | None:
        """Make more and more runs, until the cost is clear. Return None if one cannot be timed."""
        latency = None
        for runs in runs_per_side:
            missing = self._specs * (runs - len(self._cells) // 2)
            try:
                self._cells += await asyncio.gather(*map(self._runner.run_fresh, missing))
            except RankLost:
                return None
            if not all(cell.verdict == "pass" and cell.latency_ns for cell in self._cells):
                return None
            latency = self._summarise()
            is_obvious = min(latency.ratio_range or [0]) > _OBVIOUS * MAX_CHEAP_SLOWDOWN
            if is_obvious or (latency.is_clear and len(self._cells) > 2 * _RUNS_PER_SIDE[0]):
                break
        return latency

    def _summarise(self) -> Latency:
        times, last = [cell.latency_ns or 0 for cell in self._cells], self._cells[-1]
        site, fix = sorted(times[::2]), sorted(times[1::2])
        # From five runs on, the fastest and the slowest quarter of each side count as outliers.
        low = (len(site) - 1) // 4
        high = -1 - low
        return Latency(
            site_ns=median_low(site),
            fix_ns=median_low(fix),
            path=last.path or last.transport,
            in_python=not TRANSPORTS[last.transport].timed_in_c,
            ratio_range=(round(fix[low] / site[high], 2), round(fix[high] / site[low], 2)),
        )
