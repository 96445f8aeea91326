"""Each rank's end of the link: it surveys its host, and runs the workers that rank 0 asks for."""

import asyncio
import os
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import TypeAlias

from ucxdiag.cluster.cores import find_job_cores
from ucxdiag.cluster.exporter import SharedExporter
from ucxdiag.cluster.handoff import Handoff, HandoffSocket
from ucxdiag.cluster.link import Link
from ucxdiag.cluster.messages import (
    FinalStatus,
    ForPeer,
    Heartbeat,
    Hello,
    Refusal,
    Start,
    Stop,
    Survey,
    SurveyRequest,
)
from ucxdiag.cluster.srun import find_slurm_task
from ucxdiag.cluster.supervised_worker import RankResources, SupervisedWorker
from ucxdiag.errors import UserError
from ucxdiag.model.finding import Status
from ucxdiag.model.variables import remove_outer_job
from ucxdiag.process.janitor import Janitor

HEARTBEAT_SECONDS = 2
#: How long a handoff is kept for a pair that this rank has not been asked to start.
_SECONDS_EARLY = 30

#: Surveys the host as a process with the given environment would see it.
Surveyor: TypeAlias = Callable[[dict[str, str], SurveyRequest], Awaitable[Survey]]


class Agent:
    """Does on one rank what the hub asks."""

    def __init__(
        self, rank: int, size: int, link: Link, janitor: Janitor, surveyor: Surveyor
    ) -> None:
        self._size = size
        self._rank, self._link, self._janitor, self._surveyor = rank, link, janitor, surveyor
        self._workers: dict[str, SupervisedWorker] = {}
        #: The status of the whole run, once rank 0 has announced it.
        self.final_status: Status | None = None
        self._cpus = os.sched_getaffinity(0)
        #: Handoffs that arrived before the request to start their pair.
        self._early_handoffs: dict[str, Handoff] = {}

    async def run(self) -> None:
        """Serve the hub until it has no more to say.

        The caller closes the link after the janitor has finished, since rank 0 waits for that.
        """
        handoff_socket = HandoffSocket()
        self._link.send(Hello(self._rank, socket.gethostname(), handoff_socket.name, self._size))
        async with asyncio.TaskGroup() as group:
            background = [
                group.create_task(self._send_heartbeats()),
                group.create_task(handoff_socket.serve(self._deliver)),
            ]
            request = await self._link.receive()
            if isinstance(request, SurveyRequest):
                resources = await self._send_survey(request)
                with closing(resources.exporter):
                    await self._serve(resources, group)
            for worker in self._workers.values():
                worker.stop()
            for task in background:
                task.cancel()
        if isinstance(request, Refusal):
            raise UserError(f"rank 0 turned this one away, because {request.reason}")

    async def _send_survey(self, request: SurveyRequest) -> RankResources:
        """Survey the host for the hub, and return what this rank's workers will share."""
        environment = {**remove_outer_job(os.environ), **self._janitor.environment}
        on_other_host = request.host != socket.gethostname()
        missing = {
            name: value
            for name, value in request.unforwarded_variables.items()
            if on_other_host and name not in environment
        }
        environment.update(missing)
        os.sched_setaffinity(0, find_job_cores())
        survey = await self._surveyor(environment, request)
        survey.variables_from_rank_0, survey.slurm = missing, find_slurm_task(os.environ)
        survey.cpus, survey.job_cpus = sorted(self._cpus), sorted(os.sched_getaffinity(0))
        survey.file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._link.send(survey)
        exporter = SharedExporter(environment)
        return RankResources(
            self._rank, survey.host, environment, self._janitor, self._cpus, exporter
        )

    async def _serve(self, resources: RankResources, group: asyncio.TaskGroup) -> None:
        while message := await self._link.receive():
            match message:
                case Start():
                    worker = SupervisedWorker(message, resources, self._link.send)
                    self._workers[message.pair] = worker
                    group.create_task(worker.run())
                    if handoff := self._early_handoffs.pop(message.pair, None):
                        worker.accept_handoff(handoff)
                case ForPeer() if message.pair in self._workers:
                    self._workers[message.pair].accept_from_peer(message)
                case FinalStatus():
                    self.final_status = message.status
                case Stop() if message.pair in self._workers:
                    self._workers.pop(message.pair).stop()

    def _deliver(self, handoff: Handoff) -> None:
        if worker := self._workers.get(handoff.pair):
            worker.accept_handoff(handoff)
        else:
            self._early_handoffs[handoff.pair] = handoff
            asyncio.get_running_loop().call_later(_SECONDS_EARLY, self._drop_handoff, handoff.pair)

    def _drop_handoff(self, pair: str) -> None:
        if handoff := self._early_handoffs.pop(pair, None):
            handoff.release()

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._link.send(Heartbeat())
