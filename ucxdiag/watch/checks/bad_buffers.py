"""The checks for the program's own bad buffers: null, freed, read-only, short or mislabelled."""

from collections.abc import Iterable, Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.watch import NamedBuffer, Problem
from ucxdiag.watch.buffers import describe_buffers, drop_repeats, name_buffer
from ucxdiag.watch.checks.crashes import crashed_in_ucx, find_ucx_crashes_in_buffers
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.checks.races import report_freed_in_flight
from ucxdiag.watch.frames import find_api_call, find_caller_of_ucx, find_user_locations
from ucxdiag.watch.recording import Event, Recording
from ucxdiag.watch.records import Record, RecordType, Use

_PROBLEMS: dict[RecordType, Problem] = {
    "unmapped": "unmapped",
    "read-only": "read-only",
    "overrun": "overrun",
    "wrong-type": "wrong-type",
    "mixed-types": "mixed-types",
}
_MISLABELLED: tuple[RecordType, ...] = ("wrong-type", "mixed-types")


def check_freed_buffers(run: CheckedRun) -> Iterator[Fault]:
    """Report GPU buffers that were freed in flight.

    The race check sees the free itself. Without it, this shows only if UCX comes back to one.
    """
    crashes = [event for event in run.recording.find("crash") if _hit_freed_buffer(event)]
    events = run.recording.find("freed") or crashes
    buffers = drop_repeats(name_buffer(event, "freed-in-flight") for event in events)
    if seen := report_freed_in_flight(run.recording):
        yield seen._replace(buffers=buffers)
    elif buffers:
        evidence = describe_buffers(buffers)
        yield Fault(finding("buffer-in-use", evidence=evidence, confidence="high"), buffers)


def check_bad_buffers(run: CheckedRun) -> Iterator[Fault]:
    """Report the buffers that the program certainly should not have given to UCX."""
    events = [event for event in run.recording.find(*_PROBLEMS) if _is_certainly_bad(event, run)]
    if events:
        yield from _report_events(events, "high")
    elif not run.explained and (buffers := _find_buffers_that_crashed_ucx(run.recording)):
        yield _report_bad_memory(buffers, "high")


def check_suspect_buffers(run: CheckedRun) -> Iterator[Fault]:
    """Report buffers that may do no harm, if nothing else explains a failure.

    A receive may offer more room than it has and never need it, and UCX may not use a wrong type.
    """
    if run.failed and not run.explained:
        events = run.recording.find(*_MISLABELLED)
        if crashed_in_ucx(run.recording):
            overruns = run.recording.find("overrun")
            events += (event for event in overruns if event.record.memory_type != "host")
        yield from _report_events(events, "medium")


def _hit_freed_buffer(event: Event) -> bool:
    """Whether MPI or UCX crashed in a buffer that was GPU memory when given, and is now gone."""
    process, crash = event
    was_too_short = any(short.buffer_contains(crash.fault) for short in process.find("overrun"))
    is_gone = crash.memory_type != "host" and crash.fault_memory_type == "host"
    return is_gone and not was_too_short and find_api_call(crash.frames) is not None


def _caused_crash(record: Record, crash: Record) -> bool:
    if record.type != "overrun":
        return record.buffer_contains(crash.fault)
    # A fault on GPU memory that is there has another cause. CUDA itself reports an overrun with an
    # error, on which UCX aborts.
    if crash.fault is not None:
        return record.buffer_contains(crash.fault) and crash.fault_memory_type == "host"
    place = find_user_locations(record.frames)
    return bool(place) and place == find_user_locations(crash.frames)


def _is_certainly_bad(event: Event, run: CheckedRun) -> bool:
    process, record = event
    if any(_caused_crash(record, crash) for crash in process.find("crash")):
        return True
    if record.type in _MISLABELLED:
        return False
    if record.use == Use.READS:
        # Memory that the CPU cannot reach may be on another maker's GPU, or be mapped on demand.
        return run.failed or record.memory_type != "host"
    return record.use == Use.WRITES and run.failed and record.type != "overrun"


def _name_buffers(events: Iterable[Event]) -> list[NamedBuffer]:
    return drop_repeats(name_buffer(event, _PROBLEMS[event.record.type]) for event in events)


def _report_events(events: list[Event], confidence: str) -> Iterator[Fault]:
    mislabelled = [event for event in events if event.record.type in _MISLABELLED]
    if buffers := _name_buffers(event for event in events if event not in mislabelled):
        yield _report_bad_memory(buffers, confidence)
    if mislabelled:
        yield _report_wrong_types(mislabelled, confidence)


def _report_bad_memory(buffers: list[NamedBuffer], confidence: str) -> Fault:
    found = finding(
        "bad-buffer",
        evidence=describe_buffers(buffers),
        next_step="Check the pointer, the count and the datatype there, and where it is freed.",
        confidence=confidence,
    )
    return Fault(found, buffers)


def _report_wrong_types(events: list[Event], confidence: str) -> Fault:
    buffers = _name_buffers(events)
    by_mpi = all(find_caller_of_ucx(record.frames) == "mpi" for _, record in events)
    kind = "mpi-not-cuda-aware" if by_mpi else "wrong-memory-type"
    return Fault(finding(kind, evidence=describe_buffers(buffers), confidence=confidence), buffers)


def _find_buffers_that_crashed_ucx(recording: Recording) -> list[NamedBuffer]:
    """Return host buffers that looked sound: they were freed later, or have a hole inside."""
    return [
        name_buffer(event, "read-only" if event.record.fault_readable else "unmapped")
        for event in find_ucx_crashes_in_buffers(recording)
        if event.record.fault_memory_type == "host"
    ]
