"""From the two records of a pair to a verdict for each of its cells."""

import re
import signal
from typing import Any, NamedTuple

from msgspec.structs import asdict

from ucxdiag.axes import OPERATIONS
from ucxdiag.matrix.routes import route_of
from ucxdiag.model.cell import Cell, CellSpec, Crash, Verdict, skipped_cell
from ucxdiag.model.worker_protocol import Allocation, Outcome, Record
from ucxdiag.text import signal_name

_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_OUT_OF_MEMORY = re.compile(r"out.of.memory|cannot allocate memory", re.IGNORECASE)
_SHORTAGE = re.compile(r"Too many open files|fork.{0,40}temporarily unavailable|start new thread")
_UCX_CODE = re.compile(r"libuc[ptsm]\b")
_LIBC = re.compile(r"(libc|libpthread|ld-linux[\w-]*)[.-]")


class PairResult(NamedTuple):
    """Cells that appear in neither field have still to be run, each in processes of its own."""

    cells: list[Cell]
    #: A failure of processes that several cells shared, on no cell's turn. It bears the first's id.
    unattributed: Cell | None = None
    #: Whether it ran out of processes or descriptors, which other pairs may have been holding.
    starved: bool = False


def verdicts_of(specs: list[CellSpec], records: list[Record], timeout: float) -> PairResult:
    if why := next((record.problem for record in records if record.starved), None):
        return PairResult([skipped_cell(spec, why) for spec in specs], starved=True)
    starved = any(_SHORTAGE.search(record.log) for record in records)
    return _judged(specs, records, timeout)._replace(starved=starved)


def _judged(specs: list[CellSpec], records: list[Record], timeout: float) -> PairResult:
    failed = [
        record for record in records if not record.clean and (record.signal or not record.stopped)
    ]
    if not failed:
        deferred = {cell for record in records for cell in record.deferred}
        return PairResult([_survivor(spec, records) for spec in specs if spec.id not in deferred])
    # A peer can die of the crash, and be reported sooner; it does not fault on a device buffer.
    # One that skips and leaves can make the other side abort, but is no excuse for a segfault.
    skipped_first = _cause_of_death(failed[0], timeout)[0] == "skipped"
    suspects = [record for record in failed if record.faulted_in_device_buffer]
    suspects += [record for record in failed if skipped_first and _signal_of(record) in _FAULTS]
    culprit = (suspects or failed)[0]
    verdict, reason = _cause_of_death(culprit, timeout)
    stage = culprit.stage.name
    blamed = [spec for spec in specs if spec.id == culprit.stage.cell]
    if verdict == "skipped":
        return PairResult(
            [_cell(one, records, verdict, reason, stage=stage) for one in blamed or specs]
        )
    # A package that would not load can still spoil the exit. No cell of that rank's had run.
    skips = [one for one in culprit.outcomes if one.verdict == "skipped"]
    if skips and len(specs) == 1 and stage == "teardown":
        return PairResult([_cell(specs[0], records, "skipped", skips[0].reason, stage=stage)])
    failure = _failure((blamed or specs)[0], records, culprit, verdict, reason)
    return PairResult([failure]) if blamed or len(specs) == 1 else PairResult([], failure)


def _survivor(spec: CellSpec, records: list[Record]) -> Cell:
    outcomes = [one for record in records for one in record.outcomes if one.cell == spec.id]
    worst = next((one for one in outcomes if one.verdict != "pass"), None)
    if worst is None and len(outcomes) != len(records):
        worst = Outcome(spec.id, "error", "a worker ended without running the cell")
    outcome = worst or outcomes[0]
    cell = _cell(spec, records, outcome.verdict, outcome.reason)
    cell.bandwidth, cell.latency_ns = outcome.bandwidth, outcome.latency_ns
    cell.stage = "transfer" if cell.failed else None
    return cell


def _signal_of(record: Record) -> int | None:
    if record.signal:
        return record.signal.number
    return -record.exit_code if record.exit_code and record.exit_code < 0 else None


def _cause_of_death(record: Record, timeout: float) -> tuple[Verdict, str]:
    number, who = _signal_of(record), f"rank {record.rank}"
    said = record.outcomes[-1] if record.outcomes else None
    verdict: Verdict = "error"
    if number:
        verdict = "segfault" if number in _FAULTS else "error"
        reason = f"{who} died of {signal_name(number)}"
        if record.faulted_in_device_buffer:
            reason += " when the CPU touched the device buffer"
    elif record.timed_out:
        return "hang", f"{who} was still at the {record.stage.name} stage after {timeout:g} s"
    elif said and said.verdict != "pass" and said.cell == record.stage.cell and record.exit_code:
        verdict = said.verdict
        reason = said.reason if verdict == "skipped" else f"{who}: {said.reason}"
    else:
        reason = record.problem or f"{who} exited with status {record.exit_code}"
    if record.stage.name == "teardown":
        ran = any(one.verdict != "skipped" for one in record.outcomes)
        return "exit-crash", f"{'the data was right, but ' if ran else ''}at teardown {reason}"
    if verdict == "error" and _OUT_OF_MEMORY.search(record.log):
        return "out-of-memory", reason
    return verdict, reason


def _failure(
    spec: CellSpec, records: list[Record], culprit: Record, verdict: Verdict, reason: str
) -> Cell:
    others = [record for record in records if record is not culprit]
    cell = _cell(spec, [culprit, *others], verdict, reason)
    cell.stage, cell.size = culprit.stage.name, culprit.stage.size
    cell.log = "".join(record.log for record in (culprit, *others))
    if number := _signal_of(culprit):
        cell.crash = Crash(
            signal=signal_name(number),
            rank=culprit.rank,
            address=culprit.signal.address if culprit.signal else None,
            in_device_buffer=culprit.faulted_in_device_buffer,
            frames=culprit.frames,
        )
        caller = next((frame for frame in culprit.frames if not _LIBC.match(frame)), "")
        # Where UCX could not be asked, its copying the buffer with the CPU is answer enough.
        # Its one-sided calls may do that knowingly.
        copied = cell.crash.in_device_buffer and _UCX_CODE.match(caller)
        if cell.detected is None and copied and not OPERATIONS[cell.operation].one_sided:
            cell.detected = "host"
    if cell.refused_by_nixl:
        cell.detected, cell.reason = "host", f"{reason}: VRAM memory is detected as host"
    return cell


def _cell(
    spec: CellSpec, records: list[Record], verdict: Verdict, reason: str, **more: Any
) -> Cell:
    cell = Cell(**asdict(spec), verdict=verdict, reason=reason, **more)
    cell.failures = int(cell.failed)
    cell.guard_said = max(record.guard_said for record in records)
    allocations = [one for record in records for one in record.allocations if one.cell == spec.id]
    if allocations:
        telling = min(allocations, key=_least_telling)
        cell.actual, cell.detected = telling.actual, telling.detected
    if connected := next((record.connected for record in records if record.connected), None):
        cell.path, cell.libucp = connected.path, connected.libucp
        cell.ucx_version, cell.cache_active = connected.ucx_version, connected.cache_active
        cell.environment = connected.environment
        loaded = [one.connected.cuda_transports for one in records if one.connected]
        cell.cuda_transports = None if None in loaded else all(loaded)
    route = route_of(spec, records) if cell.path in (None, "UCX") else "it did not go through UCX"
    if isinstance(route, str):
        cell.route_reason = route
    else:
        cell.route = route
    return cell


def _least_telling(one: Allocation) -> tuple[bool, bool]:
    """Of a cell's buffers, report one that UCX has wrong, or else one on the GPU."""
    wrong = one.detected is not None and (one.detected == "host") != (one.actual == "host")
    return not wrong, one.actual == "host"
