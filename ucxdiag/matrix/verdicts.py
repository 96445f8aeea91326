"""From the records of a pair's two workers to a verdict for each of its cells."""

import re
import signal
from typing import NamedTuple

from msgspec.structs import asdict

from ucxdiag.axes import OPERATIONS
from ucxdiag.matrix.routes import find_route
from ucxdiag.model.cell import NIXL_REFUSAL, Cell, CellSpec, Crash, Verdict, skipped_cell
from ucxdiag.model.frames import (
    ACTING_FOR_CALLER,
    is_ucx_module,
    owner_of_crash_frame,
    parse_crash_frame,
)
from ucxdiag.model.worker_protocol import Allocation, Outcome, WorkerRecord
from ucxdiag.text import signal_name

_MEMORY_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_OUT_OF_MEMORY = re.compile(r"out.of.memory|cannot allocate memory", re.IGNORECASE)
_SHORTAGE = re.compile(r"Too many open files|fork.{0,40}temporarily unavailable|start new thread")


class PairResult(NamedTuple):
    """What one pair of workers showed. A cell that it does not mention has still to be run."""

    cells: list[Cell]
    #: A failure of shared processes at a time when no cell was running. It has the first cell's id.
    unattributed: Cell | None = None
    #: Whether it ran out of processes or descriptors, which other pairs may have been holding.
    out_of_resources: bool = False


def judge_records(specs: list[CellSpec], records: list[WorkerRecord], timeout: float) -> PairResult:
    """Return the verdicts that two workers' records support, for the cells that they were given."""
    if reason := next((record.problem for record in records if record.lacked_resources), None):
        return PairResult([skipped_cell(spec, reason) for spec in specs], out_of_resources=True)
    shortage = any(_SHORTAGE.search(record.log) for record in records)
    return _judge(specs, records, timeout)._replace(out_of_resources=shortage)


def _judge(specs: list[CellSpec], records: list[WorkerRecord], timeout: float) -> PairResult:
    failed = [
        record
        for record in records
        if not record.ended_cleanly and (record.signal or not record.stopped_for_peer)
    ]
    if not failed:
        deferred = {cell for record in records for cell in record.deferred}
        ran = [spec for spec in specs if spec.id not in deferred]
        return PairResult([_judge_after_clean_exit(spec, records) for spec in ran])
    culprit = _find_culprit(failed, timeout)
    verdict, reason = _judge_ending(culprit, timeout)
    stage = culprit.stage.name
    running = [spec for spec in specs if spec.id == culprit.stage.cell]
    if verdict == "skipped":
        return PairResult(
            [_make_cell(spec, records, verdict, reason, stage) for spec in running or specs]
        )
    # A package that failed to load can still crash at exit. The cell was skipped all the same.
    skips = [outcome for outcome in culprit.outcomes if outcome.verdict == "skipped"]
    if skips and len(specs) == 1 and stage == "teardown":
        return PairResult([_make_cell(specs[0], records, "skipped", skips[0].reason, stage)])
    failure = _make_failed_cell((running or specs)[0], records, culprit, verdict, reason)
    return PairResult([failure]) if running or len(specs) == 1 else PairResult([], failure)


def _find_culprit(failed: list[WorkerRecord], timeout: float) -> WorkerRecord:
    """Return the record of the worker whose failure caused the other's.

    That is usually the first to be reported. But a peer can die of a crash and be reported sooner,
    so a fault in a device buffer comes first. And a worker that skips its cell and leaves can make
    the other abort, but cannot make it segfault.
    """
    suspects = [record for record in failed if record.faulted_in_device_buffer]
    if _judge_ending(failed[0], timeout)[0] == "skipped":
        suspects += [record for record in failed if _fatal_signal(record) in _MEMORY_FAULTS]
    return (suspects or failed)[0]


def _judge_after_clean_exit(spec: CellSpec, records: list[WorkerRecord]) -> Cell:
    outcomes = [
        outcome for record in records for outcome in record.outcomes if outcome.cell == spec.id
    ]
    worst = next((outcome for outcome in outcomes if outcome.verdict != "pass"), None)
    if worst is None and len(outcomes) != len(records):
        worst = Outcome(spec.id, "error", "a worker ended without running the test")
    outcome = worst or outcomes[0]
    cell = _make_cell(spec, records, outcome.verdict, outcome.reason)
    cell.bandwidth, cell.latency_ns = outcome.bandwidth, outcome.latency_ns
    cell.stage = "transfer" if cell.failed else None
    return cell


def _fatal_signal(record: WorkerRecord) -> int | None:
    if record.signal:
        return record.signal.number
    return -record.exit_code if record.exit_code and record.exit_code < 0 else None


def _judge_ending(record: WorkerRecord, timeout: float) -> tuple[Verdict, str]:
    """Return the verdict and the reason for a worker that did not exit cleanly."""
    number, who = _fatal_signal(record), f"rank {record.rank}"
    last = record.outcomes[-1] if record.outcomes else None
    verdict: Verdict = "error"
    if number:
        verdict = "segfault" if number in _MEMORY_FAULTS else "error"
        reason = f"{who} died of {signal_name(number)}"
        if record.faulted_in_device_buffer:
            reason += " when the CPU touched the device buffer"
    elif record.timed_out:
        return "hang", f"{who} was still at the {record.stage.name} stage after {timeout:g} s"
    elif last and last.verdict != "pass" and last.cell == record.stage.cell and record.exit_code:
        verdict = last.verdict
        reason = last.reason if verdict == "skipped" else f"{who}: {last.reason}"
    else:
        reason = record.problem or f"{who} exited with status {record.exit_code}"
    if record.stage.name == "teardown":
        ran = any(outcome.verdict != "skipped" for outcome in record.outcomes)
        return "exit-crash", f"{'the data was right, but ' if ran else ''}at teardown {reason}"
    if verdict == "error" and _OUT_OF_MEMORY.search(record.log):
        return "out-of-memory", reason
    return verdict, reason


def _make_failed_cell(
    spec: CellSpec,
    records: list[WorkerRecord],
    culprit: WorkerRecord,
    verdict: Verdict,
    reason: str,
) -> Cell:
    records = [culprit, *(record for record in records if record is not culprit)]
    cell = _make_cell(spec, records, verdict, reason, culprit.stage.name)
    cell.size, cell.log = culprit.stage.size, "".join(record.log for record in records)
    if number := _fatal_signal(culprit):
        cell.crash = Crash(
            signal=signal_name(number),
            rank=culprit.rank,
            address=culprit.signal.address if culprit.signal else None,
            in_device_buffer=culprit.faulted_in_device_buffer,
            frames=culprit.frames,
        )
        # Where UCX could not be asked, its copying the buffer with the CPU shows that it took the
        # buffer for host memory. Its one-sided calls may do that knowingly, so they show nothing.
        copied = cell.crash.in_device_buffer and _is_in_ucx_core(culprit.frames)
        if cell.detected is None and copied and not OPERATIONS[cell.operation].one_sided:
            cell.detected = "host"
    if cell.refused_by_nixl:
        cell.detected, cell.reason = "host", f"{reason}: {NIXL_REFUSAL}"
    return cell


def _is_in_ucx_core(frames: list[str]) -> bool:
    """Whether the crash is in UCX proper or its verbs transports, and not in its CUDA module."""
    callers = (frame for frame in frames if owner_of_crash_frame(frame) not in ACTING_FOR_CALLER)
    caller = next(callers, "")
    library = parse_crash_frame(caller).library
    is_core = not is_ucx_module(library) or library.startswith("libuct_ib")
    return owner_of_crash_frame(caller) == "ucx" and is_core


def _make_cell(
    spec: CellSpec,
    records: list[WorkerRecord],
    verdict: Verdict,
    reason: str,
    stage: str | None = None,
) -> Cell:
    cell = Cell(**asdict(spec), verdict=verdict, reason=reason, stage=stage)
    cell.failures = int(cell.failed)
    cell.guard_said = max(record.guard_said for record in records)
    cell.crashed_in_libnl = any(record.crashed_in_libnl for record in records)
    buffers = [
        buffer for record in records for buffer in record.allocations if buffer.cell == spec.id
    ]
    if buffers:
        reported = max(buffers, key=_relevance)
        cell.actual, cell.detected = reported.actual, reported.detected
    if connections := [record.connected for record in records if record.connected]:
        first = connections[0]
        cell.path, cell.libucp, cell.ucx_version = first.path, first.libucp, first.ucx_version
        cell.cache_active, cell.environment = first.cache_active, first.environment
        has_cuda = [connection.cuda_transports for connection in connections]
        cell.cuda_transports = None if None in has_cuda else all(has_cuda)
    route = find_route(spec, records) if cell.path in (None, "UCX") else "it did not go through UCX"
    if isinstance(route, str):
        cell.route_reason = route
    else:
        cell.route = route
    return cell


def _relevance(buffer: Allocation) -> tuple[bool, bool]:
    """Of a cell's buffers, report one that UCX has wrong, or else one on the GPU."""
    on_gpu = buffer.actual != "host"
    return buffer.detected is not None and (buffer.detected != "host") != on_gpu, on_gpu
