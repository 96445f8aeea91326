"""What rank 0 does: wait for the other ranks, run the matrix, report, and tell them to exit."""

import asyncio
import os
import resource
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from ucxdiag.cluster import link, rendezvous, torchrun
from ucxdiag.cluster.agent import Agent
from ucxdiag.cluster.hub import Hub
from ucxdiag.cluster.listener import Listener, listen
from ucxdiag.cluster.messages import SurveyRequest
from ucxdiag.cluster.ranks import RankInfo
from ucxdiag.errors import UserError
from ucxdiag.files.last_report import get_last_report_path, save_last_report
from ucxdiag.fix.candidates import REMEDIES
from ucxdiag.matrix.progress import show_progress
from ucxdiag.matrix.reporting import Reporter, collect_stack
from ucxdiag.matrix.request import Request, is_same_file
from ucxdiag.matrix.resume import restore
from ucxdiag.matrix.run import MatrixRun
from ucxdiag.matrix.survey import Surveyor, unforwarded_settings
from ucxdiag.model.report import Report
from ucxdiag.model.settings import COMBINATIONS
from ucxdiag.model.worker_protocol import HOOK_WAIT_VARIABLE, PROTO_INFO_VARIABLE
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.stopping import run_until_stopped
from ucxdiag.text import print_message

#: How long to wait for the other ranks when rank 0 already knows that nothing can be run.
_SHORT_WAIT_SECONDS = 4
#: Shows a report, given the file from which other commands can read it, if there is one.
Publish: TypeAlias = Callable[[Report, Path | None], None]


async def dismiss_other_ranks(rank_info: RankInfo) -> None:
    """Tell the other ranks to exit, after bad input that only rank 0 can see.

    Not every launcher ends the other ranks when one fails.
    """
    if rank_info.size == 1:
        return
    all_dismissed, count = asyncio.Event(), 1

    async def dismiss(line: link.Link) -> None:
        nonlocal count
        await line.receive()
        line.close()
        count += 1
        if count == rank_info.size:
            all_dismissed.set()

    with suppress(UserError, TimeoutError):
        listening = listen(dismiss, rank_info)
        server, hub_address = await asyncio.wait_for(listening, _SHORT_WAIT_SECONDS)
        announcing = asyncio.create_task(
            rendezvous.broadcast_address(str(hub_address), rank_info, os.environ)
        )
        with closing(server):
            await asyncio.wait_for(all_dismissed.wait(), 2 * _SHORT_WAIT_SECONDS)
        announcing.cancel()


class Leader:
    """Rank 0 of `ucxdiag matrix`."""

    def __init__(self, request: Request, rank_info: RankInfo) -> None:
        self._request, self._rank_info = request, rank_info
        self._hub = Hub(max(rank_info.size, 2), _build_survey_request(request))
        self._run = MatrixRun(request.plan, request.layout, self._hub, request.baseline)
        self._reporter = Reporter(self._run, request.resume[1].started if request.resume else "")
        #: Without a second rank, this process acts as both.
        self._local_ranks = {0, 1} if rank_info.size == 1 else {0}
        self._background_tasks: list[asyncio.Task[None]] = []
        self._is_saved = self._has_tried_to_listen = False

    async def lead(self, publish: Publish) -> Report:
        """Run the matrix to its end or until a signal, and return the report.

        `publish` gets the report before the clean-up, which a launcher may cut short.
        """
        try:
            with Janitor() as janitor:
                try:
                    cause = await run_until_stopped(
                        self._connect_and_run(janitor), launched=self._rank_info.size > 1
                    )
                    return self._finish(cause, publish)
                finally:
                    await self._dismiss()
        except UserError as error:
            if not self._has_tried_to_listen:
                await dismiss_other_ranks(self._rank_info)
            if not (self._is_saved or self._request.resume):
                with suppress(UserError):
                    self._save(self._reporter.final(f"The run could not go on: {error}."))
            raise

    async def _connect_and_run(self, janitor: Janitor) -> None:
        request, hub, run = self._request, self._hub, self._run
        _allow_many_connections(hub.size)
        if checkpoint := request.checkpoint:
            checkpoint.begin(self._reporter.snapshot())
        if not request.resume:
            # If this run is killed, the last report must not be an earlier run's.
            with suppress(UserError):
                self._keep_as_last(self._reporter.snapshot())
        rank_info, self._has_tried_to_listen = self._rank_info, True
        server, hub_address = await listen(hub.serve, rank_info)
        self._background_tasks.append(asyncio.create_task(hub.monitor_heartbeats()))
        with closing(server):
            surveyor = Surveyor()
            for rank in sorted(self._local_ranks):
                line = await link.connect(hub_address, same_host=not rank_info.master)
                self._background_tasks.append(
                    asyncio.create_task(Agent(rank, hub.size, line, janitor, surveyor).run())
                )
            await _wait_for_ranks(run, rank_info, hub_address, server)
        run.choose_transports()
        if request.resume:
            restore(*request.resume, run, collect_stack(hub))
        if checkpoint:
            run.results.listeners.append(partial(checkpoint.update, self._reporter.snapshot))
        with show_progress(run.results):
            await run.run(request.jobs, isolate=request.isolate)

    def _finish(self, cause: str | None, publish: Publish) -> Report:
        report = self._reporter.final(f"The run was interrupted by {cause}." if cause else None)
        path = None
        try:
            path = self._save(report)
        finally:
            publish(report, path)
        self._hub.broadcast_status(report.status)
        return report

    def _save(self, report: Report) -> Path | None:
        """Save the final report, and return a file that holds it. The user's own comes first."""
        checkpoint, self._is_saved = self._request.checkpoint, True
        path = checkpoint.path if checkpoint else None
        try:
            self._keep_as_last(report)
            path = path or get_last_report_path()
        except UserError as error:
            print_message(f"this run is not kept as the last report: {error}")
        if checkpoint:
            checkpoint.finish(report)
        return path

    def _keep_as_last(self, report: Report) -> None:
        checkpoint = self._request.checkpoint
        if not (checkpoint and is_same_file(get_last_report_path(), checkpoint.path)):
            save_last_report(report)

    async def _dismiss(self) -> None:
        await self._hub.shut_down(keep=self._local_ranks)
        for task in self._background_tasks:
            task.cancel()
        for ended in await asyncio.gather(*self._background_tasks, return_exceptions=True):
            if isinstance(ended, Exception):
                print_message(f"rank 0: {ended!r}")


async def _wait_for_ranks(
    run: MatrixRun, rank_info: RankInfo, hub_address: link.HubAddress, server: Listener
) -> None:
    """Wait for the other ranks, unless this one already knows that there is nothing to do."""
    hub = run.hub

    async def wait_for_surveys() -> None:
        await hub.wait_for_survey(0)
        if master := rank_info.master:
            why = partial(torchrun.describe_absence, master)
            await hub.wait_for_all_surveys(
                master.join_seconds,
                lambda: why(hub.refusals.values(), wrong_token=server.saw_wrong_token),
            )
            return
        run.choose_transports()
        cannot_run = rank_info.size == 2 and 0 in hub.surveys and run.why_unusable(0)
        await hub.wait_for_all_surveys(
            _SHORT_WAIT_SECONDS if cannot_run else rendezvous.JOIN_SECONDS
        )

    waiting = asyncio.create_task(wait_for_surveys())
    tasks: list[asyncio.Task[object]] = [waiting]
    if rank_info.size > 1:
        tasks.append(
            asyncio.create_task(
                rendezvous.broadcast_address(str(hub_address), rank_info, os.environ)
            )
        )
    try:
        for finished in asyncio.as_completed(tasks):
            await finished
            if waiting.done():
                break
    finally:
        for task in tasks:
            task.cancel()


def _build_survey_request(request: Request) -> SurveyRequest:
    """Return what each rank is told when it joins, including which settings to look for."""
    planned = (column.change for column in request.layout.columns)
    changes = [*COMBINATIONS, *REMEDIES["slow-path"], *planned]
    wanted = {name for change in changes for name in change.variables if name.startswith("UCX_")}
    return SurveyRequest(
        socket.gethostname(),
        unforwarded_settings(os.environ),
        sorted({*wanted, PROTO_INFO_VARIABLE, HOOK_WAIT_VARIABLE}),
        only_nixl=request.plan.transports == ["nixl"],
    )


def _allow_many_connections(ranks: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * ranks + 512
    if hard < ranks + 64:
        raise UserError(f"{ranks} ranks need more open files than the limit of {hard} (ulimit -Hn)")
    if soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))
