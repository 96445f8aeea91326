"""From what libwatch saw in one run to findings. `watch` and `try` share them."""

from collections.abc import Iterator
from typing import NamedTuple

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.watch import NamedBuffer, RankStack
from ucxdiag.text import rank_words, signal_name, size_words
from ucxdiag.watch.memory_type import (
    bad_buffers,
    buffer_lines,
    given_to_blind_ucx,
    misdetected,
    not_looked_up,
    where,
)
from ucxdiag.watch.recording import Recording, Seen
from ucxdiag.watch.source_lines import entry_point, innermost_owner, users_places, whole_stack

#: From this release on, UCX finds a context for a thread that has none.
_FINDS_A_CONTEXT = (1, 19)
_MOST_LINES = 8


class Diagnosis(NamedTuple):
    #: What was observed to be wrong, the likeliest cause of a failure first.
    findings: list[Finding]
    buffers: list[NamedBuffer]


def diagnose(recording: Recording, *, failed: bool, cured: bool) -> Diagnosis:
    """Where UCX was told the truth (`cured`), a buffer that it missed explains no failure."""
    bad, wrong = bad_buffers(recording, failed=failed), misdetected(recording)
    blind = given_to_blind_ucx(recording)
    findings = []
    if bad:
        step = "Check the pointer, the count and the datatype there, and where it is freed."
        lines = buffer_lines(bad)
        findings.append(finding("bad-buffer", evidence=lines, next_step=step, confidence="high"))
    if blind:
        findings.append(_blindness(recording, blind))
    if wrong:
        findings.append(_misdetection(recording, wrong))
    findings += _no_context(recording)
    explained = any(
        one.severity == "critical" and not (cured and one.id == "memtype-misdetect")
        for one in findings
    )
    touched = [] if explained or recording.unknown_releases else not_looked_up(recording)
    if touched:
        summary = (
            "UCX does not look at the type of a buffer in this call, so no cache setting helps."
        )
        step = "Use a newer UCX, or copy through a host buffer for this call."
        findings.append(
            finding(
                "gpu-op-unsupported",
                summary=summary,
                evidence=buffer_lines(touched),
                next_step=step,
                layer="UCX",
                confidence="medium",
            )
        )
    findings += _crashes(recording, explained=explained or bool(touched))
    findings += _deadlock(recording)
    findings.sort(key=lambda one: one.severity != "critical")
    return Diagnosis(findings, [*bad, *blind, *wrong, *touched])


def died_of_misdetection(recording: Recording) -> bool:
    """Whether UCX took GPU memory for the host's, and then crashed or aborted."""
    missed = any(one.actual == "cuda" for one in misdetected(recording))
    return missed and any(innermost_owner(one.frames) == "ucx" for _, one in recording.of("crash"))


def _misdetection(recording: Recording, buffers: list[NamedBuffer]) -> Finding:
    evidence = buffer_lines(buffers)
    if recording.of("more"):
        evidence.append("More came from the same places or allocations than are listed.")
    summary = "UCX took a GPU buffer for host memory, since its hooks missed the allocation."
    harmless = all(one.actual == "cuda-managed" for one in buffers)
    if harmless:
        summary = "UCX took managed memory for host memory. The CPU can reach it, but slowly."
    elif all(one.problem == "taken-for-gpu" for one in buffers):
        summary = "UCX took a host buffer for GPU memory, since its hooks missed a release."
    return finding(
        "memtype-misdetect",
        summary=summary,
        evidence=evidence,
        severity="warning" if harmless else None,
        confidence="high",
    )


def _blindness(recording: Recording, buffers: list[NamedBuffer]) -> Finding:
    ucx = next(one for process, one in recording.of("ucx") if process.rank == buffers[0].rank)
    if not ucx.allows_cuda:
        kind, reason = "cuda-copy-missing", f"Its UCX read UCX_TLS={ucx.setting['UCX_TLS']}."
    elif ucx.has_cuda_module:
        kind, reason = "ucx-no-cuda", f"{ucx.library} has CUDA modules, but they did not start."
    else:
        kind, reason = "ucx-no-cuda", f"{ucx.library} loaded no CUDA module."
    return finding(kind, evidence=[*buffer_lines(buffers), reason], confidence="high")


def _no_context(recording: Recording) -> Iterator[Finding]:
    if not (sends := recording.of("no-context")):
        return
    evidence = _by_rank(
        (
            process.rank,
            f"a thread with no context gave {entry_point(one.frames) or one.call} "
            f"GPU memory {where(users_places(one.frames))}",
        )
        for process, one in sends
    )
    versions = {ucx.version for process, _ in sends for ucx in process.of("ucx")}
    if versions and all(tuple(map(int, one.split("."))) >= _FINDS_A_CONTEXT for one in versions):
        summary = "A thread with no CUDA context passed GPU memory. This UCX finds one for it."
        step = "For UCX before 1.19, call cudaSetDevice in every thread that communicates."
        yield finding(
            "no-cuda-context", summary=summary, evidence=evidence, next_step=step, severity="info"
        )
    else:
        summary = (
            "A thread with no CUDA context passed GPU memory. Before 1.19, UCX may then crash, or "
            "deliver wrong data with no error."
        )
        yield finding("no-cuda-context", summary=summary, evidence=evidence, confidence="medium")


def _crashes(recording: Recording, *, explained: bool) -> Iterator[Finding]:
    """A crash outside UCX is a fault of its own, whatever else was found."""
    kinds: dict[str, list[Seen]] = {}
    for seen in recording.of("crash"):
        frames = seen.record.frames
        if not any(frame.owner in ("mpi", "ucx", "cuda") for frame in frames):
            kinds.setdefault("not-ucx", []).append(seen)
        elif seen.record.fault_memory and innermost_owner(frames) == "mpi":
            kinds.setdefault("mpi-not-cuda-aware", []).append(seen)
        elif not explained:
            kinds.setdefault("unrecognised-failure", []).append(seen)
    # One rank's death often makes MPI or UCX abort another.
    for kind in sorted(kinds.keys() - {"unrecognised-failure"}) or kinds:
        evidence = _by_rank((seen.process.rank, _crash_words(seen)) for seen in kinds[kind])
        summary, step = _CRASHES[kind]
        confidence = "low" if kind == "unrecognised-failure" else "medium"
        yield finding(
            kind, summary=summary, next_step=step, evidence=evidence, confidence=confidence
        )


_CRASHES = {
    "not-ucx": (
        "The program crashed outside MPI and UCX.",
        "Debug the application itself, starting from that line.",
    ),
    "mpi-not-cuda-aware": (
        "MPI itself used the CPU on GPU memory: its GPU support is missing, switched off, or does "
        "not cover this call. UCX settings do not change that.",
        None,
    ),
    "unrecognised-failure": (
        "The program crashed inside MPI, UCX or CUDA, and no buffer that was seen explains it.",
        "`ucxdiag try -- COMMAND` shows whether any UCX setting matters.",
    ),
}


def _crash_words(seen: Seen) -> str:
    crash = seen.record
    words = signal_name(crash.number)
    if crash.fault is not None:
        words += " on GPU memory" if crash.fault_memory else f" on address {crash.fault:#x}"
    call = entry_point(crash.frames)
    return f"{words}{f' in {call}' if call else ''} {where(users_places(crash.frames))}"


def _stuck(recording: Recording) -> list[Seen]:
    """One process for each rank: that which uses UCX, or else the one that its wrappers started."""
    ordered = sorted(recording.of("stuck"), key=lambda one: (one[0].is_watched, one[0].started))
    by_rank = {seen.process.rank: seen for seen in ordered}
    return [by_rank[rank] for rank in sorted(by_rank)]


def rank_stacks(recording: Recording) -> list[RankStack]:
    return [
        RankStack(
            rank=process.rank,
            host=process.host,
            call=entry_point(record.frames),
            at=users_places(record.frames),
            stack=whole_stack(record.frames),
        )
        for process, record in _stuck(recording)
    ]


def stack_lines(stacks: list[RankStack]) -> list[str]:
    return _by_rank(
        (one.rank, f"stopped {f'in {one.call}' if one.call else 'outside MPI'} {where(one.at)}")
        for one in stacks
    )


def is_deadlocked(recording: Recording) -> bool:
    """Every rank waits after a send, and none has ever posted a receive that could take one."""
    stuck = [seen.record for seen in _stuck(recording)]
    return (
        recording.is_whole
        and len(stuck) == len(recording.ranks)
        and all(entry_point(one.frames) for one in stuck)
        and min(one.sending for one in stuck) > max(one.largest_receive for one in stuck)
    )


def _deadlock(recording: Recording) -> Iterator[Finding]:
    if is_deadlocked(recording):
        size = size_words(min(seen.record.sending for seen in _stuck(recording)))
        reason = f"Each is sending {size} or more, and no rank has posted a receive that large."
        evidence = [*stack_lines(rank_stacks(recording)), reason]
        yield finding("send-deadlock", evidence=evidence, confidence="high")


def _by_rank(sayings: Iterator[tuple[int, str]]) -> list[str]:
    """Ranks that did the same share a line. The rarest come first, as the likeliest culprits."""
    ranks: dict[str, set[int]] = {}
    for rank, words in sayings:
        ranks.setdefault(words, set()).add(rank)
    rarest = sorted(ranks, key=lambda words: len(ranks[words]))
    lines = [f"{rank_words(ranks[words]).capitalize()}: {words}." for words in rarest]
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"And {more:,} more."] * (more > 0)
