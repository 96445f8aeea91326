"""A rank's whole life under `matrix`. Rank 0 leads and reports; the others only serve."""

import asyncio
import os
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ucxdiag.launch import link, rendezvous
from ucxdiag.launch.agent import Agent
from ucxdiag.launch.children import reap
from ucxdiag.launch.hub import Hub
from ucxdiag.launch.janitor import Janitor
from ucxdiag.launch.messages import Welcome
from ucxdiag.matrix.campaign import Campaign
from ucxdiag.matrix.checkpoint import Checkpoint
from ucxdiag.matrix.progress import showing_progress
from ucxdiag.matrix.reporting import Reporter, stack_of
from ucxdiag.matrix.resume import restore
from ucxdiag.matrix.survey import Surveyor, unforwarded_settings
from ucxdiag.model.errors import UserError
from ucxdiag.model.plan import Plan
from ucxdiag.model.ranks import Place
from ucxdiag.model.report import Report
from ucxdiag.plan.layout import Layout
from ucxdiag.plan.settings import COMBINATIONS

_SECONDS_IF_HOPELESS = 4
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Request:
    plan: Plan
    layout: Layout
    jobs: int | None = None
    isolate: bool = False
    checkpoint: Checkpoint | None = None
    resume: tuple[Path, Report] | None = None


async def _until_signalled(work: Awaitable[None]) -> signal.Signals | None:
    """Cancels the work at the first signal. Later ones are ignored, so that clean-up finishes."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    received: list[signal.Signals] = []

    def stop(number: signal.Signals) -> None:
        if not received:
            received.append(number)
            task.cancel()

    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # As nohup asks.
            loop.add_signal_handler(number, stop, number)
    with suppress(asyncio.CancelledError):
        await task
    return received[0] if received else None


async def follow(place: Place) -> None:
    """The life of every rank but the first."""

    async def serve() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * rendezvous.PATIENCE_SECONDS) as deadline:
                text = await rendezvous.spread(None, place, os.environ)
                deadline.reschedule(None)
                invitation = link.Invitation.parse(text)
                line = await link.connect(
                    invitation, same_host=invitation.addresses[0] == socket.gethostname()
                )
                try:
                    with Janitor() as janitor:
                        await Agent(place.rank, line, janitor, Surveyor()).run()
                finally:
                    reap()
                    line.close()

    try:
        await _until_signalled(serve())
    except Exception as error:
        # Rank 0 will report this rank as lost, but cannot know why.
        cause = error if isinstance(error, UserError) else repr(error)
        print(f"ucxdiag: rank {place.rank}: {cause}", file=sys.stderr)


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
        server, invitation = await link.listen(dismiss, loopback=place.one_host)
        spreading = asyncio.create_task(rendezvous.spread(str(invitation), place, os.environ))
        with closing(server):
            await asyncio.wait_for(everyone.wait(), 2 * _SECONDS_IF_HOPELESS)
        spreading.cancel()


async def lead(request: Request, place: Place, publish: Callable[[Report], None]) -> Report:
    """`publish` gets the report before the clean-up, which a launcher may cut short."""
    _allow_many_connections(place.size)
    hub = Hub(max(place.size, 2), _welcome(request.layout))
    campaign = Campaign(request.plan, request.layout, hub)
    reporter, checkpoint = Reporter(campaign), request.checkpoint
    local_ranks = {0, 1} if place.size == 1 else {0}
    chores: list[asyncio.Task[object]] = []

    async def conduct() -> None:
        if checkpoint:
            checkpoint.begin(reporter.snapshot())
        server, invitation = await link.listen(hub.serve, loopback=place.one_host)
        surveyor = Surveyor()
        for rank in sorted(local_ranks):
            agent = Agent(rank, await link.connect(invitation, same_host=True), janitor, surveyor)
            chores.append(asyncio.create_task(agent.run()))
        chores.append(asyncio.create_task(hub.watch()))
        with closing(server):
            await _assemble(campaign, place, invitation)
        if request.resume:
            restore(*request.resume, stack_of(hub), hub.size, campaign.results)
        if checkpoint:
            campaign.results.listeners.append(lambda: checkpoint.update(reporter.snapshot))
        with showing_progress(campaign.results):
            await campaign.run(request.jobs, isolate=request.isolate)

    with Janitor() as janitor:
        try:
            stopped_by = await _until_signalled(conduct())
            report = reporter.final(
                f"The run was interrupted by {stopped_by.name}." if stopped_by else None
            )
            try:
                if checkpoint:
                    checkpoint.finish(report, interrupted=bool(stopped_by))
            finally:
                publish(report)
        except UserError:
            if checkpoint and not campaign.results.finished:
                checkpoint.abandon()
            raise
        finally:
            await hub.dismiss(keep=local_ranks)
            for chore in chores:
                chore.cancel()
            for ended in await asyncio.gather(*chores, return_exceptions=True):
                if isinstance(ended, Exception):
                    print(f"ucxdiag: rank 0: {ended!r}", file=sys.stderr)
    reap()
    return report


async def _assemble(campaign: Campaign, place: Place, invitation: link.Invitation) -> None:
    """Wait for the other ranks, unless this one already knows that there is nothing to do."""
    hub = campaign.hub

    async def surveys() -> None:
        await hub.surveyed(0)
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


def _welcome(layout: Layout) -> Welcome:
    changes = [*COMBINATIONS, *(column.change for column in layout.columns)]
    wanted = {name for change in changes for name in change if name.startswith("UCX_")}
    return Welcome(socket.gethostname(), unforwarded_settings(os.environ), sorted(wanted))


def _allow_many_connections(ranks: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * ranks + 512
    if hard < ranks + 64:
        raise UserError(f"{ranks} ranks need more open files than the limit of {hard} (ulimit -Hn)")
    if soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))
