"""Whether a condition of the rules holds for a log, and on which lines."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ucxdiag.explain.complaints import SPEAKERS
from ucxdiag.explain.crash import Crash, is_idle
from ucxdiag.explain.events import Frame, Line, Log, Message
from ucxdiag.explain.knowledge import MESSAGES, RULES
from ucxdiag.model.frames import Owner
from ucxdiag.model.tls import allows_cuda_copy

_FAILURES = (
    *(name for name in MESSAGES.errors if name != "sanitizer-context"),
    *SPEAKERS,
    *("exception", "error", "segfault", "ended", "own-no-go"),
)
#: A complaint with no level counts only among a file's last words.
_LAST_WORDS = 3
_NEVER = 1 << 62


class Evidence(NamedTuple):
    lines: tuple[Line, ...] = ()
    #: When it happened. Facts about the whole job come last.
    order: int = _NEVER
    #: Whether the program went on after it, as `Message.mild`.
    mild: bool = False


class Facts:
    """Of a log, with one of its crashes."""

    def __init__(self, log: Log, crash: Crash | None) -> None:
        self.log, self.crash = log, crash
        self._known: dict[str, Evidence | None] = {}

    def test(self, condition: str) -> Evidence | None:
        found = []
        for term in condition.split():
            evidence = self._any(map(self.fact, term.lstrip("!?").split("|")))
            if term[0] != "?" and (evidence is None) != (term[0] == "!"):
                return None
            found += [evidence] if evidence is not None else []
        lines = tuple(line for one in found for line in one.lines)
        return found[0]._replace(lines=lines) if found else Evidence(lines)

    def fact(self, name: str) -> Evidence | None:
        if name not in self._known:
            self._known[name] = self._look_up(name)
        return self._known[name]

    @staticmethod
    def _any(candidates: Iterable[Evidence | None]) -> Evidence | None:
        held = [one for one in candidates if one is not None]
        lines = tuple(line for one in held for line in one.lines)
        if not held:
            return None
        return Evidence(lines, min(one.order for one in held), all(one.mild for one in held))

    def _look_up(self, name: str) -> Evidence | None:
        log, crash = self.log, self.crash
        if name in RULES.facts:
            return self._any(map(self.test, RULES.facts[name]))
        if name in OF_A_LOG:
            return _evidence(OF_A_LOG[name](self))
        if name in OF_A_CRASH:
            return _evidence(OF_A_CRASH[name](crash)) if crash else None
        if frames := MESSAGES.frames.get(name):
            return _evidence(crash.find(frames.pattern, frames.depth)) if crash else None
        if setting := MESSAGES.settings.get(name):
            return _evidence(_set_to(log, setting.names, setting.value))
        if name in MESSAGES.job:
            return _evidence(log.has(name))
        # An error that was printed as a warning counts only if the job did fail.
        said = (one for one in log.messages.get(name, []) if not one.mild or self.fact("failed"))
        return _evidence(min(said, key=lambda one: one.mild, default=None))


Found = Evidence | Message | Frame | list[Line] | bool | None


def _evidence(found: Found) -> Evidence | None:
    if isinstance(found, Evidence):
        return found
    if isinstance(found, Message):
        return Evidence((found.line,), found.order, found.mild)
    if isinstance(found, Frame):
        return Evidence((found.line,))
    return Evidence(tuple(found) if isinstance(found, list) else ()) if found else None


def _set_to(log: Log, names: list[str], values: str) -> list[Line]:
    """The lines that show such a variable with such a value, unless UCX ignored it."""
    ignored = " ".join(one.matched for one in log.messages.get("unused-variable", []))
    shown = (
        log.settings[one] for one in names if one in log.settings and one.lower() not in ignored
    )
    return [line for value, line in shown if re.fullmatch(values, value.lower())]


def _failed(facts: Facts) -> Found:
    log = facts.log
    errors = (one for name in _FAILURES for one in log.messages.get(name, []) if not one.mild)
    if first := min(errors, key=lambda one: one.order, default=None):
        return first
    for trace in log.traces:
        if trace.signal or len(trace.frames) > 1:
            lines = (trace.signal and trace.signal.lines) or [one.line for one in trace.frames[:1]]
            return Evidence(tuple(lines), trace.order)
    # Ranks tear each other's debug lines, and the scraps read like complaints.
    doubtful = () if log.status == 0 or log.has("ucx-debugging") else ("help-text", "trouble")
    for complaint in filter(None, map(log.latest.get, doubtful)):
        last_words = log.ends[complaint.line.file] - complaint.order < _LAST_WORDS
        if last_words and not _finished_after(log, complaint):
            return complaint
    return facts.fact("stalled") or bool(log.status or log.timed_out)


def _finished_after(log: Log, message: Message | None) -> bool:
    finished = log.latest.get("finished")
    return bool(message and finished and finished.order > message.order)


def _just_finished(facts: Facts) -> Found:
    finished, death = facts.log.latest.get("finished"), facts.test("segfault|crash")
    return finished if finished and death and 0 < death.order - finished.order <= 2 else None


def _tls_lacks_cuda_copy(facts: Facts) -> Found:
    value, line = facts.log.settings.get("UCX_TLS", ("", None))
    return [line] if line and value and not allows_cuda_copy(value) else None


def _internal_assertion(facts: Facts) -> Found:
    error, assertion = facts.test("ucx-error|mpi-error"), facts.log.first("assertion")
    return assertion if error and assertion and assertion.order == error.order else None


def _before(first: str, second: str) -> Callable[[Facts], Found]:
    def holds(facts: Facts) -> bool:
        one, other = facts.fact(first), facts.fact(second)
        return bool(one and other and one.order < other.order)

    return holds


def _only_open_mpi_spoke(facts: Facts) -> Found:
    """Before 1.20, a UCX that is loaded reports a crash ahead of Open MPI."""
    signals = [trace.signal for trace in facts.log.traces if trace.signal]
    by_open_mpi = any("Signal code: " in line.text for one in signals for line in one.lines)
    return by_open_mpi and not (facts.log.has("ucx") or any(one.caught_by_ucx for one in signals))


def _stack_with(*tests: Callable[[Frame], bool], busy: bool = False) -> Callable[[Facts], Found]:
    """A stack that has a frame of each kind."""

    def find(facts: Facts) -> Found:
        for trace in facts.log.traces:
            frames = [next(filter(test, trace.frames), None) for test in tests]
            if all(frames) and not (busy and is_idle(trace.frames)):
                return Evidence(tuple(frame.line for frame in frames if frame), trace.order)
        return None

    return find


def _in_cuda(frame: Frame) -> bool:
    return frame.owner == "cuda" or "uct_cuda" in frame.function


def _communicating(frame: Frame) -> bool:
    """UCX's signal handler is on top of any crash."""
    return frame.owner in ("ucx", "mpi") and "libucs" not in frame.place


def _owned_by(owner: Owner) -> Callable[[Crash], Found]:
    return lambda crash: crash.owner == owner


def _in_python(crash: Crash) -> bool:
    """Python's own frames do not show what the native code was."""
    return bool(crash.site and crash.site.style == "python")


OF_A_LOG: dict[str, Callable[[Facts], Found]] = {
    "failed": _failed,
    "silent": lambda facts: not (failed := facts.fact("failed")) or not failed.lines,
    "timed-out": lambda facts: facts.log.timed_out,
    "killed-status": lambda facts: facts.log.status in (-9, 137),
    "ran-to-the-end": lambda facts: _finished_after(facts.log, facts.log.latest.get("hang")),
    "just-finished": _just_finished,
    "memory-climbs": lambda facts: len(facts.log.messages.get("memory-report", [])) >= 3,
    "tls-lacks-cuda-copy": _tls_lacks_cuda_copy,
    "internal-assertion": _internal_assertion,
    "communication-failed-first": _before("communication-error", "crash"),
    "crashed-first": _before("crash", "own-error"),
    "only-open-mpi-spoke": _only_open_mpi_spoke,
    "stack-in-communication": _stack_with(_communicating),
    "waiting-in-ipc": _stack_with(_in_cuda, lambda frame: "cuda_ipc" in frame.function),
    "waiting-in-cuda-and-communication": _stack_with(_in_cuda, _communicating),
    "waiting-in-cuda": _stack_with(_in_cuda, busy=True),
}
OF_A_CRASH: dict[str, Callable[[Crash], Found]] = {
    "crash": lambda crash: Evidence(tuple(crash.evidence()), crash.order),
    "segv": lambda crash: crash.signal.name == "SIGSEGV",
    "sigbus": lambda crash: crash.signal.name == "SIGBUS",
    "sigabrt": lambda crash: crash.signal.name == "SIGABRT",
    "sigill": lambda crash: crash.signal.name == "SIGILL",
    "forbidden": lambda crash: crash.signal.reason == "forbidden",
    "unmapped": lambda crash: crash.signal.reason == "unmapped",
    "protection": lambda crash: crash.signal.reason == "protection",
    "unbacked": lambda crash: crash.signal.reason == "unbacked",
    "caught-by-ucx": lambda crash: crash.signal.caught_by_ucx,
    "device-address": lambda crash: crash.may_be_device_access,
    "program-address": lambda crash: crash.in_program_image,
    # A safepoint is a few bytes into its page; a GPU buffer is aligned.
    "safepoint-address": lambda crash: 0 < (crash.signal.address or 0) % 4096 <= 16,
    "copying": lambda crash: crash.in_copy,
    "in-libc": lambda crash: bool(crash.frames) and crash.frames[0].owner == "system",
    "in-ucx": _owned_by("ucx"),
    "in-mpi": _owned_by("mpi"),
    "in-cuda": _owned_by("cuda"),
    "in-runtime": _owned_by("runtime"),
    "in-python": _in_python,
    "nowhere": lambda crash: crash.site is None,
    "through-ucx": lambda crash: crash.passes_through("ucx"),
    "through-mpi": lambda crash: crash.passes_through("mpi"),
    "two-copies": lambda crash: crash.second_copy_of_ucx(),
    "called-by-libc": lambda crash: crash.called_by_libc,
}
