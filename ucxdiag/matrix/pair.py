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
from ucxdiag.cluster.hub import Hooks, Hub
from ucxdiag.findings.obstacles import why_mpi_lacks_ucx
from ucxdiag.matrix.attempts import CROWDING, Attempt, DeadEnds, combined, settled
from ucxdiag.matrix.causes import cause_of
from ucxdiag.matrix.routes import crashed_printing_routes
from ucxdiag.matrix.scheduling import Slots
from ucxdiag.matrix.verdicts import PairResult, verdicts_of
from ucxdiag.model.cell import (
    EXPLORATORY_PURPOSES,
    THREAD_LEVEL,
    Cell,
    CellSpec,
    Ranks,
    skipped_cell,
)
from ucxdiag.model.worker_protocol import ROUTE_SETTING, Step, Task, WorkOrder


@dataclass(frozen=True)
class Rules:
    """The same for every pair of a run."""

    hub: Hub
    slots: Slots
    timeout: float
    isolate: bool
    #: False leaves MPI to choose its own path.
    require_ucx: bool = True
    #: The MPI plug-in with which srun starts the pairs, instead of mpiexec.
    srun: str | None = None


class _Slot(NamedTuple):
    #: Whether no other pair is on its hosts.
    quiet: bool
    hooks: Hooks
    timed: bool = False


@dataclass
class PairRunner:
    rules: Rules
    ranks: Ranks
    record: Callable[[list[Cell]], None]
    #: What has been recorded so far, by id.
    finished: Mapping[str, Cell]
    _dead_ends: DeadEnds = field(default_factory=DeadEnds)

    async def run(self, specs: list[CellSpec]) -> None:
        batches: dict[object, list[CellSpec]] = defaultdict(list)
        skipped = []
        for spec in specs:
            if reason := self._impossible(spec):
                skipped.append(skipped_cell(spec, reason))
            elif self._may_share(spec):
                batches[spec.transport, spec.order, spec.operation, spec.column].append(spec)
            else:
                batches[spec.id].append(spec)
        self.record(skipped)
        async with asyncio.TaskGroup() as group:
            for batch in batches.values():
                group.create_task(self._together(batch) if batch[1:] else self._alone(batch[0], []))
        # Only now is it known which of the plain sends failed too.
        done = (self.finished[spec.id] for spec in specs if not spec.plain)
        self._finish([cell for cell in done if cell.failed])

    async def rerun(self, cell: Cell, *, timed: bool = False) -> Cell:
        """Run a finished cell once more, by itself. Returns that run, and records the sum."""
        spec = CellSpec(**{name: getattr(cell, name) for name in CellSpec.__struct_fields__})
        fresh = await self.run_fresh(spec, timed=timed)
        quiet = OPERATIONS[spec.operation].exclusive
        # Other runs of it may have ended meanwhile.
        so_far = self.finished[cell.id]
        both = combined([Attempt(so_far, True), Attempt(fresh, quiet)])
        if both.verdict == "pass":
            both.bandwidth = both.bandwidth or so_far.bandwidth
        self._finish([both])
        return fresh

    async def run_fresh(self, spec: CellSpec, *, timed: bool = False) -> Cell:
        """One run that is not recorded, even where the start-up is known to fail."""
        for quiet in (OPERATIONS[spec.operation].exclusive, True):
            async with self.rules.slots.hold(self.ranks, exclusive=quiet) as take_turn:
                result = await self._start_pair([spec], _Slot(quiet, Hooks(take_turn), timed))
            if not result.starved:
                break
        return result.cells[0]

    def _may_share(self, spec: CellSpec) -> bool:
        sharing = ALLOCATORS[spec.allocator].may_share and spec.plain
        # Mixed cells gain nothing: the sides would disagree on which buffers are safe to share.
        return sharing and not (spec.peer_allocator or self.rules.isolate)

    def _impossible(self, spec: CellSpec) -> str | None:
        if not OPERATIONS[spec.operation].runs_over(spec.transport):
            return f"{spec.transport} does not have the operation {spec.operation}"
        for rank in self.ranks:
            survey = self.rules.hub.surveys[rank]
            forced = self.rules.require_ucx and spec.transport == "mpi"
            if forced and (why := why_mpi_lacks_ucx(survey.host)):
                return why
            ucx = survey.host.ucx_for(spec.transport)
            if TRANSPORTS[spec.transport].direct and not ucx.path:
                return ucx.problem or "no UCX loads"
            # The survey knows the settings of one UCX only.
            for name, value in spec.settings.items() if ucx.path == survey.host.ucx.path else ():
                if value is not None and name in survey.absent_modules:
                    return f"UCX has not loaded the module that reads {name} here"
                if value is not None and name in survey.lacking:
                    return f"UCX {survey.host.ucx.version} has no setting {name}"
        return None

    async def _together(self, specs: list[CellSpec]) -> None:
        by_id = {spec.id: spec for spec in specs}
        reruns: dict[str, asyncio.Task[Cell]] = {}
        async with asyncio.TaskGroup() as group:

            def put_off(name: str) -> None:
                # A group that is being cancelled takes no more tasks.
                if name not in reruns and not (running and running.cancelling()):
                    reruns[name] = group.create_task(self._alone(by_id[name], []))

            running = asyncio.current_task()
            conclusion = await self._launch(specs, quiet=False, put_off=put_off)
            concluded = {cell.id: cell for cell in conclusion.cells if cell.id not in reruns}
            self._finish([cell for cell in concluded.values() if not cell.failed])
            stray = conclusion.unattributed
            for spec in specs:
                cell = concluded.get(spec.id)
                if spec.id not in reruns and (cell is None or cell.failed):
                    # One quiet run tells whether start-up hangs, before the rest wait for it too.
                    scouting = bool(stray and stray.ended_at_start_up and not reruns)
                    attempts = [Attempt(cell, quiet=False)] if cell else []
                    reruns[spec.id] = group.create_task(self._alone(spec, attempts, quiet=scouting))
                    if scouting:
                        await reruns[spec.id]
        cells = [reruns[name].result() for name in by_id if name in reruns]
        if stray and cells[0].tested and not any(cell.failures or cell.stage for cell in cells):
            # No cell repeats it by itself, but it did happen.
            self._finish([combined([Attempt(stray, False), Attempt(cells[0], False)])])

    async def _alone(self, spec: CellSpec, attempts: list[Attempt], quiet: bool = False) -> Cell:
        quiet = quiet or OPERATIONS[spec.operation].exclusive
        while not (attempts and settled(attempts)):
            attempts.append(await self._attempt(spec, quiet=quiet))
            quiet = True
        cell = combined(attempts)
        self._finish([cell])
        return cell

    async def _attempt(self, spec: CellSpec, *, quiet: bool) -> Attempt:
        (cell,) = (await self._launch([spec], quiet=quiet)).cells
        return Attempt(cell, quiet)

    async def _launch(
        self,
        specs: list[CellSpec],
        *,
        quiet: bool,
        put_off: Callable[[str], None] = lambda cell: None,
    ) -> PairResult:
        result = await self._launch_once(specs, quiet, put_off)
        if result.starved and not quiet:  # That is this run's doing, so it counts for nothing.
            return await self._launch_once(specs, True, put_off)
        return result

    async def _launch_once(
        self, specs: list[CellSpec], quiet: bool, put_off: Callable[[str], None]
    ) -> PairResult:
        first = specs[0]
        slots, background = self.rules.slots, first.purpose in EXPLORATORY_PURPOSES
        async with slots.hold(self.ranks, exclusive=quiet, background=background) as take_turn:
            slot = _Slot(quiet, Hooks(take_turn, put_off))
            if reason := self._dead_ends.reason_for(first):
                return PairResult([skipped_cell(spec, reason) for spec in specs])
            conclusion = await self._start_pair(specs, slot)
            end = conclusion.unattributed or next(iter(conclusion.cells), None)
            crowded = conclusion.starved or (end and end.verdict in CROWDING)
            if not (end and end.ended_at_start_up) or (crowded and not quiet):
                return conclusion
            if not end.failed:
                self._dead_ends.add(first, end.reason)
                return conclusion
            # Looked into at once, or a broken stack would be started for every queued cell.
            (again,) = (await self._start_pair([first], slot)).cells
        if not (again.ended_at_start_up and again.verdict == end.verdict):
            return conclusion
        reason = f"{first.transport} does not start with these settings: {again.reason}"
        self._dead_ends.add(first, reason)
        again.runs = again.failures = 2
        return PairResult([again, *(skipped_cell(spec, reason) for spec in specs[1:])])

    async def _start_pair(self, specs: list[CellSpec], slot: _Slot) -> PairResult:
        result = await self._run_workers(specs, slot)
        if OPERATIONS[specs[0].operation].threads:
            for cell in result.cells:
                at_init = cell.failed and cell.stage == "init"
                if at_init and await self._starts_plainly(specs[0], slot):
                    cell.stage = THREAD_LEVEL
        return result

    async def _starts_plainly(self, spec: CellSpec, slot: _Slot) -> bool:
        """Whether the same start-up works when it asks for no thread level."""
        (cell,) = (await self._run_workers([replace(spec, operation="send")], slot)).cells
        return cell.stage not in ("start", "context", "init")

    async def _run_workers(
        self, specs: list[CellSpec], slot: _Slot, *, ask_route: bool = True
    ) -> PairResult:
        seed, began = secrets.token_hex(8), time.monotonic()
        orders = (self._order(specs, 0, seed), self._order(specs, 1, seed))
        for order in orders:
            order.timed, order.ask_route = slot.timed, order.ask_route and ask_route
            order.crowded = not (slot.quiet or self.rules.isolate or order.measures)
        records = await self.rules.hub.run(
            self.ranks, orders, specs[0].change, self.rules.timeout, slot.hooks
        )
        if ask_route and any(map(crashed_printing_routes, records)):
            return await self._run_workers(specs, slot, ask_route=False)
        conclusion = verdicts_of(specs, records, self.rules.timeout)
        first, second = (self.rules.hub.surveys[rank].host for rank in self.ranks)
        no_rdma = first.name != second.name and not (first.node.has_rdma and second.node.has_rdma)
        for cell in filter(None, [*conclusion.cells, conclusion.unattributed]):
            if not ask_route:
                cell.route_reason = "UCX crashed when it was asked, so the cell ran again unasked"
            if cell.route and cell.route.kind == "software":
                cell.route.unavoidable = no_rdma and not OPERATIONS[cell.operation].one_sided
            cell.isolated = len(specs) == 1
            cell.seconds = round((time.monotonic() - began) / len(specs), 3)
        return conclusion

    def _order(self, specs: list[CellSpec], side: int, seed: str) -> WorkOrder:
        rank, first = self.ranks[side], specs[0]
        survey, own_ucx = self.rules.hub.surveys[rank], TRANSPORTS[first.transport].own_ucx
        host = survey.host
        # Someone who varies the library path means to test another UCX than the site's.
        same_libraries = not any(name.startswith("LD_LIBRARY") for name in first.settings)
        nodes = [task.node for one in self.ranks if (task := self.rules.hub.surveys[one].slurm)]
        return WorkOrder(
            side=side,
            transport=first.transport,
            order=first.order,
            operation=first.operation,
            tasks=[Task(spec.id, spec.allocators[side]) for spec in specs],
            seed=seed,
            device=self.rules.slots.devices[rank],
            cudart=host.cuda.runtime_path,
            libucp=host.ucx.path if same_libraries and not own_ucx else None,
            require_ucx=self.rules.require_ucx,
            # A UCX that lacks the setting would warn of it.
            ask_route=own_ucx or ROUTE_SETTING not in survey.lacking,
            step=Step(self.rules.srun, nodes) if self.rules.srun else None,
        )

    def _finish(self, cells: list[Cell]) -> None:
        hosts = [self.rules.hub.surveys[rank].host for rank in self.ranks]
        built_in = any(host.mpi.ucx_built_in for host in hosts)
        for cell in cells:
            installations = [host.ucx_for(cell.transport) for host in hosts]
            plain = self.finished.get(cell.with_operation("send"))
            cause = cell.failed and cause_of(cell, installations, plain, ucx_built_in=built_in)
            cell.finding = cause or None
        self.record(cells)
