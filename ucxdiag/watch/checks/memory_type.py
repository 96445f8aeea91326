"""The check that UCX takes each buffer for the type of memory that the driver says it is."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.watch import NamedBuffer
from ucxdiag.text import join_names
from ucxdiag.watch.buffers import describe_buffers, drop_repeats, name_buffer
from ucxdiag.watch.checks.crashes import crashed_in_ucx
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.frames import find_user_frames
from ucxdiag.watch.recording import Recording, is_off
from ucxdiag.watch.records import Process

#: The finding for a buffer that UCX's memory type cache has wrong.
MISDETECT = "memtype-misdetect"


def check_memory_type(run: CheckedRun) -> Iterator[Fault]:
    """Report GPU buffers given to a UCX without CUDA, and buffers that UCX's cache has wrong."""
    if buffers := _find_buffers_without_cuda_support(run.recording):
        yield Fault(_report_missing_cuda_support(run.recording, buffers), buffers)
    if buffers := find_misdetected_buffers(run.recording):
        yield Fault(_report_misdetection(run.recording, buffers), buffers)


def find_misdetected_buffers(recording: Recording) -> list[NamedBuffer]:
    """Return the buffers whose allocation or release UCX's hooks missed."""
    missed = [name_buffer(event, "taken-for-host") for event in recording.find("missed")]
    stale = [name_buffer(event, "taken-for-gpu") for event in recording.find("stale")]
    return drop_repeats(missed + stale)


def died_of_misdetection(recording: Recording) -> bool:
    """Whether UCX took GPU memory for host memory, and then crashed or aborted."""
    missed = any(buffer.actual == "cuda" for buffer in find_misdetected_buffers(recording))
    return missed and crashed_in_ucx(recording)


def advise_on_misdetection(recording: Recording, *, passed: bool) -> list[str]:
    """Return what to change in the code for any misdetected buffers, and what to set until then.

    `passed` says whether the run passed with libwatch correcting UCX.
    """
    if not (buffers := find_misdetected_buffers(recording)):
        return []
    if _has_hooks_switched_off(recording):
        return ["UCX's hooks are switched off. Switch them on with `unset UCX_MEM_EVENTS`."]
    places = (
        join_names((buffer.used_at[0] for buffer in buffers if buffer.used_at), 4)
        or "its first use"
    )
    in_python = any(
        frame.file.endswith(".py")
        for _, record in recording.find("missed", "stale")
        for frame in find_user_frames(record.frames)
    )
    call = "ucxdiag.notify_buffer(array)" if in_python else "ucxdiag_notify_buffer(pointer, size)"
    code = f"In the code, call `{call}` once for each such buffer, before {places}."
    if not in_python:
        code += " It is in the library that `ucxdiag guard --path` prints."
    if all(buffer.problem == "taken-for-host" for buffer in buffers):
        code += " Or copy the data through a buffer that UCX does recognise."
    return [
        code,
        "Until then, `export UCX_MEMTYPE_CACHE=n` before the launch also makes UCX ask the driver"
        f"{'' if passed else ', though that was not enough for this run'}. Cost: with that "
        "variable, small host messages can take several times as long. To test it, and a cheaper "
        "cure: `ucxdiag try --guard -- COMMAND`.",
    ]


def _has_hooks_switched_off(recording: Recording) -> bool:
    return any(is_off(ucx.variable.get("UCX_MEM_EVENTS", "")) for _, ucx in recording.find("ucx"))


def _report_misdetection(recording: Recording, buffers: list[NamedBuffer]) -> Finding:
    evidence = describe_buffers(buffers)
    if recording.find("more"):
        evidence.append("More came from the same places or allocations than are listed.")
    only_managed = all(buffer.actual == "cuda-managed" for buffer in buffers)
    if only_managed:
        summary = "UCX took managed memory for host memory. The CPU can reach it, but slowly."
    elif all(buffer.problem == "taken-for-gpu" for buffer in buffers):
        summary = "UCX took a host buffer for GPU memory, since its hooks missed a release."
    else:
        summary = "UCX took a GPU buffer for host memory, since its hooks missed the allocation."
    return finding(
        MISDETECT,
        summary=summary,
        evidence=evidence,
        severity="warning" if only_managed else None,
        confidence="high",
    )


def _find_buffers_without_cuda_support(recording: Recording) -> list[NamedBuffer]:
    # Managed memory needs no CUDA support, since the CPU can reach it.
    return [
        name_buffer(event, "taken-for-host")
        for event in recording.find("first-on-gpu")
        if event.record.memory_type == "cuda" and _lacks_cuda_support(event.process)
    ]


def _lacks_cuda_support(process: Process) -> bool:
    contexts = process.find("ucx")
    return bool(contexts) and not any(ucx.supports_cuda for ucx in contexts)


def _report_missing_cuda_support(recording: Recording, buffers: list[NamedBuffer]) -> Finding:
    ucx = next(ucx for process, ucx in recording.find("ucx") if process.rank == buffers[0].rank)
    if not ucx.tls_allows_cuda_copy:
        kind, reason = "cuda-copy-missing", f"Its UCX read UCX_TLS={ucx.setting['UCX_TLS']}."
    elif ucx.has_cuda_module:
        kind, reason = "ucx-no-cuda", f"{ucx.library} has CUDA modules, but they did not start."
    else:
        kind, reason = "ucx-no-cuda", f"{ucx.library} loaded no CUDA module."
    return finding(kind, evidence=[*describe_buffers(buffers), reason], confidence="high")
