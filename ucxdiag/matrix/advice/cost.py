"""What a fix costs the jobs that do not need it, and so who should get it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from statistics import median_low

from msgspec.structs import replace

from ucxdiag.axes import TRANSPORTS
from ucxdiag.axes.presets import SUREST_ORDER
from ucxdiag.cluster.hub import RankLost
from ucxdiag.matrix.layout import Case, Column, spec_of
from ucxdiag.matrix.pair import PairRunner, Rules
from ucxdiag.model.cell import Cell, Ranks
from ucxdiag.model.settings import Latency, Recommendation, Variables

#: Each side's median run counts. Two that agree this well are enough, or else a third is made.
_AGREEMENT = 1.15


def where_to_measure(rules: Rules, pairs: Iterable[Ranks]) -> Ranks | None:
    """Within a host if possible, where no network hides the cost.

    Two ranks on a single core would only time the scheduler.
    """
    near, far = [], []
    for ranks in pairs:
        first, second = (rules.hub.surveys[rank] for rank in ranks)
        if rules.hub.lost.keys().isdisjoint(ranks):
            if first.host.name != second.host.name:
                far.append(ranks)
            elif len({*first.cpus, *second.cpus}) > 1:
                near.append(ranks)
    return next(iter(near + far), None)


async def measure_latency(
    rules: Rules, ranks: Ranks, transport: str, change: Variables
) -> Latency | None:
    """Fresh pairs without and with the change, timed in turn. None where either cannot be timed."""
    runner = PairRunner(rules, ranks, record=lambda _: None, finished={})
    case = Case(transport, "host", None, SUREST_ORDER, "latency")
    specs = [spec_of(case, Column(one, "fix"), one) for one in ({}, change)]
    cells: list[Cell] = []
    for rounds in (2, 1):
        try:
            cells += await asyncio.gather(*map(runner.run_fresh, specs * rounds))
        except RankLost:
            return None
        times = [cell.latency_ns for cell in cells if cell.verdict == "pass" and cell.latency_ns]
        if len(times) < len(cells):
            return None
        if all(max(side) <= _AGREEMENT * min(side) for side in (times[::2], times[1::2])):
            break
    site_ns, fix_ns = median_low(times[::2]), median_low(times[1::2])
    path, in_python = cells[-1].path or transport, not TRANSPORTS[transport].timed_in_c
    return Latency(site_ns=site_ns, fix_ns=fix_ns, path=path, in_python=in_python)


class Timings:
    """Times the likeliest fix while it is still being confirmed, to overlap their start-ups."""

    def __init__(self, measure: Callable[[Variables], Awaitable[list[Latency | None]]]) -> None:
        self._measure = measure
        self._latest: tuple[Variables, asyncio.Future[list[Latency | None]]] | None = None

    def of(self, change: Variables) -> Awaitable[list[Latency | None]]:
        if not self._latest or self._latest[0] != change:
            self.close()
            self._latest = change, asyncio.ensure_future(self._measure(change))
        return self._latest[1]

    def close(self) -> None:
        if self._latest:
            self._latest[1].cancel()


def priced(fix: Recommendation, measured: Iterable[Latency | None]) -> Recommendation:
    """With the worst of the costs that were measured, and the scope that follows from it."""
    latency = max(filter(None, measured), key=lambda one: one.ratio, default=None)
    fix = replace(fix, latency=latency, latency_ratio=latency.ratio if latency else None)
    only_for_a_few = fix.variables.keys() <= set(fix.edge_only)
    return replace(fix, scope="affected-jobs" if only_for_a_few and not fix.is_cheap else "site")
