"""The few pairs and cases on which MPI is tested again as users start it, without forcing UCX."""

from ucxdiag.axes import OPERATIONS
from ucxdiag.axes.records import EVERY_PRESET
from ucxdiag.matrix.layout import SITE, Layout
from ucxdiag.matrix.pair import RunContext
from ucxdiag.model.cell import Ranks

_MAX_PAIRS = 8


def sample_pairs(context: RunContext, pairs: list[Ranks]) -> dict[Ranks, str]:
    """Return one pair of each kind that MPI might treat differently, with where that pair is."""
    kinds: dict[object, tuple[Ranks, str]] = {}
    for ranks in pairs:
        first, second = context.hosts_of(ranks)
        local = first.name == second.name
        libraries = {(host.mpi.path, *host.mpi.settings.items()) for host in (first, second)}
        where = f" within {first.name}" if local else f" between {first.name} and {second.name}"
        kinds.setdefault((local, frozenset(libraries)), (ranks, where))
    return dict(list(kinds.values())[:_MAX_PAIRS])


def sample_layout(layout: Layout) -> Layout | None:
    """Return the plan's usual MPI cases in one start-up order, or None if it has no MPI cases.

    The first case is a host message, which shows whether MPI starts and which path it takes.
    """
    cases = [case for case in layout.cases if case.transport == "mpi" and not case.peer]
    if not cases:
        return None
    last = next((case for case in reversed(cases) if case.operation == "send"), cases[-1])
    usual = [
        case
        for case in cases
        if case.order == last.order
        if case.operation == last.operation or OPERATIONS[case.operation].presets == EVERY_PRESET
    ]
    probe = last._replace(allocator="host", operation="send")
    return Layout(list(dict.fromkeys([probe, *usual])), [SITE], [])
