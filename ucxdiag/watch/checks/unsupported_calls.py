"""The check for calls in which UCX uses the CPU on GPU memory without looking up its type."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.watch.buffers import describe_buffers, name_buffer
from ucxdiag.watch.checks.crashes import find_ucx_crashes_in_buffers
from ucxdiag.watch.checks.interface import CheckedRun, Fault


def check_unsupported_calls(run: CheckedRun) -> Iterator[Fault]:
    """Report a crash of UCX on a GPU buffer that no wrong look-up accounts for."""
    # In an unknown release libwatch cannot see the look-ups, so their absence proves nothing.
    if run.explained or run.recording.unknown_releases:
        return
    buffers = [
        name_buffer(event, "not-looked-up")
        for event in find_ucx_crashes_in_buffers(run.recording)
        if event.record.fault_memory_type != "host"
    ]
    if buffers:
        found = finding(
            "gpu-op-unsupported",
            summary="UCX does not look at the type of a buffer in this call, so no cache setting "
            "helps.",
            evidence=describe_buffers(buffers),
            next_step="Use a newer UCX, or copy through a host buffer for this call.",
            layer="UCX",
            confidence="medium",
        )
        yield Fault(found, buffers)
