"""MPI as the site has it: the matrix forces UCX, but users' jobs may take another path."""

from collections.abc import Mapping

from ucxdiag.launch.launchers import launcher_for
from ucxdiag.matrix.columns import unless_lost
from ucxdiag.matrix.pair import PairRunner, Rules
from ucxdiag.matrix.results import Ranks
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report, SiteMpi
from ucxdiag.model.stack import Mpi
from ucxdiag.plan.layout import SITE, Case, spec_of

#: It bears on one-sided operations only.
_SECONDARY = ("OMPI_MCA_osc",)


def forcing_variables(mpi: Mpi, environment: Mapping[str, str]) -> dict[str, str]:
    """What the matrix sets to get UCX, and the site does not."""
    forced = launcher_for(mpi).force_ucx.items()
    return {k: v for k, v in forced if k not in _SECONDARY and environment.get(k) != v}


async def try_users_path(rules: Rules, ranks: Ranks, cases: list[Case]) -> SiteMpi | None:
    """`works` is left for `settle` to fill in where the path is UCX."""
    sends = [case for case in cases if case.transport == "mpi" and not case.peer]
    last = next((case for case in reversed(sends) if case.operation == "send"), sends[-1])
    cells: dict[str, Cell] = {}
    runner = PairRunner(
        rules, ranks, lambda done: cells.update((cell.id, cell) for cell in done), require_ucx=False
    )
    scout = spec_of(last._replace(allocator="host", operation="send"), SITE, {})
    await unless_lost(runner.run([scout]))
    if scout.id not in cells:
        return None
    path = cells[scout.id].path
    if path is None:
        return SiteMpi(path="unknown", uses_ucx=None, works=None, cells=list(cells.values()))
    if path == "UCX":
        return SiteMpi(path=path, uses_ucx=True, works=None)
    alike = [case for case in sends if (case.order, case.operation) == (last.order, last.operation)]
    specs = [spec_of(case, SITE, {}) for case in alike]
    await unless_lost(runner.run([spec for spec in specs if spec.id != scout.id]))
    found = list(cells.values())
    return SiteMpi(path=path, uses_ucx=False, works=_works(found), cells=found)


def _works(cells: list[Cell]) -> bool | None:
    tested = [cell for cell in cells if cell.on_gpu and cell.core and cell.tested]
    return not any(cell.failed for cell in tested) if tested else None


def settle(report: Report, forcing: dict[str, str]) -> None:
    """Where users' path is broken and UCX's is not, the fix includes going through UCX."""
    mpi, advice = report.site_mpi, report.recommendation
    over_ucx = [cell for cell in report.cells if cell.site and cell.transport == "mpi"]
    if mpi is None:
        return
    if mpi.uses_ucx:
        mpi.works = _works(over_ucx)
    elif failing := {
        cell.id for cell in mpi.cells if cell.failed and not report.plan.excuse_for(cell)
    }:
        good = {cell.id for cell in over_ucx if cell.verdict == "pass"}
        if advice and forcing and failing <= good.union(advice.fixes):
            advice.set.update(forcing)
            why = f"Sends MPI through UCX, as in the cells that passed, instead of {mpi.path}."
            advice.reasons.update(dict.fromkeys(forcing, why))
        elif advice and not advice.change:
            report.recommendation = None
