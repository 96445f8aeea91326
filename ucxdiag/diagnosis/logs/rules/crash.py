"""What a stack trace says once the signal handler's own frames are set aside."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ucxdiag.diagnosis.logs.events import Frame, Line, Log, Owner, Signal, Trace

_HANDLER = re.compile(
    r"<signal handler called>|ucs_(?:handle_error|error_signal_handler|debug_handle_error_signal"
    r"|debug_print_backtrace|fatal_error_\w+)|__restore_rt|show_stackframe|print_backtrace"
    r"|error_sighandler|(?:Signal|signal_?|[Ss]egv_?|sigdie_|Segfault|segfault_)[Hh]andler"
    r"|for__signal_handl|BLBackTrace|faulthandler_"
)
_TRAMPOLINE = re.compile(r"libpthread|killpg|sigaction|funlockfile|libc\.so\S* $")
_COPY = re.compile(r"mem(?:cpy|move)")
_WAITING = re.compile(
    r"(?:^|_)(?:e?p?poll|epoll_p?wait|select|nanosleep|cond_(?:timed)?wait|futex\w*|accept4?)\b"
)


@dataclass
class Crash:
    signal: Signal
    #: From the faulting instruction outwards.
    frames: list[Frame]
    order: int

    @cached_property
    def site(self) -> Frame | None:
        """The innermost frame that is not in libc: the code that made the bad access."""
        return next((f for f in self.frames if f.owner not in ("system", "unknown")), None)

    @property
    def owner(self) -> Owner:
        return self.site.owner if self.site else "unknown"

    @property
    def in_copy(self) -> bool:
        return any(_COPY.search(frame.function) for frame in self.frames[:3])

    @property
    def may_be_device_access(self) -> bool:
        """Device memory is mapped without permissions, and never near address zero."""
        signal = self.signal
        return (
            signal.name == "SIGSEGV"
            and signal.reason in ("forbidden", "unknown")
            and (signal.address is None or signal.address >= 1 << 32)
        )

    def find(self, pattern: str, depth: int | None = None) -> Frame | None:
        """The innermost frame whose function or library matches, among the first `depth`."""
        named = (f for f in self.frames[:depth] if re.search(pattern, f"{f.place} {f.function}"))
        return next(named, None)

    def passes_through(self, *owners: Owner) -> bool:
        return any(frame.owner in owners for frame in self.frames)

    def evidence(self, *more: Frame | None) -> list[Line]:
        copy = next((f for f in self.frames[:3] if _COPY.search(f.function)), None)
        return [*self.signal.lines, *(frame.line for frame in (copy, self.site, *more) if frame)]


def crashes(log: Log) -> list[Crash]:
    """Every crash in the log: those with native frames first, and otherwise in order."""
    found = list(_crashes(log))
    return sorted(found, key=lambda crash: not _has_native_frames(crash))


def _has_native_frames(crash: Crash) -> bool:
    return crash.site is not None and crash.site.style != "python"


def _crashes(log: Log) -> Iterator[Crash]:
    signals = [trace.signal for trace in log.traces if trace.signal]
    for trace in log.traces:
        frames = _under_handler(trace.frames)
        signal = trace.signal or _implied_signal(trace, signals, log)
        if signal and any(_WAITING.search(frame.function) for frame in frames[:2]):
            # A debugger lists the idle threads too.
            frames = []
        if signal and (trace.signal or frames):
            yield Crash(_best_informed(signal, signals), frames, trace.order)


def _implied_signal(trace: Trace, signals: list[Signal], log: Log) -> Signal | None:
    """The signal behind a stack that was printed apart from it, or pasted without it."""
    if not trace.frames:
        return None
    if signals:
        return signals[0]
    handler = [frame.line for frame in trace.frames if _HANDLER.search(frame.function)]
    if any("ucs_fatal_error" in line.text for line in handler):
        return Signal("SIGABRT", [])
    if told := [line for line in handler if "invalid permissions" in line.text]:
        return Signal("SIGSEGV", told[:1], "forbidden", caught_by_ucx=True)
    copying = any(_COPY.search(frame.function) for frame in trace.frames[:1])
    hung = log.timed_out or log.has("hang", "time-limit")
    by_ucx = trace.frames[0].style == "ucx" or "libucs" in trace.frames[0].place
    if handler or log.has("segfault") or ((copying or by_ucx) and not hung):
        return Signal("SIGABRT" if log.has("ucx-error") else "SIGSEGV", log.lines("segfault"))
    return None


def _best_informed(signal: Signal, signals: list[Signal]) -> Signal:
    """A second handler, or a debugger, repeats a signal without the reason that the first gave."""
    if signal.reason != "unknown":
        return signal
    same = (other for other in signals if other.name == signal.name and other.reason != "unknown")
    return next(same, signal)


def _under_handler(frames: list[Frame]) -> list[Frame]:
    start = max(
        (n + 1 for n, f in enumerate(frames[:16]) if _HANDLER.search(f.function)), default=0
    )
    while start < len(frames) and "libucs" in frames[start].place and not frames[start].function:
        start += 1
    frames = frames[start:]
    # A stripped handler of another library shows as a nameless frame or two above the trampoline.
    for n, frame in enumerate(frames[1:3], 1):
        nameless = not any(above.function for above in frames[:n]) and frames[0].owner != "system"
        if not start and nameless and _TRAMPOLINE.search(f"{frame.place} {frame.function}"):
            return frames[n:] if len(frames) > n + 3 else frames
    return frames
