"""The life of rank 0: gather the ranks, run the campaign, report, and send them away."""

import asyncio
import os
import resource
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from ucxdiag.cluster import link, rendezvous, torchrun
from ucxdiag.cluster.agent import Agent
from ucxdiag.cluster.hub import Hub
from ucxdiag.cluster.messages import Welcome
from ucxdiag.cluster.ranks import Place
from ucxdiag.errors import UserError
from ucxdiag.fix.candidates import REMEDIES
from ucxdiag.matrix.campaign import Campaign
from ucxdiag.matrix.follower import Surveyor, unforwarded_settings
from ucxdiag.matrix.progress import showing_progress
from ucxdiag.matrix.reporting import Reporter, stack_of
from ucxdiag.matrix.request import Request
from ucxdiag.matrix.resume import restore
from ucxdiag.model.report import Report
from ucxdiag.model.settings import COMBINATIONS
from ucxdiag.model.worker_protocol import ROUTE_SETTING
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.stopping import until_stopped

_SECONDS_IF_HOPELESS = 4


async def send_home(place: Place) -> None:
    """Rank 0 has met bad input that the others cannot see. Not every launcher would end them."""
    if place.size == 1:
        return
    everyone, count = asyncio.Event(), 1

    async def dismiss(line: link.Link) -> None:
        nonlocal count
        await line.receive()
        line.close()
        count += 1
        if count == place.size:
            everyone.set()

    with suppress(UserError, TimeoutError):
        server, invitation = await link.listen(
            dismiss, loopback=place.one_host, master=place.master
        )
        spreading = asyncio.create_task(rendezvous.spread(str(invitation), place, os.environ))
        with closing(server):
            await asyncio.wait_for(everyone.wait(), 2 * _SECONDS_IF_HOPELESS)
        spreading.cancel()


class Leader:
    def __init__(self, request: Request, place: Place) -> None:
        self._request, self._place = request, place
        self._hub = Hub(max(place.size, 2), _welcome(request))
        self._campaign = Campaign(request.plan, request.layout, self._hub)
        self._reporter = Reporter(
            self._campaign, request.resume[1].started if request.resume else ""
        )
        #: Without a second rank, this process plays both.
        self._local_ranks = {0, 1} if place.size == 1 else {0}
        self._chores: list[asyncio.Task[None]] = []

    async def lead(self, publish: Callable[[Report], None]) -> Report:
        """`publish` gets the report before the clean-up, which a launcher may cut short."""
        try:
            with Janitor() as janitor:
                try:
                    cause = await until_stopped(
                        self._conduct(janitor), launched=self._place.size > 1
                    )
                    return self._finish(cause, publish)
                finally:
                    await self._dismiss()
        except UserError:
            if not self._chores:
                await send_home(self._place)
            if self._request.checkpoint and not self._campaign.results.finished:
                self._request.checkpoint.abandon()
            raise

    async def _conduct(self, janitor: Janitor) -> None:
        request, hub, campaign = self._request, self._hub, self._campaign
        _allow_many_connections(hub.size)
        if checkpoint := request.checkpoint:
            checkpoint.begin(self._reporter.snapshot())
        place, refused = self._place, asyncio.Event()
        server, invitation = await link.listen(
            hub.serve, loopback=place.one_host, master=place.master, refused=refused.set
        )
        self._chores.append(asyncio.create_task(hub.watch()))
        with closing(server):
            surveyor = Surveyor()
            for rank in sorted(self._local_ranks):
                line = await link.connect(invitation, same_host=True)
                self._chores.append(asyncio.create_task(Agent(rank, line, janitor, surveyor).run()))
            await _assemble(campaign, place, invitation, refused)
        campaign.fit_to_hosts()
        if request.resume:
            restore(*request.resume, campaign, stack_of(hub))
        if checkpoint:
            campaign.results.listeners.append(partial(checkpoint.update, self._reporter.snapshot))
        with showing_progress(campaign.results):
            await campaign.run(request.jobs, isolate=request.isolate)

    def _finish(self, cause: str | None, publish: Callable[[Report], None]) -> Report:
        report = self._reporter.final(f"The run was interrupted by {cause}." if cause else None)
        try:
            if self._request.checkpoint:
                self._request.checkpoint.finish(report, interrupted=bool(cause))
        finally:
            publish(report)
        self._hub.announce(report.status)
        return report

    async def _dismiss(self) -> None:
        await self._hub.dismiss(keep=self._local_ranks)
        for chore in self._chores:
            chore.cancel()
        for ended in await asyncio.gather(*self._chores, return_exceptions=True):
            if isinstance(ended, Exception):
                print(f"ucxdiag: rank 0: {ended!r}", file=sys.stderr)


async def _assemble(
    campaign: Campaign, place: Place, invitation: link.Invitation, refused: asyncio.Event
) -> None:
    """Wait for the other ranks, unless this one already knows that there is nothing to do."""
    hub = campaign.hub

    async def surveys() -> None:
        await hub.surveyed(0)
        if master := place.master:
            why = partial(torchrun.absence, master)
            await hub.assemble(master.patience, lambda: why(wrong_token=refused.is_set()))
            return
        campaign.fit_to_hosts()
        hopeless = place.size == 2 and 0 in hub.surveys and campaign.obstacle_for(0)
        await hub.assemble(_SECONDS_IF_HOPELESS if hopeless else rendezvous.PATIENCE_SECONDS)

    waiting = asyncio.create_task(surveys())
    tasks: list[asyncio.Task[object]] = [waiting]
    if place.size > 1:
        tasks.append(asyncio.create_task(rendezvous.spread(str(invitation), place, os.environ)))
    try:
        for finished in asyncio.as_completed(tasks):
            await finished
            if waiting.done():
                break
    finally:
        for task in tasks:
            task.cancel()


def _welcome(request: Request) -> Welcome:
    planned = (column.change for column in request.layout.columns)
    changes = [*COMBINATIONS, *REMEDIES["slow-path"], *planned]
    wanted = {name for change in changes for name in change if name.startswith("UCX_")}
    return Welcome(
        socket.gethostname(),
        unforwarded_settings(os.environ),
        sorted({*wanted, ROUTE_SETTING}),
        only_nixl=request.plan.transports == ["nixl"],
    )


def _allow_many_connections(ranks: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * ranks + 512
    if hard < ranks + 64:
        raise UserError(f"{ranks} ranks need more open files than the limit of {hard} (ulimit -Hn)")
    if soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))
