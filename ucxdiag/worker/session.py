"""A worker's steps: start up in the given order, run the cells, judge them, and shut down."""

import os
from functools import partial

import msgspec

from ucxdiag.axes import ALLOCATORS, OPERATIONS, ORDERS, TRANSPORTS, cuda
from ucxdiag.axes.buffer import AllocationRequest, Buffer
from ucxdiag.axes.cuda import MemoryType
from ucxdiag.axes.exercise import Exercise
from ucxdiag.errors import Unavailable
from ucxdiag.model.cell import Bandwidth
from ucxdiag.model.worker_protocol import (
    CELL_MARK,
    Allocation,
    Deferred,
    Outcome,
    Stage,
    Traffic,
    UsedGpu,
    WorkOrder,
)
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.connection import Connection
from ucxdiag.worker.detection import Detection

#: A cell's last two messages are its largest, one in each direction.
_LAST_MESSAGES = 2


class Session:
    """Carries out one work order, and reports each stage before it begins, in case of a crash."""

    _gpu: cuda.Context
    _connection: Connection

    def __init__(self, order: WorkOrder, channel: Channel) -> None:
        self._order, self._channel = order, channel
        self._operation = OPERATIONS[order.operation]
        self._sizes = self._operation.get_buffer_sizes(
            TRANSPORTS[order.transport], timed=order.timed
        )
        self._buffers: dict[str, list[Buffer]] = {}
        self._runnable: list[str] = []
        #: The cell that an exception belongs to. With None, it belongs to all of them.
        self.current_cell: str | None = None

    def run(self) -> None:
        """Run every cell that both sides could allocate for, and send the outcomes."""
        start_up = {
            "context": self._create_context,
            "init": self._start_transport,
            "traffic": self._send_host_messages,
            "allocate": self._allocate_buffers,
        }
        for step in ORDERS[self._order.order].steps:
            start_up[step]()
            self._channel.install_crash_handler()
        self._enter(Stage("init"))
        self._connection.prove_path()
        peer_runnable = msgspec.json.decode(self._channel.swap(msgspec.json.encode(self._runnable)))
        # Judging comes last, since asking UCX can change what it does with the next cell.
        transferred = [
            self._run_operation(cell) for cell in self._runnable if cell in peer_runnable
        ]
        for traffic, seconds in transferred:
            self._judge(traffic, seconds)
        self._shut_down()

    @property
    def _detection(self) -> Detection | None:
        return self._connection.detection if hasattr(self, "_connection") else None

    def _enter(self, stage: Stage) -> None:
        self.current_cell = stage.cell
        self._channel.send(stage)

    def _create_context(self) -> None:
        self._enter(Stage("context"))
        self._gpu = cuda.Context(self._order.device, self._operation.own_context)
        self._channel.send(UsedGpu(self._gpu.read_uuid()))

    def _start_transport(self) -> None:
        self._enter(Stage("init"))
        self._connection = Connection(self._order, self._channel)

    def _send_host_messages(self) -> None:
        self._enter(Stage("init"))
        self._connection.transport.exchange_host_messages(self._order.seed)

    def _allocate_buffers(self) -> None:
        """Allocate for every cell, and defer those that the other cells' buffers could affect."""
        order = self._order
        detection = self._detection if len(order.tasks) > 1 else None
        if detection:
            detection.listen()
        for task in order.tasks:
            self._enter(Stage("allocate", task.cell))
            buffers = self._buffers[task.cell] = []
            try:
                for size in self._sizes:
                    buffers.append(self._allocate(task.cell, size))
                    if detection and not detection.is_independent_of_history(buffers[-1]):
                        self._channel.send(Deferred(task.cell))
                        break
                else:
                    self._runnable.append(task.cell)
            except Unavailable as error:
                self._channel.send(Outcome(task.cell, "skipped", str(error)))

    def _allocate(self, cell: str, size: int) -> Buffer:
        order = self._order
        allocator = next(task.allocator for task in order.tasks if task.cell == cell)
        request = AllocationRequest(size, self._gpu.ordinal, order.cudart, order.exporter)
        buffer: Buffer = ALLOCATORS[allocator].code(request)
        return buffer

    def _run_operation(self, cell: str) -> tuple[Traffic, list[float] | None]:
        """Run a cell's transfers. Return what UCX was given, and the times if they were timed."""
        self._enter(Stage("transfer", cell))
        buffers, tap = self._buffers[cell], self._connection.tap
        self._report_buffers(cell)
        tap.restart(buffers)
        os.write(1, CELL_MARK + cell.encode() + b"\n")
        rkey_masks = []

        def before_message(size: int) -> None:
            rkey_masks.append(tap.take_rkey_mask())
            self._channel.send(Stage("transfer", cell, size))

        timing = self._operation.timing if self._order.timed else None
        seconds = (timing or self._operation.code)(
            Exercise(
                self._connection.transport,
                self._gpu,
                buffers,
                partial(self._allocate, cell),
                seed=f"{self._order.seed} {cell}",
                sending=before_message,
                replaced=partial(self._report_buffers, cell),
                wait_for_turn=self._channel.wait_for_turn,
            )
        )
        if self._order.require_ucx and self._operation.must_reach_ucx and not tap.saw_messages:
            raise Unavailable(f"MPI carried out {self._order.operation} without UCX")
        rkey_masks.append(tap.take_rkey_mask())
        return Traffic(cell, tap.largest_message, None, rkey_masks[-_LAST_MESSAGES:]), seconds

    def _report_buffers(self, cell: str) -> None:
        """Send each buffer's address and types, by which the supervisor can explain a crash."""
        for buffer in self._buffers[cell]:
            actual = cuda.memory_type(buffer.address)
            if buffer.device == (actual == "host"):
                raise Unavailable(f"the driver says that this allocator returned {actual} memory")
            detected = self._detection.before_transfer(buffer) if self._detection else None
            self._channel.send(Allocation(cell, buffer.address, buffer.size, actual, detected))

    def _judge(self, traffic: Traffic, seconds: list[float] | None) -> None:
        """Send the outcome of a cell whose data arrived: "pass", or "misdetected"."""
        cell = traffic.cell
        self._enter(Stage("transfer", cell))
        outcome = Outcome(cell, "pass")
        if seconds and self._order.measures == "bandwidth":
            outcome.bandwidth = _summarise_bandwidth(self._sizes[-1], seconds)
        elif seconds:
            # Other load spoils the slow rounds, and the very fastest are luck in scheduling.
            outcome.latency_ns = round(sorted(seconds)[len(seconds) // 4] * 1e9)
        for buffer in self._buffers[cell]:
            actual = cuda.memory_type(buffer.address)
            detected: MemoryType | None = None
            # Where MPI sent copies, UCX never had to decide what the buffers are.
            if self._detection and traffic.size:
                traffic.memory = detected = self._detection.after_transfers(buffer, actual)
            self._channel.send(Allocation(cell, buffer.address, buffer.size, actual, detected))
            # "cuda-managed" for "cuda" is no mistake: UCX says that of pool memory on purpose.
            if detected and (detected == "host") != (actual == "host"):
                reason = f"the data arrived, but UCX takes {actual} memory for {detected} memory"
                outcome.verdict, outcome.reason = "misdetected", reason
        self._channel.send(traffic)
        self._channel.send(outcome)

    def _shut_down(self) -> None:
        self._connection.stop_observing()
        self._enter(Stage("teardown"))
        self._channel.install_crash_handler()
        if self._operation.resets_context:
            self._gpu.reset()
        else:
            for buffers in self._buffers.values():
                for buffer in buffers:
                    buffer.free()
        self._connection.transport.close()


def _summarise_bandwidth(size: int, seconds: list[float]) -> Bandwidth:
    low, *middle, high = sorted(round(size / time / 1e9, 3) for time in seconds)
    return Bandwidth(size=size, median=middle[len(middle) // 2], low=low, high=high)
