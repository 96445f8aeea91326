"""The check that says in whose code a process crashed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.frames import list_stack_libraries
from ucxdiag.model.stack_libraries import COLLECTIVE_LIBRARIES, advise_switches
from ucxdiag.text import signal_name
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.evidence import TRY_SETTINGS, describe_by_rank, describe_locations
from ucxdiag.watch.frames import find_api_call, find_responsible_owner, find_user_locations
from ucxdiag.watch.recording import Event, Recording
from ucxdiag.watch.records import Record


class _Cause(NamedTuple):
    finding_id: str
    summary: str
    #: None leaves it to the catalogue.
    next_step: str | None
    confidence: str
    #: None leaves it to the catalogue.
    layer: str | None = None


_IN_THE_PROGRAM = _Cause(
    "not-ucx",
    "The program crashed outside MPI and UCX.",
    "Debug the application itself, starting from that line.",
    "medium",
)
_MPI_TOUCHED_GPU_MEMORY = _Cause(
    "mpi-not-cuda-aware",
    "MPI itself used the CPU on GPU memory: its GPU support is missing, switched off, or does "
    "not cover this call. UCX settings do not change that.",
    None,
    "medium",
)
_UNSUPPORTED_OPERATION = _Cause(
    "gpu-op-unsupported",
    "MPI used the CPU on GPU memory, as even a CUDA-aware one does in this operation. No UCX "
    "setting changes that.",
    "Use the blocking call (MPI_Allreduce for MPI_Iallreduce) or send and receive, or copy through "
    "a host buffer for this call.",
    "medium",
)


def check_crashes(run: CheckedRun) -> Iterator[Fault]:
    """Report crashes that are faults of their own, and others only if nothing explains them."""
    crashes: dict[_Cause, list[Event]] = defaultdict(list)
    for event in run.recording.find("crash"):
        crashes[_find_cause(event.record)].append(event)
    # One rank's death often makes MPI or UCX abort another.
    known = [cause for cause in crashes if cause.confidence != "low"]
    for cause in sorted(known if known or run.explained else crashes, key=lambda cause: cause[:2]):
        found = finding(
            cause.finding_id,
            summary=cause.summary,
            next_step=cause.next_step,
            evidence=describe_by_rank(
                (process.rank, _describe_crash(crash)) for process, crash in crashes[cause]
            ),
            confidence=cause.confidence,
            layer=cause.layer,
        )
        yield Fault(found)


def crashed_in_ucx(recording: Recording) -> bool:
    """Whether any process crashed or aborted in UCX's code."""
    return any(_is_in_ucx(crash) for _, crash in recording.find("crash"))


def find_ucx_crashes_in_buffers(recording: Recording) -> list[Event]:
    """Return the crashes in which UCX faulted on an address inside a buffer that it was given."""
    return [
        event
        for event in recording.find("crash")
        if _is_in_ucx(event.record) and event.record.buffer_contains(event.record.fault)
    ]


def _is_in_ucx(crash: Record) -> bool:
    return find_responsible_owner(crash.frames) == "ucx"


def _is_in_cpu_only_call(crash: Record) -> bool:
    """Whether the crash is in a call that even a CUDA-aware MPI carries out on the CPU."""
    # Imported late: few runs get here, and `explain` is slow to import.
    from ucxdiag.explain.knowledge import MESSAGES

    pattern = MESSAGES.frames["cpu-only-frame"].pattern
    return any(re.search(pattern, frame.function) for frame in crash.frames)


def _find_cause(crash: Record) -> _Cause:
    libraries = list_stack_libraries(("", frame.library) for frame in crash.frames)
    # UCX may be linked into the program, or be seen only as our hook on one of its calls.
    if not (libraries or any(frame.owner in ("mpi", "ucx", "cuda") for frame in crash.frames)):
        return _IN_THE_PROGRAM
    switch = advise_switches(libraries)
    in_mpi = find_responsible_owner(crash.frames) == "mpi"
    if crash.fault_memory_type != "host" and in_mpi and not switch:
        return _UNSUPPORTED_OPERATION if _is_in_cpu_only_call(crash) else _MPI_TOUCHED_GPU_MEMORY
    name = libraries[0].name if libraries else "MPI, UCX or CUDA"
    collective = next((one.name for one in libraries if one.name in COLLECTIVE_LIBRARIES), None)
    return _Cause(
        "collective-library-crash" if collective else "unrecognised-failure",
        f"The program crashed in {name} or in code that it called, and no buffer that was seen "
        "explains it.",
        f"{switch} {TRY_SETTINGS}".strip(),
        "low",
        collective or (name if libraries else None),
    )


def _describe_crash(crash: Record) -> str:
    parts = [signal_name(crash.number)]
    if crash.fault is not None:
        on_gpu = crash.fault_memory_type != "host"
        parts.append("on GPU memory" if on_gpu else f"on address {crash.fault:#x}")
    if call := find_api_call(crash.frames):
        parts.append(f"in {call}")
    parts.append(describe_locations(find_user_locations(crash.frames)))
    return " ".join(parts)
