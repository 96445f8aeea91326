"""Running cells on one pair of ranks: in shared processes where that is safe, otherwise alone."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.axes import ALLOCATORS, OPERATIONS, TRANSPORTS
from ucxdiag.cluster.hub import Hub, PairCallbacks
from ucxdiag.findings.obstacles import why_mpi_lacks_ucx
from ucxdiag.matrix.attempts import (
    CONTENTION_VERDICTS,
    Attempt,
    FailedStartUps,
    choose_bandwidth,
    combine_attempts,
    is_settled,
)
from ucxdiag.matrix.causes import find_cause
from ucxdiag.matrix.possible_routes import judge_route
from ucxdiag.matrix.routes import crashed_printing_routes
from ucxdiag.matrix.slots import Slots
from ucxdiag.matrix.verdicts import PairResult, judge_records
from ucxdiag.model.cell import (
    EXPLORATORY_PURPOSES,
    START_UP_STAGES,
    THREAD_LEVEL,
    Bandwidth,
    Cell,
    CellSpec,
    Ranks,
    skipped_cell,
)
from ucxdiag.model.stack import Gpu, Host
from ucxdiag.model.worker_protocol import (
    HOOK_WAIT_VARIABLE,
    PROTO_INFO_VARIABLE,
    SlurmStep,
    Task,
    WorkerRecord,
    WorkOrder,
)


@dataclass(frozen=True)
class RunContext:
    """The resources and options that all the pairs of a run share."""

    hub: Hub
    slots: Slots
    #: For each rank, the index of its GPU.
    gpus: Mapping[int, int]
    #: The seconds after which a cell has hung.
    timeout: float
    #: Whether every cell gets processes of its own.
    isolate: bool
    #: False leaves MPI to choose its own path.
    require_ucx: bool = True
    #: The MPI plug-in with which srun starts the workers. With None, mpiexec starts them.
    srun: str | None = None

    def hosts_of(self, ranks: Ranks) -> tuple[Host, Host]:
        """Return the hosts of a pair's two ranks."""
        return self.hub.surveys[ranks[0]].host, self.hub.surveys[ranks[1]].host


class _Reservation(NamedTuple):
    """The room that has been reserved for one pair of workers, and how they are to use it."""

    #: Whether no other pair runs on its hosts.
    exclusive: bool
    callbacks: PairCallbacks
    timed: bool = False


@dataclass
class PairRunner:
    """Runs cells on one pair of ranks, repeating each until its verdict is settled."""

    context: RunContext
    ranks: Ranks
    #: Is called with cells as they finish.
    record: Callable[[list[Cell]], None]
    #: The cells that have been recorded so far, by id.
    finished: Mapping[str, Cell]
    #: Is called with each cell whose allocation UCX's hooks did not report, before it has run.
    on_unseen_allocation: Callable[[CellSpec], None] = lambda spec: None
    _failed_start_ups: FailedStartUps = field(default_factory=FailedStartUps)
    #: Every timing of each cell that has been run again, by id.
    _timings: dict[str, list[Bandwidth]] = field(default_factory=dict)

    async def run(self, specs: list[CellSpec]) -> None:
        """Run and record these cells, several in one pair of processes where that is allowed."""
        batches: dict[object, list[CellSpec]] = defaultdict(list)
        skipped = []
        for spec in specs:
            if reason := self._why_cannot_run(spec):
                skipped.append(skipped_cell(spec, reason))
            elif self._may_share_processes(spec):
                batches[spec.transport, spec.order, spec.operation, spec.column].append(spec)
            else:
                batches[spec.id].append(spec)
        self.record(skipped)
        async with asyncio.TaskGroup() as group:
            for batch in batches.values():
                shared = len(batch) > 1
                group.create_task(self._run_shared(batch) if shared else self._run_alone(batch[0]))
        # Another operation's cause depends on whether the plain send failed, which is known now.
        others = (self.finished[spec.id] for spec in specs if not spec.plain)
        self._explain_and_record([cell for cell in others if cell.failed])

    async def rerun(self, cell: Cell, *, timed: bool = False) -> Cell:
        """Run a finished cell once more, by itself. Return that run, and record the new total."""
        spec = CellSpec(**{name: getattr(cell, name) for name in CellSpec.__struct_fields__})
        fresh = await self.run_fresh(spec, timed=timed)
        exclusive = OPERATIONS[spec.operation].exclusive
        # Look the cell up again, because other runs of it may have ended meanwhile.
        so_far = self.finished[cell.id]
        total = combine_attempts([Attempt(so_far, exclusive=True), Attempt(fresh, exclusive)])
        timings = self._timings.setdefault(cell.id, [so_far.bandwidth] if so_far.bandwidth else [])
        timings += filter(None, [fresh.bandwidth])
        if total.verdict == "pass" and timings:
            total.bandwidth = choose_bandwidth(timings)
        self._explain_and_record([total])
        return fresh

    async def run_fresh(self, spec: CellSpec, *, timed: bool = False) -> Cell:
        """Run a cell once without recording it, even if its start-up is known to fail."""
        # A run that other pairs left without processes or descriptors is repeated without them.
        for exclusive in (OPERATIONS[spec.operation].exclusive, True):
            async with self.context.slots.hold(self.ranks, exclusive=exclusive) as take_turn:
                reservation = _Reservation(exclusive, PairCallbacks(take_turn), timed)
                result = await self._start_pair([spec], reservation)
            if not result.out_of_resources:
                break
        return result.cells[0]

    def _may_share_processes(self, spec: CellSpec) -> bool:
        allowed = ALLOCATORS[spec.allocator].may_share_process and spec.plain
        # With two allocators, the sides would disagree on which buffers are safe to share.
        return allowed and not (spec.peer_allocator or self.context.isolate)

    def _why_cannot_run(self, spec: CellSpec) -> str | None:
        if not OPERATIONS[spec.operation].runs_over(spec.transport):
            return f"{spec.transport} does not have the operation {spec.operation}"
        to_set = [name for name, value in spec.change.variables.items() if value is not None]
        for rank in self.ranks:
            survey = self.context.hub.surveys[rank]
            forces_ucx = self.context.require_ucx and spec.transport == "mpi"
            if forces_ucx and (reason := why_mpi_lacks_ucx(survey.host)):
                return reason
            ucx = survey.host.ucx_for(spec.transport)
            if TRANSPORTS[spec.transport].calls_libucp and not ucx.path:
                return ucx.problem or "no UCX loads"
            if ucx.path != survey.host.ucx.path:  # The survey knows only the site's UCX's settings.
                continue
            for name in to_set:
                if name in survey.absent_modules:
                    return f"UCX has not loaded the module that reads {name} here"
                if name in survey.unsupported_settings:
                    return f"UCX {survey.host.ucx.version} has no setting {name}"
        return None

    async def _run_shared(self, specs: list[CellSpec]) -> None:
        """Run cells in one pair of processes, and then run alone each one that did not pass."""
        by_id = {spec.id: spec for spec in specs}
        reruns: dict[str, asyncio.Task[Cell]] = {}
        this_task = asyncio.current_task()
        async with asyncio.TaskGroup() as group:

            def on_deferred(cell_id: str) -> None:
                # A group that is being cancelled takes no more tasks.
                if cell_id not in reruns and not (this_task and this_task.cancelling()):
                    reruns[cell_id] = group.create_task(self._run_alone(by_id[cell_id]))
                    self.on_unseen_allocation(by_id[cell_id])

            result = await self._launch(specs, exclusive=False, on_deferred=on_deferred)
            judged = {cell.id: cell for cell in result.cells if cell.id not in reruns}
            self._explain_and_record([cell for cell in judged.values() if not cell.failed])
            unattributed = result.unattributed
            for spec in specs:
                cell = judged.get(spec.id)
                if spec.id in reruns or (cell and not cell.failed):
                    continue
                # One exclusive run shows whether start-up hangs, before the rest wait for it too.
                is_probe = bool(unattributed and unattributed.ended_at_start_up and not reruns)
                reruns[spec.id] = group.create_task(self._run_alone(spec, cell, exclusive=is_probe))
                if is_probe:
                    await reruns[spec.id]
        cells = [reruns[cell_id].result() for cell_id in by_id if cell_id in reruns]
        if (
            unattributed
            and cells[0].tested
            and not any(cell.failures or cell.stage for cell in cells)
        ):
            # No cell repeats the failure by itself. It did happen, so the first cell records it.
            attempts = [Attempt(cell, exclusive=False) for cell in (unattributed, cells[0])]
            self._explain_and_record([combine_attempts(attempts)])

    async def _run_alone(
        self, spec: CellSpec, shared_failure: Cell | None = None, *, exclusive: bool = False
    ) -> Cell:
        """Run a cell in processes of its own. Every repeat also gets the hosts to itself."""
        attempts = [Attempt(shared_failure, exclusive=False)] if shared_failure else []
        exclusive = exclusive or OPERATIONS[spec.operation].exclusive
        while not (attempts and is_settled(attempts)):
            (cell,) = (await self._launch([spec], exclusive=exclusive)).cells
            attempts.append(Attempt(cell, exclusive))
            exclusive = True
        cell = combine_attempts(attempts)
        self._explain_and_record([cell])
        return cell

    async def _launch(
        self,
        specs: list[CellSpec],
        *,
        exclusive: bool,
        on_deferred: Callable[[str], None] = lambda cell_id: None,
    ) -> PairResult:
        result = await self._launch_once(specs, exclusive, on_deferred)
        if result.out_of_resources and not exclusive:
            # Our own other pairs caused the shortage, so that launch does not count.
            return await self._launch_once(specs, True, on_deferred)
        return result

    async def _launch_once(
        self, specs: list[CellSpec], exclusive: bool, on_deferred: Callable[[str], None]
    ) -> PairResult:
        """Wait for room, and start one pair. If start-up fails twice alike, remember that."""
        first, slots = specs[0], self.context.slots
        background = first.purpose in EXPLORATORY_PURPOSES
        async with slots.hold(self.ranks, exclusive=exclusive, background=background) as take_turn:
            reservation = _Reservation(exclusive, PairCallbacks(take_turn, on_deferred))
            if reason := self._failed_start_ups.reason_to_skip(first):
                return PairResult([skipped_cell(spec, reason) for spec in specs])
            result = await self._start_pair(specs, reservation)
            outcome = result.unattributed or next(iter(result.cells), None)
            if not (outcome and outcome.ended_at_start_up):
                return result
            if not exclusive and (
                result.out_of_resources or outcome.verdict in CONTENTION_VERDICTS
            ):
                return result
            if not outcome.failed:
                self._failed_start_ups.add(first, outcome.reason)
                return result
            # Check at once, or a broken stack would be started for every cell in the queue.
            (again,) = (await self._start_pair([first], reservation)).cells
        if not (again.ended_at_start_up and again.verdict == outcome.verdict):
            return result
        reason = f"{first.transport} does not start with these settings: {again.reason}"
        self._failed_start_ups.add(first, reason)
        again.runs = again.failures = 2
        return PairResult([again, *(skipped_cell(spec, reason) for spec in specs[1:])])

    async def _start_pair(self, specs: list[CellSpec], reservation: _Reservation) -> PairResult:
        """Run the workers, and find out whether a failure to start is the thread level's fault."""
        result = await self._run_workers(specs, reservation)
        if OPERATIONS[specs[0].operation].threads:
            for cell in result.cells:
                failed_at_init = cell.failed and cell.stage == "init"
                if failed_at_init and await self._starts_without_threads(specs[0], reservation):
                    cell.stage = THREAD_LEVEL
        return result

    async def _starts_without_threads(self, spec: CellSpec, reservation: _Reservation) -> bool:
        (cell,) = (await self._run_workers([replace(spec, operation="send")], reservation)).cells
        return cell.stage not in START_UP_STAGES

    async def _run_workers(
        self, specs: list[CellSpec], reservation: _Reservation, *, ask_route: bool = True
    ) -> PairResult:
        context, seed, began = self.context, secrets.token_hex(8), time.monotonic()
        orders = (self._work_order(specs, 0, seed), self._work_order(specs, 1, seed))
        for order in orders:
            order.timed, order.print_protocols = (
                reservation.timed,
                order.print_protocols and ask_route,
            )
            order.shares_gpu = not (reservation.exclusive or context.isolate)
        records = await context.hub.run(
            self.ranks, orders, specs[0].change, context.timeout, reservation.callbacks
        )
        if ask_route and any(map(crashed_printing_routes, records)):
            return await self._run_workers(specs, reservation, ask_route=False)
        result = judge_records(specs, records, context.timeout)
        surveys = [context.hub.surveys[rank] for rank in self.ranks]
        gpus = [self._find_gpu(rank, records) for rank in self.ranks]
        for cell in filter(None, [*result.cells, result.unattributed]):
            cell.gpus = [gpu.full_uuid for gpu in gpus if gpu.uuid]
            if not ask_route:
                cell.route_reason = "UCX crashed when it was asked, so the test ran again unasked"
            judge_route(cell, surveys, gpus)
            cell.isolated = len(specs) == 1
            cell.seconds = round((time.monotonic() - began) / len(specs), 3)
        return result

    def _find_gpu(self, rank: int, records: list[WorkerRecord]) -> Gpu:
        """Return the GPU that a rank's worker used, or if it made no context, was to use.

        Those differ where the cell's settings or srun change which GPUs the worker can see.
        """
        visible = self.context.hub.surveys[rank].host.cuda.gpus
        intended = visible[self.context.gpus[rank]]
        used = next((record.gpu for record in records if record.rank == rank), "")
        if not used:
            return intended
        return next(
            (gpu for gpu in visible if gpu.uuid == used), Gpu(name=intended.name, uuid=used)
        )

    def _work_order(self, specs: list[CellSpec], side: int, seed: str) -> WorkOrder:
        context, rank, first = self.context, self.ranks[side], specs[0]
        survey, own_ucx = context.hub.surveys[rank], TRANSPORTS[first.transport].own_ucx
        # Someone who varies the library path means to test another UCX than the site's.
        same_libraries = not any(name.startswith("LD_LIBRARY") for name in first.settings)
        # The survey knows the settings of one UCX only.
        is_surveyed = survey.host.ucx_for(first.transport).path == survey.host.ucx.path
        lacking = survey.unsupported_settings if is_surveyed else []
        slurm_tasks = (context.hub.surveys[member].slurm for member in self.ranks)
        nodes = [task.node for task in slurm_tasks if task]
        return WorkOrder(
            side=side,
            transport=first.transport,
            order=first.order,
            operation=first.operation,
            tasks=[Task(spec.id, spec.allocators[side]) for spec in specs],
            seed=seed,
            device=context.gpus[rank],
            cudart=survey.host.cuda.runtime_path,
            libucp=survey.host.ucx.path if same_libraries and not own_ucx else None,
            require_ucx=context.require_ucx,
            # A UCX that lacks the setting would warn about it.
            print_protocols=PROTO_INFO_VARIABLE not in lacking,
            shortens_hook_wait=HOOK_WAIT_VARIABLE not in lacking
            and not (context.isolate or survey.host.ucx.effective_setting(HOOK_WAIT_VARIABLE)),
            step=SlurmStep(context.srun, nodes) if context.srun else None,
        )

    def _explain_and_record(self, cells: list[Cell]) -> None:
        hosts = self.context.hosts_of(self.ranks)
        built_in = any(host.mpi.ucx_built_in for host in hosts)
        for cell in cells:
            cell.finding = None
            if cell.failed:
                installations = [host.ucx_for(cell.transport) for host in hosts]
                operation = TRANSPORTS[cell.transport].plain_operations[0]
                plain = self.finished.get(cell.id_with_operation(operation))
                cell.finding = find_cause(cell, installations, plain, ucx_built_in=built_in)
        self.record(cells)
