"""What a fix costs the jobs that do not need it, and so who should get it."""

from collections.abc import Iterable
from statistics import median_low

from msgspec.structs import replace

from ucxdiag.axes.presets import SUREST_ORDER
from ucxdiag.cluster.hub import RankLost
from ucxdiag.matrix.layout import Case, Column, spec_of
from ucxdiag.matrix.pair import PairRunner, Rules
from ucxdiag.model.cell import Ranks
from ucxdiag.model.settings import Change, Latency, Recommendation

#: Each side's median run counts. Two that agree this well are enough.
_MOST_RUNS, _AGREEMENT = 3, 1.15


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
    rules: Rules, ranks: Ranks, transport: str, change: Change
) -> Latency | None:
    """Fresh pairs without and with the change, in turn. None where either cannot be timed."""
    runner = PairRunner(rules, ranks, record=lambda _: None, finished={})
    case = Case(transport, "host", None, SUREST_ORDER, "latency")
    specs = [spec_of(case, Column(one, "fix"), one) for one in ({}, change)]
    times: tuple[list[int], list[int]] = [], []
    while len(times[0]) < _MOST_RUNS and not all(map(_settled, times)):
        for spec, taken in zip(specs, times, strict=True):
            try:
                cell = await runner.run_fresh(spec)
            except RankLost:
                return None
            if cell.verdict != "pass" or not cell.latency_ns:
                return None
            taken.append(cell.latency_ns)
    site_ns, fix_ns = map(median_low, times)
    return Latency(site_ns=site_ns, fix_ns=fix_ns, path=cell.path or transport)


def _settled(times: list[int]) -> bool:
    return len(times) > 1 and max(times) <= _AGREEMENT * min(times)


def priced(fix: Recommendation, measured: Iterable[Latency | None]) -> Recommendation:
    """With the worst of the costs that were measured, and the scope that follows from it."""
    latency = max(filter(None, measured), key=lambda one: one.ratio, default=None)
    fix = replace(fix, latency=latency, latency_ratio=latency.ratio if latency else None)
    only_for_a_few = fix.change.keys() <= set(fix.edge_only)
    return replace(fix, scope="affected-jobs" if only_for_a_few and not fix.is_cheap else "site")
