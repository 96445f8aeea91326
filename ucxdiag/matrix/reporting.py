"""The report of a campaign, at any moment of it."""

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
from ucxdiag.findings.hosts import traits
from ucxdiag.findings.site import Circumstances
from ucxdiag.findings.status import conclude
from ucxdiag.matrix.advice.default_path import transfers_work
from ucxdiag.matrix.campaign import Campaign
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report, SiteMpi
from ucxdiag.model.stack import Host, Stack


def stack_of(hub: Hub) -> Stack:
    """Ranks that share a host and a stack share an entry."""
    hosts: dict[object, Host] = {}
    for rank, survey in sorted(hub.surveys.items()):
        key = survey.host.name, tuple(traits(survey.host).items())
        hosts.setdefault(key, replace(survey.host, ranks=[])).ranks.append(rank)
    first = next(iter(hosts.values()), Host(name=""))
    return Stack(ucx=first.ucx, mpi=first.mpi, cuda=first.cuda, hosts=list(hosts.values()))


class Reporter:
    def __init__(self, campaign: Campaign, started: str = "") -> None:
        """A resumed run keeps the date of its oldest cells."""
        self._campaign = campaign
        self._started = started or datetime.now(UTC).isoformat(timespec="seconds")
        self._clock = time.monotonic()

    def snapshot(self) -> Report:
        """The observations alone. It never says ok."""
        campaign, stack = self._campaign, stack_of(self._campaign.hub)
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
            plan=campaign.plan,
            stack=stack,
            cells=self._in_plan_order(campaign.results.worst()),
            not_tested=campaign.layout.left_out,
            pairs=campaign.pairs() if campaign.hub.size > 2 else [],
        )

    def final(self, ending: str | None) -> Report:
        """`ending` says why the run was cut short, if it was."""
        campaign, report = self._campaign, self.snapshot()
        circumstances = self._circumstances(ending)
        report.complete = campaign.finished and not campaign.hub.lost
        report.site_mpi, report.srun = campaign.site_mpi, campaign.srun
        report.without_mpi = campaign.without_mpi
        if campaign.finished:
            report.recommendation, report.workarounds = campaign.advice
            report.guard = campaign.guard
        if report.site_mpi and report.site_mpi.uses_ucx:
            own = [cell for cell in report.cells if cell.site and cell.transport == "mpi"]
            report.site_mpi.works = transfers_work(own)
            # The site's variables ask for UCX, but a file of Open MPI's can overrule them.
            paths = {cell.path for cell in own if cell.path}
            if "UCX" not in paths:
                path = min(paths, default="unknown")
                report.site_mpi = SiteMpi(path=path, uses_ucx=False if paths else None, works=None)
        conclude(report, circumstances)
        return report

    def _circumstances(self, ending: str | None) -> Circumstances:
        hub = self._campaign.hub
        lost = {hub.host_of(rank): why for rank, why in sorted(hub.lost.items())}
        if lost and ending is None and not self._campaign.finished:
            name, why = next(iter(lost.items()))
            ending = f"The run was cut short by the loss of {name}: {why}."
        return Circumstances(
            configuration=_with_their_hosts(hub.surveys.values()),
            lost=lost,
            unfit={hub.host_of(rank): why for rank, why in self._campaign.unfit.items()},
            adopted={
                one.host.name: list(one.adopted) for one in hub.surveys.values() if one.adopted
            },
            ending=ending,
            sweep=hub.size > 2,
        )

    def _in_plan_order(self, cells: list[Cell]) -> list[Cell]:
        layout = self._campaign.layout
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


def _with_their_hosts(surveys: Collection[Survey]) -> list[Finding]:
    """Each finding once. One that only some hosts have says which."""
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
