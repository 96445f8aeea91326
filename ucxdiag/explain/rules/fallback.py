"""What to say when no known fault fits: not UCX, not recognised, or no failure at all."""

from collections.abc import Iterator

from ucxdiag.explain.events import Line, Log
from ucxdiag.explain.patterns import ERRORS
from ucxdiag.explain.rules.candidate import (
    LIKELY,
    PLAUSIBLE,
    POSSIBLE,
    STATED,
    STRONG,
    Candidate,
    on_messages,
)
from ucxdiag.explain.rules.crash import Crash

#: Below every named cause that is at least plausible, above those that are merely possible.
_FALLBACK = 50
_OF_COMMUNICATION = ("ucx-error", "mpi-error", "peer-gone")
_OF_THE_PROGRAM = ("exception", "error", "wrong-data")
_FAILURES = (
    *(kind for kind in ERRORS if kind != "sanitizer-context"),
    *_OF_COMMUNICATION,
    *_OF_THE_PROGRAM,
    "segfault",
    "ended",
)


def from_messages(log: Log) -> Iterator[Candidate]:
    for candidate in on_messages(log, "not-ucx", STATED - 5, "host-no-memory"):
        if not log.has("gpu-no-memory"):
            candidate.layer = "application"
            candidate.summary = "The job ran out of host memory. That is not a fault of UCX."
            candidate.next_step = (
                "Ask for more memory (Slurm: `--mem`) or run fewer ranks on each node. "
                "`sacct -j JOB -o MaxRSS,ReqMem` shows what the job used."
            )
            yield candidate
    if not failed(log):
        return
    if log.has(*_OF_COMMUNICATION):
        yield from _failed_in_communication(log)
    elif (first := log.first(*_OF_THE_PROGRAM)) and not _crashed_before(log, first.order):
        yield _own_error(log, PLAUSIBLE - 1 if log.has("gpu") else LIKELY - 12)
    elif any(trace.signal for trace in log.traces):
        return
    elif log.has("time-limit", "hang") or log.timed_out:
        yield Candidate(
            "not-ucx"
            if not log.has("ucx", "hang") and not log.timed_out
            else "unrecognised-failure",
            _FALLBACK,
            log.lines("time-limit", "hang"),
            summary="The job hung or ran out of time, and the log does not show where.",
            next_step="If it was making progress, give it more time. If not, take a stack from a "
            "stuck rank with `gdb -p PID -batch -ex 'thread apply all bt'` and explain that.",
            layer="",
        )
    else:
        yield unexplained(log)


def from_crash(log: Log, crash: Crash) -> Iterator[Candidate]:
    signal, site = crash.signal, crash.site
    evidence = crash.evidence()
    if site is None:
        wild = signal.reason in ("unmapped", "protection") and not log.has(*_OF_COMMUNICATION)
        candidate = _no_evidence(log, evidence)
        candidate.score += 2 if wild else -10 if signal.reason == "forbidden" else 0
        yield candidate
    elif site.owner in ("ucx", "mpi") or (
        site.owner == "cuda" and crash.passes_through("ucx", "mpi")
    ):
        if signal.reason == "unmapped" and (
            crash.in_copy or crash.find("am_short|_pack|_unpack", 4)
        ):
            yield Candidate(
                "not-ucx",
                PLAUSIBLE + 2,
                evidence,
                crash.order,
                summary="MPI or UCX was copying a buffer that does not exist. The application "
                "probably passed a null or freed pointer, or too large a count.",
                next_step="Check the buffer and the count of the MPI call in the backtrace.",
            )
        yield _unrecognised_crash(crash)
    elif site.style == "python":
        talking = log.has("mpi", "ucx")
        yield Candidate(
            "not-ucx",
            POSSIBLE + 5 if talking and log.has("gpu") else _FALLBACK if talking else PLAUSIBLE + 5,
            evidence,
            crash.order,
            summary="Python crashed in native code that the application called. Nothing in the "
            "log points at UCX.",
            next_step="See what the innermost Python line calls. If it is MPI, run again with "
            "`export UCX_HANDLE_ERRORS=bt` to get the native frames.",
        )
    else:
        # An abort follows some error, and that error says more than the frames do.
        score = PLAUSIBLE - 2 if signal.name == "SIGABRT" else LIKELY + 2
        if crash.passes_through("ucx"):
            score = PLAUSIBLE - 2
        where = site.function[:60] or site.place.rpartition("/")[2][:60]
        summary = (
            f"The crash is in the application or a library that it uses ({where}), not in UCX."
        )
        if signal.caught_by_ucx:
            summary += " UCX prints a backtrace for any crash in a process that has loaded it."
        yield Candidate("not-ucx", score, evidence, crash.order, summary=summary)


def failed(log: Log) -> bool:
    return bool(log.status or log.timed_out or _first_failure(log))


def unexplained(log: Log) -> Candidate:
    """The last resort, so that a failure never passes for a warning or for no fault."""
    candidate = _no_evidence(log, _first_failure(log))
    if (log.has("killed") and not log.has("segfault")) or log.status in (-9, 137):
        candidate.next_step = (
            "It was killed from outside, most often for using too much host memory. Check "
            "`dmesg | grep -i oom` on the node, or `sacct -j JOB -o State,MaxRSS,ReqMem`."
        )
    return candidate


def no_fault(log: Log) -> Candidate:
    harmless = log.lines("leftover", "sanitizer-context", "harmless")
    unknown = log.lines("ucx-warning", "trouble")
    candidate = Candidate("no-fault", LIKELY if unknown else STRONG, harmless + unknown)
    if unknown:
        candidate.summary = "The log shows no failure, only complaints that match no known fault."
    elif harmless:
        candidate.summary = "The log shows no failure. These messages are harmless."
    if log.has("leftover"):
        candidate.next_step = (
            "Nothing needs fixing in UCX. To quiet it, complete or cancel every request, and "
            "receive every message, before MPI_Finalize."
        )
    return candidate


def _first_failure(log: Log) -> list[Line]:
    if first := log.first(*_FAILURES):
        return [first.line]
    for trace in log.traces:
        if trace.signal:
            return trace.signal.lines or [frame.line for frame in trace.frames[:1]]
        if len(trace.frames) > 1:
            return [trace.frames[0].line]
    # Ranks tear each other's debug lines, and the scraps read like complaints.
    if (trouble := log.latest.get("trouble")) and not log.has("ucx-debugging"):
        finished = log.latest.get("finished")
        if log.status != 0 and not (finished and finished.order > trouble.order):
            return log.lines("trouble")
    return []


def _crashed_before(log: Log, order: int) -> bool:
    return any(trace.signal and trace.order < order for trace in log.traces)


def _own_error(log: Log, score: int) -> Candidate:
    first = log.first("exception") or log.first(*_OF_THE_PROGRAM)
    assert first
    return Candidate(
        "not-ucx",
        score,
        [first.line],
        first.order,
        summary="The application stopped with an error of its own, and nothing points at UCX.",
        next_step="Start from this error.",
    )


def _failed_in_communication(log: Log) -> Iterator[Candidate]:
    first = log.first(*_OF_COMMUNICATION)
    assert first
    exception = log.first("exception")
    if exception and exception.order < first.order:
        yield _own_error(log, PLAUSIBLE + 2)
    if log.has("mpi-misuse"):
        yield Candidate(
            "not-ucx",
            # Cray MPICH also says "invalid count" after a CUDA error.
            PLAUSIBLE + 4,
            log.lines("mpi-misuse"),
            summary="The application called MPI with wrong arguments. UCX plays no part.",
            next_step="Check the counts, ranks and handles of the call that the error names.",
        )
    if log.has("mpi-io") and not log.has("ucx-error", "peer-gone"):
        yield Candidate(
            "not-ucx",
            PLAUSIBLE + 4,
            log.lines("mpi-io"),
            summary="MPI failed while working on a file (MPI-IO), and nothing points at UCX.",
            next_step="Check the file's path, permissions and quota, and the file system.",
            layer="",
        )
    candidate = Candidate("unrecognised-failure", _FALLBACK + 1, [first.line], first.order)
    if first.line in log.lines("peer-gone"):
        candidate.summary = "A peer went away. This is the aftermath; its cause is not in this log."
        candidate.next_step = "Explain the logs of all ranks or workers together with this one."
    yield candidate


def _no_evidence(log: Log, evidence: list[Line]) -> Candidate:
    """The job died, and the log does not say where."""
    inside = (f for trace in log.traces if not trace.signal for f in trace.frames)
    near = (
        log.has(*_OF_COMMUNICATION)
        or (log.has("gpu") and log.has("mpi", "ucx"))
        or any(frame.owner in ("ucx", "mpi") for frame in inside)
    )
    summary = "The job failed, and the log does not show why."
    if not near:
        summary += " Nothing in it points at UCX rather than the application."
    if not evidence:
        summary = "The program failed, and its output does not say why."
    return Candidate(
        "unrecognised-failure" if near or not evidence else "not-ucx",
        _FALLBACK - 1,
        evidence,
        summary=summary,
        next_step="For a backtrace, run again with `export UCX_HANDLE_ERRORS=bt` "
        "and keep standard error. `ucxdiag try -- COMMAND` shows whether any UCX setting matters.",
        layer="",
    )


def _unrecognised_crash(crash: Crash) -> Candidate:
    hcoll = crash.find("hcoll")
    candidate = Candidate("unrecognised-failure", _FALLBACK, crash.evidence(hcoll), crash.order)
    if hcoll:
        candidate.layer = "MPI"
        candidate.summary = "The crash is in HCOLL, Open MPI's add-on for collective operations."
        candidate.next_step = "Run again with `export OMPI_MCA_coll_hcoll_enable=0`."
    return candidate
