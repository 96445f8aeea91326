"""One rank's half of a pair of workers: it starts the worker, and reports how that ended."""

import asyncio
import errno
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from socket import socket
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ucxdiag.axes import ALLOCATORS, TRANSPORTS
from ucxdiag.cluster.cores import children_on
from ucxdiag.cluster.exporter import SharedExporter
from ucxdiag.cluster.launchers import Identity, NestedLaunch, launcher_for, library_environment
from ucxdiag.cluster.messages import Ended, ForPeer, Message, Notice, Start
from ucxdiag.cluster.preload import changed_environment, guard_said
from ucxdiag.cluster.tables import TableFilter
from ucxdiag.model.stack import Host
from ucxdiag.model.worker_protocol import (
    ROUTE_SETTING,
    Deferred,
    Event,
    Ready,
    Record,
    Segments,
    Share,
    Stage,
)
from ucxdiag.process.children import CHANNEL, PYTHON, Child, Output, by_line, first_of
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.leftovers import SEGMENT

#: A process stuck in the GPU driver can ignore SIGKILL.
_SECONDS_TO_DIE = 10
_SECONDS_AFTER_LAUNCHER = 1
_SHORTAGES = {
    errno.EMFILE: "ulimit -n",
    errno.ENFILE: "fs.file-max",
    errno.EAGAIN: "ulimit -u",
    errno.ENOMEM: "the job's memory",
    errno.ENOSPC: "TMPDIR",
    errno.EDQUOT: "TMPDIR",
}
_EVENTS = msgspec.json.Decoder(Event)
_INNER_JOB = ("OMPI_", "PMIX_", "PRTE_", "PMI_", "MPI_LOCAL", "I_MPI_", "SLURM")
_FOR_WORKERS = {
    # A debug build of UCX would freeze on a crash during start-up, and look like a hang.
    "UCX_HANDLE_ERRORS": "bt",
    "OPENBLAS_NUM_THREADS": "1",
}


class Site(NamedTuple):
    """What a rank brings to each of its jobs."""

    rank: int
    host: Host
    environment: dict[str, str]
    janitor: Janitor
    #: The cores that the rank was bound to, on which timed cells run.
    cpus: set[int]
    exporter: SharedExporter


class Side:
    def __init__(self, job: Start, site: Site, send: Callable[[Message], None]) -> None:
        self._job, self._site, self._send = job, site, send
        self._record = Record(rank=site.rank, stage=Stage("start"))
        self._output = Output()
        self._tables = TableFilter(self._record.tables, self._output.add)
        self._segments: list[str] = []
        self._worker: Child | None = None
        self._identity: Identity | None = None
        self._handed_over, self._stop = asyncio.Event(), asyncio.Event()
        self._launcher_ended = asyncio.Event()
        self._early_data: list[bytes] = []
        scratch = site.janitor.scratch / f"{job.job}-{job.order.side}"
        self._nested = NestedLaunch(site.environment, scratch)

    def hand_over(self, identity: Identity) -> None:
        if self._identity:
            identity.release()
        else:
            self._identity = identity
            self._handed_over.set()

    def from_peer(self, message: ForPeer) -> None:
        if message.daemon is not None:
            self._nested.start_daemon(message.daemon)
        elif message.data is not None and self._worker is None:
            self._early_data.append(message.data)
        elif message.data is not None:
            if self._deadline.when() is None:
                self._allow(self._job.timeout)
            self._tell_worker(Share(message.data))

    def stop(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        try:
            try:
                async with asyncio.timeout(self._job.timeout) as self._deadline:
                    await self._supervise()
            except TimeoutError:
                self._record.timed_out = True
            except OSError as error:
                self._record.problem = f"the worker could not be started: {error}"
                if limit := _SHORTAGES.get(error.errno or 0):
                    self._record.problem = f"ucxdiag could not start it: {error.strerror} ({limit})"
                    self._record.starved = True
            await self._conclude()
            # The peer may still need this side's launcher and stub.
            await self._stop.wait()
        finally:
            self._clean_up()

    async def _supervise(self) -> None:
        job = self._job
        if TRANSPORTS[job.order.transport].launched:
            if job.order.side == 0:
                self._launcher_ended = self._nested.start(job, self._site.host.mpi, self._ask_peer)
            await self._until(self._handed_over)
            if self._stop.is_set() or self._identity is None:
                launcher = "srun" if job.order.step else "mpiexec"
                self._record.problem = f"{launcher} ended before it had started both ranks"
                return
        with children_on(self._site.cpus) if job.order.measures else nullcontext():
            worker = self._start_worker()
        await self._until(worker.ended)
        if not self._stop.is_set() and await worker.wait(_SECONDS_AFTER_LAUNCHER) is None:
            self._record.problem = "MPI aborted the job"

    async def _until(self, event: asyncio.Event) -> None:
        await first_of(event, self._stop, self._launcher_ended)

    def _ask_peer(self, command: str) -> None:
        self._send(ForPeer(self._job.job, daemon=command))

    def _start_worker(self) -> Child:
        job, site, identity = self._job, self._site, self._identity
        environment = _for_worker(site.environment, identity.environment if identity else {})
        if not any(name.startswith("LD_LIBRARY") for name in job.change.variables):
            environment.update(library_environment(site.host.mpi))
        for transport in TRANSPORTS.values():  # An allocator's package may load one too.
            environment.update(transport.site_ucx)
        if job.order.measures != "latency":  # Pairs share the job's cores.
            environment["OMPI_MCA_mpi_yield_when_idle"] = "1"
        if job.order.crowded:
            # The driver makes contexts one at a time, and one with a single work queue much sooner.
            environment.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
        if job.order.ask_route:
            environment.update({ROUTE_SETTING: "y", "UCX_LOG_FILE": ""})
        if identity and job.order.require_ucx:
            environment.update(launcher_for(site.host.mpi).force_ucx)
        inherited = identity.descriptors if identity else []
        if inherited:
            environment["PMI_FD"] = str(inherited[0])
        with self._line_to_exporter() as line:
            order = replace(job.order, exporter=line.fileno() if line else None)
            self._worker = Child(
                [*PYTHON, "-m", "ucxdiag.worker", CHANNEL, str(os.getpid())],
                changed_environment(environment, job.change),
                on_output=self._tables.add,
                on_message=by_line(self._on_event),
                descriptors=[*inherited, *filter(None, [order.exporter])],
            )
        site.janitor.note_worker(self._worker.pid)
        self._tell_worker(order)
        for data in self._early_data:
            self._tell_worker(Share(data))
        return self._worker

    def _line_to_exporter(self) -> AbstractContextManager[socket | None]:
        """It has the site's environment, so it cannot serve a cell that changes CUDA's."""
        order, change = self._job.order, self._job.change
        alike = change.guard is None and all(name.startswith("UCX_") for name in change.variables)
        wanted = any(ALLOCATORS[task.allocator].imported for task in order.tasks)
        # It makes its context at once, and would take an exclusive GPU from the worker.
        shared = order.crowded and wanted and alike and not self._site.host.cuda.exclusive
        return self._site.exporter.connect(order.device) if shared else nullcontext()

    def _tell_worker(self, message: msgspec.Struct) -> None:
        assert self._worker
        self._worker.channel.send(msgspec.json.encode(message) + b"\n")

    def _on_event(self, line: bytes) -> None:
        try:
            event = _EVENTS.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return
        if isinstance(event, Share):
            self._send(ForPeer(self._job.job, data=event.data))
        elif isinstance(event, Segments):
            self._segments = event.paths
        elif isinstance(event, Stage) and event.cell not in (None, self._record.stage.cell):
            self._allow(self._job.timeout)
        elif isinstance(event, Ready):
            self._allow(None)
        if isinstance(event, Ready | Deferred):
            self._send(Notice(self._job.job, event))
        self._record.note(event)

    def _allow(self, seconds: float | None) -> None:
        with suppress(RuntimeError):  # The deadline has passed already.
            self._deadline.reschedule(seconds and asyncio.get_running_loop().time() + seconds)

    async def _conclude(self) -> None:
        record, worker = self._record, self._worker
        ended_by_itself = worker is not None and worker.ended.is_set()
        record.stopped = self._stop.is_set() and not ended_by_itself
        if worker:
            worker.kill()
            record.exit_code = worker.status
            await worker.wait(_SECONDS_TO_DIE)
        self._tables.finish()
        record.guard_said = guard_said(str(self._output))
        if not record.clean:
            record.log = f"{self._output}{self._nested.output}"
        self._send(Ended(self._job.job, record))

    def _clean_up(self) -> None:
        if self._worker:
            self._worker.kill()
        self._nested.kill()
        if self._identity:
            self._identity.release()
        for path in self._segments:
            # CUDA's segments may be shared with other pairs; the janitor sees to those.
            if SEGMENT.fullmatch(os.path.basename(path)) and "cuda" not in path:
                with suppress(OSError):
                    os.unlink(path)


def _for_worker(own: Mapping[str, str], stub: Mapping[str, str]) -> dict[str, str]:
    """Take only the stub's place in the inner job: CUDA_VISIBLE_DEVICES stays ours."""
    identity = {name: value for name, value in stub.items() if name.startswith(_INNER_JOB)}
    return {**identity, **own, **_FOR_WORKERS}
