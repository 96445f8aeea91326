"""Every rank's supervisor: it does what rank 0's hub asks until the link closes.

Each job that it is given is a Side: this rank's half of a pair of workers.
"""

import asyncio
import os
import re
import resource
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from typing import TypeAlias

from ucxdiag.cluster.cores import cores_of_job
from ucxdiag.cluster.exporter import SharedExporter
from ucxdiag.cluster.launchers import HandoffSocket, Identity
from ucxdiag.cluster.link import Link
from ucxdiag.cluster.messages import Beat, ForPeer, Hello, Start, Stop, Survey, Verdict, Welcome
from ucxdiag.cluster.side import Side, Site
from ucxdiag.cluster.srun import slurm_task
from ucxdiag.model.finding import Status
from ucxdiag.process.janitor import Janitor

BEAT_SECONDS = 2
_SECONDS_EARLY = 30

#: Looks at the host as a process with this environment would see it.
Surveyor: TypeAlias = Callable[[dict[str, str], Welcome], Awaitable[Survey]]
#: The user's own MCA parameters stay, but for those about launching and placing the outer job.
_OUTER_JOB = re.compile(
    r"OMPI_(?!MCA_|ALLOW_RUN_AS_ROOT)"
    r"|(OMPI|PRTE)_MCA_(orte_|ess|pmix$|plm|ras|routed|rmaps|hwloc_base_(binding|cpu)|initial_wdir"
    r"|num_procs|cpu_type|PREFIXES|mpi_oversubscribe|shmem_RUNTIME)"
    r"|(PMIX|PRTE)_(?!MCA_|PREFIX|INSTALL_PREFIX)|OPAL_USER_PARAMS_GIVEN"
    r"|PMI_|HYDI_|HYDRA_(?!IFACE)|MPI_LOCAL|SLURM|PBS_|LSB_"
    r"|I_MPI_(PIN_|INFO_|HYDRA_UUID|RETURN_WIN)"
)


class Agent:
    def __init__(self, rank: int, link: Link, janitor: Janitor, surveyor: Surveyor) -> None:
        self._rank, self._link, self._janitor, self._surveyor = rank, link, janitor, surveyor
        self._sides: dict[str, Side] = {}
        self.verdict: Status | None = None
        self._cpus = os.sched_getaffinity(0)
        #: Stubs that have come sooner than the order to start their job.
        self._early: dict[str, Identity] = {}

    async def run(self) -> None:
        """The caller closes the link, once the janitor has finished."""
        handoff = HandoffSocket()
        self._link.send(Hello(self._rank, socket.gethostname(), handoff.name))
        async with asyncio.TaskGroup() as group:
            chores = [
                group.create_task(self._beat()),
                group.create_task(handoff.serve(self._deliver)),
            ]
            welcome = await self._link.receive()
            if isinstance(welcome, Welcome):
                site = await self._survey(welcome)
                with closing(site.exporter):
                    await self._serve(site, group)
            for side in self._sides.values():
                side.stop()
            for chore in chores:
                chore.cancel()

    async def _survey(self, welcome: Welcome) -> Site:
        environment = {**_without_outer_job(os.environ), **self._janitor.environment}
        elsewhere = welcome.host != socket.gethostname()
        adopted = {
            name: value
            for name, value in welcome.unforwarded.items()
            if elsewhere and name not in environment
        }
        environment.update(adopted)
        os.sched_setaffinity(0, cores_of_job())
        survey = await self._surveyor(environment, welcome)
        survey.adopted, survey.slurm = adopted, slurm_task(os.environ)
        survey.cpus, survey.job_cpus = sorted(self._cpus), sorted(os.sched_getaffinity(0))
        survey.file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._link.send(survey)
        exporter = SharedExporter(environment)
        return Site(self._rank, survey.host, environment, self._janitor, self._cpus, exporter)

    async def _serve(self, site: Site, group: asyncio.TaskGroup) -> None:
        while message := await self._link.receive():
            match message:
                case Start():
                    self._sides[message.job] = Side(message, site, self._link.send)
                    group.create_task(self._sides[message.job].run())
                    if identity := self._early.pop(message.job, None):
                        self._deliver(identity)
                case ForPeer() if message.job in self._sides:
                    self._sides[message.job].from_peer(message)
                case Verdict():
                    self.verdict = message.status
                case Stop() if message.job in self._sides:
                    self._sides.pop(message.job).stop()

    def _deliver(self, identity: Identity) -> None:
        if side := self._sides.get(identity.job):
            side.hand_over(identity)
        else:
            self._early[identity.job] = identity
            asyncio.get_running_loop().call_later(_SECONDS_EARLY, self._turn_away, identity.job)

    def _turn_away(self, job: str) -> None:
        if identity := self._early.pop(job, None):
            identity.release()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            self._link.send(Beat())


def _without_outer_job(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _OUTER_JOB.match(name)}
