"""`watch`: one run of the user's command, in which UCX is told the truth, and the verdict on it."""

import asyncio
import os
from collections.abc import Sequence

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.trial import Ending
from ucxdiag.model.watch import NamedBuffer, Watched
from ucxdiag.process import delivery
from ucxdiag.process.runner import Runner
from ucxdiag.text import counted, rank_words, some
from ucxdiag.watch.findings import diagnose, rank_stacks, stack_lines
from ucxdiag.watch.memory_type import misdetected
from ucxdiag.watch.recording import CURE, Recording, Watcher

_REACH = (
    "Every host needs ucxdiag at the same path, and must be able to write to the working directory "
    "or to UCXDIAG_SHARED_DIR. No wrapper or container may drop LD_PRELOAD."
)


async def watch(command: Sequence[str], runner: Runner) -> Watched:
    watcher, ending = Watcher(runner.shared_folder()), None
    change = watcher.prepare(CURE, runner.timeout)
    launch = delivery.to_every_rank(command, os.environ, change, runner.markers)
    try:
        ending = await runner.run_attached(launch.command, launch.environment)
    except asyncio.CancelledError:
        # Stopping a long job is a fair way to end its watch.
        if task := asyncio.current_task():
            task.uncancel()
    return conclude(list(command), await watcher.collect(), ending)


def conclude(command: list[str], recording: Recording, ending: Ending | None) -> Watched:
    """There is no `ending` where the user stopped the run."""
    died = "a process died" if recording.of("signal") else None
    failure = recording.failure(ending) if ending else died
    findings, buffers = diagnose(recording, failed=bool(failure), cured=True)
    stacks, gap = (
        rank_stacks(recording) if ending and ending.status is None else [],
        _gap(recording),
    )
    seen = bool(recording.count("buffers") or recording.of("signal") or stacks)
    wrong = misdetected(recording)
    causes = [one for one in findings if one.severity == "critical"]
    if failure and seen and all(one.id == "memtype-misdetect" for one in causes):
        findings.append(_unexplained(failure, stack_lines(stacks), cured=bool(wrong)))
    status: Status = "ok" if ending and not gap else "unknown"
    if buffers or causes or (failure and seen):
        status = "critical"
    if gap:
        findings.append(gap)
    for one in findings:
        if one.id == "memtype-misdetect":
            one.next_step = ""  # The advice follows.
    return Watched(
        command=command,
        status=status,
        summary=_summary(recording, buffers, failure, stopped=not ending),
        findings=findings,
        program_exit=ending.status if ending else None,
        ranks_watched=len(recording.ranks),
        buffers_checked=recording.count("buffers"),
        gpu_buffers_checked=recording.count("on_gpu"),
        buffers=buffers,
        stacks=stacks,
        advice=_advice(wrong, passed=bool(ending and not failure)) if wrong else [],
    )


def _unexplained(failure: str, stacks: list[str], *, cured: bool) -> Finding:
    why = "even with UCX told the truth" if cured else "but no buffer was seen to be wrong"
    return finding(
        "unrecognised-failure",
        summary=f"The program failed ({failure}), {why}.",
        evidence=stacks,
        next_step="Give its output to `ucxdiag explain`, or run it under `ucxdiag try`.",
    )


def _gap(recording: Recording) -> Finding | None:
    if not recording.ranks:
        summary = "No process was seen to start UCX."
        step = f"If the program does use UCX, it must link to libucp as a shared library. {_REACH}"
    elif not recording.count("buffers"):
        summary = "UCX started, but was given no buffer: the messages, if any, went another way."
        step = "To make Open MPI use UCX, `export OMPI_MCA_pml=ucx`."
    elif missing := recording.unwatched_ranks:
        summary, step = f"Nothing was heard from {rank_words(missing)}.", _REACH
    elif releases := recording.unknown_releases:
        summary = f"What UCX {some(releases)} takes a buffer for cannot be watched."
        step = "`ucxdiag try -- COMMAND` works on any release."
    else:
        return None
    return finding("not-tested", summary=summary, next_step=step, layer="")


def _summary(
    recording: Recording, buffers: list[NamedBuffer], failure: str | None, *, stopped: bool
) -> str:
    """Its first sentence can stand alone."""
    outcome = f"failed ({failure})" if failure else "was stopped" if stopped else "passed"
    if not (checked := recording.count("buffers")):
        return f"Nothing was checked: no buffer was seen to reach UCX. The program {outcome}."
    ranks, on_gpu = counted(len(recording.ranks), "rank"), recording.count("on_gpu")
    if wrong := misdetected(recording):
        text = f"UCX took {counted(len(wrong), 'buffer')} for the wrong type of memory. "
        text += f"It was told the truth, and the program {outcome}."
    elif buffers:
        text = f"The program {outcome}, with {counted(len(buffers), 'buffer')} at fault."
    elif recording.is_whole:
        text = f"The program {outcome}, and UCX took no buffer for the wrong type."
    else:
        text = f"The program {outcome}, but not all of it could be watched."
    text += f" Checked: {'at least ' * bool(failure or stopped)}{counted(checked, 'buffer')} "
    text += f"of {ranks}, {f'{on_gpu:,}' if on_gpu else 'none'} of them on a GPU."
    if opaque := recording.count("opaque"):
        text += f" {opaque:,} more had derived datatypes, which only MPI can read."
    return text


def _advice(buffers: list[NamedBuffer], *, passed: bool) -> list[str]:
    places = some((one.used_at[0] for one in buffers if one.used_at), 4) or "its first use"
    in_python = any(".py:" in place for one in buffers for place in one.used_at)
    call = "ucxdiag.notify_buffer(array)" if in_python else "ucxdiag_notify_buffer(pointer, size)"
    code = f"In the code: call `{call}` once for each such buffer, before {places}."
    if not in_python:
        code += " It is in the library that `ucxdiag guard --path` prints."
    if all(one.problem == "taken-for-host" for one in buffers):
        code += " Or copy the data through a buffer that UCX does recognise."
    return [
        code,
        "Until then: `export UCX_MEMTYPE_CACHE=n` before the launch. That too makes UCX ask the "
        f"driver{'' if passed else ', which was not enough for this run'}. It can slow small host "
        "messages several times over, and was not tried here: `ucxdiag try --guard -- COMMAND` "
        "tests it, and a cheaper cure.",
    ]
