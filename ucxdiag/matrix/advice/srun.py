"""Testing MPI as srun starts it. An upgrade of Slurm, PMIx or MPI can break that alone."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.matrix.advice.sampling import sample_layout, sample_pairs
from ucxdiag.matrix.columns import ColumnRunner
from ucxdiag.matrix.layout import SITE, Column, Layout
from ucxdiag.matrix.pair import RunContext
from ucxdiag.model.cell import Ranks
from ucxdiag.model.report import SrunStart
from ucxdiag.model.settings import Change

_PLUGINS = ("pmix", "pmi2")
#: A start-up that is going to work does so long before a cell's own timeout.
_SECONDS_FOR_OTHER_PLUGIN = 20


class SrunRun(NamedTuple):
    """The test of one of srun's MPI plug-ins on one pair of ranks."""

    start: SrunStart
    #: Runs more cells in the same way. None if MPI does not start with this plug-in.
    columns: ColumnRunner | None


async def run_under_srun(context: RunContext, pairs: list[Ranks], layout: Layout) -> list[SrunRun]:
    """Run a sample of the site's cells as srun steps, if srun started this job.

    The job's own plug-in comes first. If MPI does not start with it, the others are tried in turn.
    """
    surveys, runs = context.hub.surveys, list[SrunRun]()
    if not (sample := sample_layout(layout)):
        return runs
    under_srun = [pair for pair in pairs if all(surveys[rank].slurm for rank in pair)]
    for ranks, location in sample_pairs(context, under_srun).items():
        task = surveys[ranks[0]].slurm
        own = task.plugin if task else None
        others = [plugin for plugin in _PLUGINS if not (own or "").startswith(plugin)]
        for plugin in filter(None, [own, *others]):
            start = SrunStart(plugin=plugin, where=location, own=plugin == own)
            if not (run := await _try_plugin(start, context, ranks, sample)):
                break
            runs.append(run)
            if run.columns:
                break
    return runs


async def _try_plugin(
    start: SrunStart, context: RunContext, ranks: Ranks, layout: Layout
) -> SrunRun | None:
    """Run the cells under one of srun's MPI plug-ins. Return None if a rank is lost."""
    context = dataclasses.replace(context, require_ucx=False, srun=start.plugin)
    seconds = context.timeout if start.own else min(context.timeout, _SECONDS_FOR_OTHER_PLUGIN)
    probing = ColumnRunner(layout, dataclasses.replace(context, timeout=seconds), [ranks])
    if not (probes := await probing.run(SITE, layout.cases[:1])):
        return None
    (probe,) = probes.values()
    if not probe.tested:
        # If it ended before MPI_Init, srun never started the step, which says nothing about MPI.
        starts = False if probe.failed and probe.stage == "init" else None
        return SrunRun(replace(start, starts=starts, cells=[probe]), None)
    columns = ColumnRunner(layout, context, [ranks], probing.results)
    await columns.run(SITE)
    return SrunRun(replace(start, starts=True, cells=columns.results.worst()), columns)


async def rerun_with_fix(runs: list[SrunRun], fix: Change) -> list[SrunRun]:
    """Run the same cells with a fix wherever MPI starts, and return the runs with those added."""
    updated = []
    for start, columns in runs:
        if columns:
            await columns.run(Column(fix, "fix"))
            start = replace(start, cells=columns.results.worst())
        updated.append(SrunRun(start, columns))
    return updated
