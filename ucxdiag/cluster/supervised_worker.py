"""One rank's half of a pair: starting the worker, following it, and reporting how it ended."""

import asyncio
import errno
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from socket import socket
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ucxdiag.axes import ALLOCATORS, OPERATIONS, TRANSPORTS
from ucxdiag.cluster.cores import bind_new_children
from ucxdiag.cluster.exporter import SharedExporter
from ucxdiag.cluster.handoff import Handoff
from ucxdiag.cluster.launchers import get_launcher
from ucxdiag.cluster.messages import Ended, ForPeer, Message, Start, UrgentEvent
from ucxdiag.cluster.nested_launch import NestedLaunch
from ucxdiag.cluster.preload import apply_change, quote_guard_message
from ucxdiag.cluster.tables import TableFilter
from ucxdiag.model.settings import apply_variables
from ucxdiag.model.stack import Host
from ucxdiag.model.variables import is_site_variable
from ucxdiag.model.worker_protocol import (
    HOOK_WAIT_VARIABLE,
    PROTO_INFO_VARIABLE,
    Deferred,
    Event,
    PeerData,
    Ready,
    Segments,
    Stage,
    WorkerRecord,
)
from ucxdiag.process.children import CHANNEL, PYTHON, Child, Output, split_into_lines, wait_for_any
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.leftovers import SEGMENT_NAME

#: A process that is stuck in the GPU driver can ignore SIGKILL.
_SECONDS_TO_DIE = 10
#: How long a worker may outlive its launcher before MPI counts as having aborted the job.
_SECONDS_AFTER_LAUNCHER = 1
#: The limit that a user has to look at, for each error that means a lack of resources.
_LIMITS = {
    errno.EMFILE: "ulimit -n",
    errno.ENFILE: "fs.file-max",
    errno.EAGAIN: "ulimit -u",
    errno.ENOMEM: "the job's memory",
    errno.ENOSPC: "TMPDIR",
    errno.EDQUOT: "TMPDIR",
}
_EVENT_DECODER = msgspec.json.Decoder(Event)
#: The prefixes of the variables that make a process a rank of the nested MPI job.
_NESTED_JOB = ("OMPI_", "PMIX_", "PRTE_", "PMI_", "MPI_LOCAL", "I_MPI_", "SLURM")
_FOR_EVERY_WORKER = {
    # A debug build of UCX would freeze on a crash during start-up, and look like a hang.
    "UCX_HANDLE_ERRORS": "bt",
    "OPENBLAS_NUM_THREADS": "1",
}


class RankResources(NamedTuple):
    """What all of one rank's workers share."""

    rank: int
    host: Host
    environment: dict[str, str]
    janitor: Janitor
    #: The cores that the rank was bound to, on which timed cells run.
    cpus: set[int]
    exporter: SharedExporter


class SupervisedWorker:
    """One worker process, as its supervisor sees it. `send` takes messages for the hub."""

    def __init__(
        self, request: Start, resources: RankResources, send: Callable[[Message], None]
    ) -> None:
        self._request, self._resources, self._send = request, resources, send
        self._record = WorkerRecord(rank=resources.rank, stage=Stage("start"))
        self._output = Output()
        self._tables = TableFilter(self._record.tables, self._output.add)
        self._segments: list[str] = []
        self._process: Child | None = None
        self._handoff: Handoff | None = None
        self._handoff_received = asyncio.Event()
        self._stop_requested = asyncio.Event()
        self._launcher_ended = asyncio.Event()
        #: What the peer sent before this worker had started.
        self._early_data: list[bytes] = []
        # mpiexec reads the site's settings too, and would hand them on to the worker.
        changed = request.change.variables
        settings = {name: value for name, value in changed.items() if is_site_variable(name)}
        scratch = resources.janitor.scratch / f"{request.pair}-{request.order.side}"
        self._launch = NestedLaunch(apply_variables(resources.environment, settings), scratch)

    def accept_handoff(self, handoff: Handoff) -> None:
        """Take the MPI rank that the worker is to have. Any later handoff is refused."""
        if self._handoff:
            handoff.release()
        else:
            self._handoff = handoff
            self._handoff_received.set()

    def accept_from_peer(self, message: ForPeer) -> None:
        """Start the daemon that the peer's mpiexec asks for, or pass bytes on to the worker."""
        if message.daemon is not None:
            self._launch.start_daemon(message.daemon)
        elif message.data is not None and self._process is None:
            self._early_data.append(message.data)
        elif message.data is not None:
            if self._deadline.when() is None:  # The worker's turn to be timed has come.
                self._reset_deadline(self._request.timeout)
            self._send_to_worker(PeerData(message.data))

    def stop(self) -> None:
        """Make `run` kill the worker, if it still runs, and return."""
        self._stop_requested.set()

    async def run(self) -> None:
        """Run the worker, send its record to the hub, and clean up once `stop` is called."""
        try:
            try:
                async with asyncio.timeout(self._request.timeout) as self._deadline:
                    await self._start_and_wait()
            except TimeoutError:
                self._record.timed_out = True
            except OSError as error:
                self._record.problem = f"the worker could not be started: {error}"
                if limit := _LIMITS.get(error.errno or 0):
                    self._record.problem = f"ucxdiag could not start it: {error.strerror} ({limit})"
                    self._record.lacked_resources = True
            await self._send_record()
            # The peer may still need this side's launcher and placeholder.
            await self._stop_requested.wait()
        finally:
            self._clean_up()

    async def _start_and_wait(self) -> None:
        order = self._request.order
        if TRANSPORTS[order.transport].needs_launcher:
            if order.side == 0:
                self._launcher_ended = self._launch.start_launcher(
                    self._request, self._resources.host.mpi, self._start_daemon_on_peer
                )
            await self._wait_unless_aborted(self._handoff_received)
            if self._stop_requested.is_set() or self._handoff is None:
                launcher = "srun" if order.step else "mpiexec"
                self._record.problem = f"{launcher} ended before it had started both ranks"
                return
        # A launcher may bind a rank to one core, on which a thread pool would be needlessly slow.
        is_bound = order.measures and not OPERATIONS[order.operation].thread_pool
        with bind_new_children(self._resources.cpus) if is_bound else nullcontext():
            process = self._start_process()
        await self._wait_unless_aborted(process.ended)
        if self._stop_requested.is_set():
            return
        if await process.wait(_SECONDS_AFTER_LAUNCHER) is None:
            self._record.problem = "MPI aborted the job"

    async def _wait_unless_aborted(self, event: asyncio.Event) -> None:
        await wait_for_any(event, self._stop_requested, self._launcher_ended)

    def _start_daemon_on_peer(self, command: str) -> None:
        self._send(ForPeer(self._request.pair, daemon=command))

    def _start_process(self) -> Child:
        descriptors = list(self._handoff.descriptors) if self._handoff else []
        with self._connect_to_exporter() as exporter:
            order = self._request.order
            if exporter:
                order = replace(order, exporter=exporter.fileno())
                descriptors.append(exporter.fileno())
            self._process = Child(
                [*PYTHON, "-m", "ucxdiag.worker", CHANNEL, str(os.getpid())],
                _build_environment(self._request, self._resources, self._handoff),
                on_output=self._tables.add,
                on_message=split_into_lines(self._on_event),
                descriptors=descriptors,
            )
        self._resources.janitor.note_worker(self._process.pid)
        self._send_to_worker(order)
        for data in self._early_data:
            self._send_to_worker(PeerData(data))
        return self._process

    def _connect_to_exporter(self) -> AbstractContextManager[socket | None]:
        """Return a socket to the rank's shared exporter, if this worker needs it and may use it."""
        order, change = self._request.order, self._request.change
        needed = order.shares_gpu and any(
            ALLOCATORS[task.allocator].needs_exporter for task in order.tasks
        )
        # The exporter has the site's environment, so it cannot serve a cell that changes CUDA's.
        leaves_cuda_alone = change.guard is None and all(map(is_site_variable, change.variables))
        # It also makes its context at once, and would take an exclusive GPU from the worker.
        if needed and leaves_cuda_alone and not self._resources.host.cuda.exclusive:
            return self._resources.exporter.connect(order.device)
        return nullcontext()

    def _send_to_worker(self, message: msgspec.Struct) -> None:
        assert self._process
        self._process.channel.send(msgspec.json.encode(message) + b"\n")

    def _on_event(self, line: bytes) -> None:
        try:
            event = _EVENT_DECODER.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):  # A crash can cut a line short.
            return
        if isinstance(event, PeerData):
            self._send(ForPeer(self._request.pair, data=event.data))
        elif isinstance(event, Segments):
            self._segments = event.paths
        elif isinstance(event, Stage) and event.cell not in (None, self._record.stage.cell):
            self._reset_deadline(self._request.timeout)  # Each cell gets the full time.
        elif isinstance(event, Ready):
            self._reset_deadline(None)  # The wait for other pairs does not count.
        if isinstance(event, Ready | Deferred):
            self._send(UrgentEvent(self._request.pair, event))
        self._record.add_event(event)

    def _reset_deadline(self, seconds: float | None) -> None:
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        with suppress(RuntimeError):  # The old deadline has passed already.
            self._deadline.reschedule(deadline)

    async def _send_record(self) -> None:
        record, process = self._record, self._process
        ended_by_itself = process is not None and process.ended.is_set()
        record.stopped_for_peer = self._stop_requested.is_set() and not ended_by_itself
        if process:
            process.kill()
            # The status is read before the wait, so that our own SIGKILL is not recorded.
            record.exit_code = process.status
            await process.wait(_SECONDS_TO_DIE)
        self._tables.finish()
        record.guard_said = quote_guard_message(str(self._output))
        if not record.ended_cleanly:
            record.log = f"{self._output}{self._launch.output}"
        self._send(Ended(self._request.pair, record))

    def _clean_up(self) -> None:
        if self._process:
            self._process.kill()
        self._launch.kill()
        if self._handoff:
            self._handoff.release()
        for path in self._segments:
            # CUDA's segments may be shared with other pairs, so they are left to the janitor.
            if SEGMENT_NAME.fullmatch(os.path.basename(path)) and "cuda" not in path:
                with suppress(OSError):
                    os.unlink(path)


def _build_environment(
    request: Start, resources: RankResources, handoff: Handoff | None
) -> dict[str, str]:
    """Return a worker's environment: the rank's own, what the order needs, and the change."""
    order, mpi = request.order, resources.host.mpi
    # Only the MPI job's variables come from the placeholder: CUDA_VISIBLE_DEVICES stays the rank's.
    handed_over = handoff.environment if handoff else {}
    nested = {name: value for name, value in handed_over.items() if name.startswith(_NESTED_JOB)}
    site = apply_change({**nested, **resources.environment}, request.change)
    environment = resources.host.get_server_variables(order.transport) | site | _FOR_EVERY_WORKER
    if mpi.path and not any(name.startswith("LD_LIBRARY") for name in request.change.variables):
        environment["MPI4PY_LIBMPI"] = mpi.path  # This is the library that the survey found.
    for transport in TRANSPORTS.values():  # An allocator's package may load any of them too.
        environment.update(transport.site_ucx_variables)
    if order.measures != "latency":  # Pairs share the job's cores.
        environment["OMPI_MCA_mpi_yield_when_idle"] = "1"
    if order.shares_gpu and not OPERATIONS[order.operation].thread_pool:
        # The driver makes contexts one at a time, and one with a single work queue much sooner.
        # A thread pool needs the usual queues, to be as fast as it is in a server.
        environment.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    if order.shortens_hook_wait:
        # A recent UCX's waits add up to a second for each worker. Older releases wait this long.
        environment[HOOK_WAIT_VARIABLE] = "5ms"
    if order.print_protocols:
        environment.update({PROTO_INFO_VARIABLE: "y", "UCX_LOG_FILE": ""})
    if handoff and order.require_ucx:
        environment.update(get_launcher(mpi).force_ucx)
    if handoff and handoff.descriptors:
        environment["PMI_FD"] = str(handoff.descriptors[0])
    # Unsetting a variable removes the site's value, but not the one that every worker needs.
    changed = request.change.variables
    return environment | {name: value for name, value in changed.items() if value is not None}
