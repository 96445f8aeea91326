"""Building the report of a run, at any moment of it."""

import getpass
import os
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from ucxdiag import __version__
from ucxdiag.cluster.hub import Hub
from ucxdiag.cluster.messages import Survey
from ucxdiag.findings.culprits import on_hosts
from ucxdiag.findings.hosts import collect_traits
from ucxdiag.findings.site import Circumstances
from ucxdiag.findings.status import conclude
from ucxdiag.matrix.gpu_pairing import list_gpus
from ucxdiag.matrix.run import MatrixRun
from ucxdiag.model.cell import Cell, gpu_transfers_work
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report, SiteMpi
from ucxdiag.model.stack import Host, Stack


def collect_stack(hub: Hub) -> Stack:
    """Return the stack of every host. Ranks that share a host and a stack share an entry."""
    hosts: dict[object, Host] = {}
    for rank, survey in sorted(hub.surveys.items()):
        key = survey.host.name, tuple(collect_traits(survey.host).items())
        hosts.setdefault(key, replace(survey.host, ranks=[])).ranks.append(rank)
    first = next(iter(hosts.values()), Host(name=""))
    return Stack(ucx=first.ucx, mpi=first.mpi, cuda=first.cuda, hosts=list(hosts.values()))


class Reporter:
    """Makes reports of a run: snapshots while it goes on, and the final one with its findings."""

    def __init__(self, run: MatrixRun, started: str = "") -> None:
        """`started` is given for a resumed run, which keeps the date of its oldest cells."""
        self._run = run
        self._started = started or datetime.now(UTC).isoformat(timespec="seconds")
        self._clock = time.monotonic()

    def snapshot(self) -> Report:
        """Return the cells so far, with no conclusions. Its status is always "unknown"."""
        run, stack = self._run, collect_stack(self._run.hub)
        first = run.hub.surveys.get(0)
        return Report(
            status="unknown",
            complete=False,
            emulated=any(host.cuda.emulated for host in stack.hosts),
            summary="The run has not finished.",
            ucxdiag_version=__version__,
            started=self._started,
            seconds=round(time.monotonic() - self._clock, 2),
            user=_user(),
            home=os.path.expanduser("~"),
            plan=run.plan,
            stack=stack,
            variables=first.variables | first.allocator_variables if first else {},
            cells=self._in_plan_order(run.results.worst()),
            not_tested=run.layout.left_out,
            pairs=run.pairs() if run.hub.size > 2 else [],
        )

    def final(self, ending: str | None) -> Report:
        """Return the whole report. `ending` says why the run was cut short, if it was."""
        run, report = self._run, self.snapshot()
        circumstances = self._circumstances(ending)
        report.complete = run.finished and not run.hub.lost
        report.site_mpi, report.srun = run.advice.site_mpi, run.advice.srun
        report.without_mpi = run.without_mpi
        report.gpus, report.gpu_pairs = list_gpus(run.hub.surveys), run.every_gpu.list_results()
        report.adapters = run.adapters
        if run.finished:
            report.recommendation, report.guard = run.advice.recommendation, run.advice.guard
            report.workarounds = run.advice.workarounds
        if report.site_mpi and report.site_mpi.uses_ucx:
            report.site_mpi = _judge_ucx_path(report.site_mpi, report.cells)
        conclude(report, circumstances, run.baseline)
        return report

    def _circumstances(self, ending: str | None) -> Circumstances:
        hub = self._run.hub
        lost = {hub.get_host_name(rank): why for rank, why in sorted(hub.lost.items())}
        if lost and ending is None and not self._run.finished:
            name, why = next(iter(lost.items()))
            ending = f"The run was cut short by the loss of {name}: {why}."
        return Circumstances(
            configuration=_merge_host_findings(hub.surveys.values()),
            lost=lost,
            unusable={hub.get_host_name(rank): why for rank, why in self._run.unusable.items()},
            variables_from_rank_0={
                survey.host.name: list(survey.variables_from_rank_0)
                for survey in hub.surveys.values()
                if survey.variables_from_rank_0
            },
            ending=ending,
            sweep=hub.size > 2,
        )

    def _in_plan_order(self, cells: list[Cell]) -> list[Cell]:
        layout = self._run.layout
        columns = {column.name: index for index, column in enumerate(layout.columns)}
        cases = {case.name: index for index, case in enumerate(layout.cases)}
        return sorted(
            cells,
            key=lambda cell: (
                columns.get(cell.column, len(columns)),
                cell.column,
                cases.get(cell.case, 0),
            ),
        )


def _judge_ucx_path(expected: SiteMpi, cells: list[Cell]) -> SiteMpi:
    """Where MPI's default path is expected to be UCX, the matrix's own cells are its test."""
    site = [cell for cell in cells if cell.site and cell.transport == "mpi"]
    paths = {cell.path for cell in site if cell.path}
    if "UCX" in paths:
        return replace(expected, works=gpu_transfers_work(site))
    # The site's variables ask for UCX, but a configuration file of Open MPI's can overrule them.
    return SiteMpi(
        path=min(paths, default="unknown"), uses_ucx=False if paths else None, works=None
    )


def _merge_host_findings(surveys: Collection[Survey]) -> list[Finding]:
    """Return each of the hosts' findings once. One that only some hosts have names them."""
    everyone = {survey.host.name for survey in surveys}
    alike: dict[str, tuple[Finding, set[str]]] = {}
    for survey in surveys:
        for found in survey.findings:
            alike.setdefault(found.summary, (found, set()))[1].add(survey.host.name)
    return [
        found
        if hosts == everyone
        else replace(found, summary=f"Only{on_hosts(list(hosts))}: {found.summary}")
        for found, hosts in alike.values()
    ]


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""
