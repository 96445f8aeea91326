"""Whether a condition of the rules holds for a log, and on which lines."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ucxdiag.explain.complaints import LIBRARY_ERRORS
from ucxdiag.explain.crash import Crash, is_idle
from ucxdiag.explain.events import Frame, Line, Log, Message
from ucxdiag.explain.knowledge import MESSAGES, RULES
from ucxdiag.model.frames import Owner, is_libucs
from ucxdiag.model.releases import FACTS
from ucxdiag.model.stack_libraries import COLLECTIVE_LIBRARIES
from ucxdiag.model.tls import allows_cuda_copy

#: These report the end of a process, or the program's own verdict that it failed.
_DEATHS = ("exception", "error", "segfault", "ended", "own-no-go")
_FAILURES = (
    *(name for name in MESSAGES.errors if name != "sanitizer-context"),
    *LIBRARY_ERRORS,
    *_DEATHS,
)
#: A run has outlived a complaint if it prints this many more lines, or these few with its progress.
_MANY_LINES, _FEW_LINES = 30, 3
_NEVER = 1 << 62


class Evidence(NamedTuple):
    """What shows that a fact or a condition holds."""

    lines: tuple[Line, ...] = ()
    #: When it happened, as `Message.order`. Facts about the whole job come last.
    order: int = _NEVER
    #: Whether the program printed it as a mere warning.
    is_only_warning: bool = False


class Facts:
    """Tests the rules' conditions against a log and one of its crashes."""

    def __init__(self, log: Log, crash: Crash | None) -> None:
        self.log, self.crash = log, crash
        self._known: dict[str, Evidence | None] = {}

    def test(self, condition: str) -> Evidence | None:
        """Return the evidence for a condition, or None if it fails. rules.toml has the syntax."""
        found = []
        for term in condition.split():
            evidence = self._merge(map(self.fact, term.lstrip("!?").split("|")))
            if evidence is not None:
                if term.startswith("!"):
                    return None
                found.append(evidence)
            elif not term.startswith(("!", "?")):
                return None
        lines = tuple(line for evidence in found for line in evidence.lines)
        return found[0]._replace(lines=lines) if found else Evidence(lines)

    def fact(self, name: str) -> Evidence | None:
        """Return the evidence for one named fact, or None if it does not hold."""
        if name not in self._known:
            self._known[name] = self._look_up(name)
        return self._known[name]

    @staticmethod
    def _merge(candidates: Iterable[Evidence | None]) -> Evidence | None:
        """Return the evidence that at least one of several alternatives holds."""
        holding = [evidence for evidence in candidates if evidence is not None]
        if not holding:
            return None
        return Evidence(
            tuple(line for evidence in holding for line in evidence.lines),
            min(evidence.order for evidence in holding),
            all(evidence.is_only_warning for evidence in holding),
        )

    def _look_up(self, name: str) -> Evidence | None:
        log, crash = self.log, self.crash
        if name in RULES.facts:
            return self._merge(map(self.test, RULES.facts[name]))
        if name in LOG_FACTS:
            return _as_evidence(LOG_FACTS[name](self))
        if name in CRASH_FACTS:
            return _as_evidence(CRASH_FACTS[name](crash)) if crash else None
        if frames := MESSAGES.frames.get(name):
            return _as_evidence(crash.find(frames.pattern, frames.depth)) if crash else None
        if setting := MESSAGES.settings.get(name):
            return _as_evidence(_find_setting_lines(log, setting.names, setting.value))
        if name in FACTS:
            shown = log.find_releases("UCX")
            return _as_evidence(bool(shown) and all(map(FACTS[name].holds_for, shown)))
        if name in MESSAGES.job:
            return _as_evidence(log.has(name))
        # An error that was printed as a warning counts only if the job did fail.
        messages = (
            message
            for message in log.messages.get(name, [])
            if not message.is_only_warning or self.fact("failed")
        )
        return _as_evidence(
            min(messages, key=lambda message: message.is_only_warning, default=None)
        )


#: What a fact's function may return. Anything false means that the fact does not hold.
FactResult = Evidence | Message | Frame | list[Line] | bool | None


def _as_evidence(found: FactResult) -> Evidence | None:
    if isinstance(found, Evidence):
        return found
    if isinstance(found, Message):
        return Evidence((found.line,), found.order, found.is_only_warning)
    if isinstance(found, Frame):
        return Evidence((found.line,))
    return Evidence(tuple(found) if isinstance(found, list) else ()) if found else None


def _find_setting_lines(log: Log, names: list[str], values: str) -> list[Line]:
    """Return the lines that give one of the variables a matching value, unless UCX ignored it."""
    ignored = " ".join(message.matched for message in log.messages.get("unused-variable", []))
    shown = (
        log.settings[name] for name in names if name in log.settings and name.lower() not in ignored
    )
    return [line for value, line in shown if re.fullmatch(values, value.lower())]


def _find_first_error(log: Log) -> Message | None:
    errors = (
        message
        for name in _FAILURES
        for message in log.messages.get(name, [])
        if not message.is_only_warning
    )
    return min(errors, key=lambda message: message.order, default=None)


def _started_despite_errors(log: Log) -> bool:
    """Whether the libraries complained only before the program's first result, and nothing died.

    UCX and MPI try every device as they start, and go on without those that fail.
    """
    first_result = log.first("result")
    if not first_result or log.has(*_DEATHS, "nixl") or log.traces or log.status or log.timed_out:
        return False
    return all(
        error.order < first_result.order and error.line.file == first_result.line.file
        for error in filter(None, map(log.latest.get, _FAILURES))
    )


def _find_failure(facts: Facts) -> FactResult:
    """Return the first sign that the job failed, in whatever way."""
    log = facts.log
    if (first := _find_first_error(log)) and not _started_despite_errors(log):
        return first
    for trace in log.traces:
        if trace.signal or len(trace.frames) > 1:
            lines = trace.signal.lines if trace.signal else []
            lines = lines or [frame.line for frame in trace.frames[:1]]
            return Evidence(tuple(lines), trace.order)
    # Ranks write into each other's debug lines, and the fragments read like complaints.
    doubtful = () if log.status == 0 or log.has("ucx-debugging") else ("help-text", "trouble")
    for complaint in filter(None, map(log.latest.get, doubtful)):
        if not _was_outlived(log, complaint):
            return complaint
    return facts.fact("stalled") or bool(log.status or log.timed_out)


def _was_outlived(log: Log, complaint: Message) -> bool:
    """Whether the run is seen to go on after a complaint that does not say how grave it is."""
    signs = filter(None, map(log.latest.get, ("progress", "result")))
    enough = _FEW_LINES if any(sign.order > complaint.order for sign in signs) else _MANY_LINES
    lines_after = log.ends[complaint.line.file] - complaint.order
    return lines_after >= enough or _finished_after(log, complaint)


def _finished_after(log: Log, message: Message | None) -> bool:
    finished = log.latest.get("finished")
    return bool(message and finished and finished.order > message.order)


def _crashed_just_after_finishing(facts: Facts) -> FactResult:
    finished, death = facts.log.latest.get("finished"), facts.test("segfault|crash")
    return finished if finished and death and 0 < death.order - finished.order <= 2 else None


def _tls_lacks_cuda_copy(facts: Facts) -> FactResult:
    value, line = facts.log.settings.get("UCX_TLS", ("", None))
    return [line] if line and value and not allows_cuda_copy(value) else None


def _internal_assertion(facts: Facts) -> FactResult:
    error, assertion = facts.test("ucx-error|mpi-error"), facts.log.first("assertion")
    return assertion if error and assertion and assertion.order == error.order else None


def _find_unknown_first_error(facts: Facts) -> FactResult:
    """Return the communication libraries' first error, if it is none of the known messages."""
    log, first = facts.log, facts.log.first(*LIBRARY_ERRORS)
    known = (
        message
        for name in (*MESSAGES.errors, *MESSAGES.warnings)
        for message in log.messages.get(name, [])
    )
    return first if first and all(message.order != first.order for message in known) else None


def _happened_before(first: str, second: str) -> Callable[[Facts], FactResult]:
    def holds(facts: Facts) -> bool:
        earlier, later = facts.fact(first), facts.fact(second)
        return bool(earlier and later and earlier.order < later.order)

    return holds


def _only_open_mpi_reported(facts: Facts) -> FactResult:
    """Whether Open MPI reported the signal and UCX did not, which suggests that UCX was not loaded.

    A UCX that prints backtraces by default reports a crash ahead of Open MPI.
    """
    signals = [trace.signal for trace in facts.log.traces if trace.signal]
    by_open_mpi = any("Signal code: " in line.text for signal in signals for line in signal.lines)
    return by_open_mpi and not (
        facts.log.has("ucx") or any(signal.caught_by_ucx for signal in signals)
    )


def _has_stack_with(
    *tests: Callable[[Frame], bool], busy: bool = False
) -> Callable[[Facts], FactResult]:
    """Return the fact that some stack has a frame for each test, and with `busy` is not idle."""

    def find(facts: Facts) -> FactResult:
        for trace in facts.log.traces:
            frames = [next(filter(test, trace.frames), None) for test in tests]
            if all(frames) and not (busy and is_idle(trace.frames)):
                return Evidence(tuple(frame.line for frame in frames if frame), trace.order)
        return None

    return find


def _in_cuda(frame: Frame) -> bool:
    return frame.owner == "cuda" or "uct_cuda" in frame.function


def _in_communication(frame: Frame) -> bool:
    """Whether a frame is in UCX, MPI or below. libucs is left out: its handler tops any crash."""
    return frame.owner in ("ucx", "mpi", "network") and not is_libucs(frame.place)


def _owned_by(owner: Owner) -> Callable[[Crash], FactResult]:
    return lambda crash: crash.owner == owner


def _passes_through(*names: str) -> Callable[[Crash], FactResult]:
    return lambda crash: any(library.name in names for library in crash.libraries)


def _in_python(crash: Crash) -> bool:
    """Whether the crash has only Python's frames, which do not show what the native code was."""
    return bool(crash.faulting_frame and crash.faulting_frame.style == "python")


#: Facts about the whole log, by the names that the rules use.
LOG_FACTS: dict[str, Callable[[Facts], FactResult]] = {
    "failed": _find_failure,
    "outlived-error": lambda facts: not facts.fact("failed") and _find_first_error(facts.log),
    "silent": lambda facts: not (failed := facts.fact("failed")) or not failed.lines,
    "timed-out": lambda facts: facts.log.timed_out,
    "killed-status": lambda facts: facts.log.status in (-9, 137),
    "ran-to-the-end": lambda facts: _finished_after(facts.log, facts.log.latest.get("hang")),
    "just-finished": _crashed_just_after_finishing,
    "memory-climbs": lambda facts: len(facts.log.messages.get("memory-report", [])) >= 3,
    "tls-lacks-cuda-copy": _tls_lacks_cuda_copy,
    "internal-assertion": _internal_assertion,
    "unknown-first-error": _find_unknown_first_error,
    "communication-failed-first": _happened_before("communication-error", "crash"),
    "other-exception-first": _happened_before("exception", "own-mistake"),
    "crashed-first": _happened_before("crash", "own-error"),
    "only-open-mpi-reported": _only_open_mpi_reported,
    "stack-in-communication": _has_stack_with(_in_communication),
    "waiting-in-ipc": _has_stack_with(_in_cuda, lambda frame: "cuda_ipc" in frame.function),
    "waiting-in-cuda-and-communication": _has_stack_with(_in_cuda, _in_communication),
    "waiting-in-cuda": _has_stack_with(_in_cuda, busy=True),
}
#: Facts about one crash. None of them holds for a log without a crash.
CRASH_FACTS: dict[str, Callable[[Crash], FactResult]] = {
    "crash": lambda crash: Evidence(tuple(crash.evidence_lines()), crash.order),
    "segv": lambda crash: crash.signal.name == "SIGSEGV",
    "sigbus": lambda crash: crash.signal.name == "SIGBUS",
    "sigabrt": lambda crash: crash.signal.name == "SIGABRT",
    "sigill": lambda crash: crash.signal.name == "SIGILL",
    "sigfpe": lambda crash: crash.signal.name == "SIGFPE",
    "forbidden": lambda crash: crash.signal.reason == "forbidden",
    "unmapped": lambda crash: crash.signal.reason == "unmapped",
    "protection": lambda crash: crash.signal.reason == "protection",
    "unbacked": lambda crash: crash.signal.reason == "unbacked",
    "caught-by-ucx": lambda crash: crash.signal.caught_by_ucx,
    "device-address": lambda crash: crash.may_be_device_access,
    "program-address": lambda crash: crash.in_program_image,
    # The safepoint of Julia or the JVM is a few bytes into its page, but a GPU buffer is aligned.
    "safepoint-address": lambda crash: 0 < (crash.signal.address or 0) % 4096 <= 16,
    "copying": lambda crash: crash.in_copy,
    "in-libc": lambda crash: bool(crash.frames) and crash.frames[0].owner == "system",
    "in-ucx": _owned_by("ucx"),
    "in-mpi": _owned_by("mpi"),
    "in-cuda": _owned_by("cuda"),
    "in-own-code": lambda crash: crash.owner == "application" and not crash.libraries,
    "in-runtime": _owned_by("runtime"),
    "in-python": _in_python,
    "unplaced": lambda crash: crash.faulting_frame is None,
    "through-ucx": lambda crash: crash.passes_through("ucx"),
    "through-mpi": lambda crash: crash.passes_through("mpi"),
    "in-communication": lambda crash: bool(crash.libraries),
    "through-add-on": lambda crash: any(one.name not in ("UCX", "MPI") for one in crash.libraries),
    "through-collectives": _passes_through(*COLLECTIVE_LIBRARIES),
    "through-fabric": _passes_through("PSM2", "libfabric"),
    "top-known": lambda crash: not crash.has_unknown_top,
    "file-shown": lambda crash: bool((top := crash.faulting_frame) and top.place.strip("?:0")),
    "two-copies": lambda crash: crash.find_second_ucx(),
    "called-by-libc": lambda crash: crash.looks_like_exit_handler,
}
