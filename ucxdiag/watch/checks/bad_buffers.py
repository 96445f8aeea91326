"""The check for the program's own bad buffers: null, freed, read-only or too short."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.watch import NamedBuffer, Problem
from ucxdiag.watch.buffers import describe_buffers, drop_repeats, name_buffer
from ucxdiag.watch.checks.crashes import crashed_in_ucx, find_ucx_crashes_in_buffers
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.recording import Event, Recording
from ucxdiag.watch.records import RecordType, Use

_PROBLEMS: dict[RecordType, Problem] = {
    "unmapped": "unmapped",
    "read-only": "read-only",
    "overrun": "overrun",
}


def check_bad_buffers(run: CheckedRun) -> Iterator[Fault]:
    """Report the buffers that the program certainly should not have given to UCX."""
    recorded = drop_repeats(
        name_buffer(event, _PROBLEMS[event.record.type])
        for event in run.recording.find(*_PROBLEMS)
        if _is_certainly_bad(event, run)
    )
    if buffers := recorded or _find_buffers_that_crashed_ucx(run.recording):
        step = "Check the pointer, the count and the datatype there, and where it is freed."
        evidence = describe_buffers(buffers)
        yield Fault(
            finding("bad-buffer", evidence=evidence, next_step=step, confidence="high"), buffers
        )


def _is_certainly_bad(event: Event, run: CheckedRun) -> bool:
    process, record = event
    if any(record.buffer_contains(crash.fault) for crash in process.find("crash")):
        return True
    on_gpu = record.memory_type != "host"
    if record.use == Use.READS:
        # Memory that the CPU cannot reach may be on another maker's GPU, or be mapped on demand.
        return run.failed or on_gpu
    if record.use == Use.WRITES and run.failed:
        # A receive may offer more room than it has and never need it.
        return record.type != "overrun" or (on_gpu and crashed_in_ucx(run.recording))
    return False


def _find_buffers_that_crashed_ucx(recording: Recording) -> list[NamedBuffer]:
    """Return host buffers that looked sound: they were freed later, or have a hole inside."""
    return [
        name_buffer(event, "read-only" if event.record.fault_readable else "unmapped")
        for event in find_ucx_crashes_in_buffers(recording)
        if event.record.fault_memory_type == "host"
    ]
