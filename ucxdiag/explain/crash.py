"""What a stack trace says once the signal handler's own frames are set aside."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile

from ucxdiag.explain.events import Frame, Line, Log, Signal, Trace
from ucxdiag.model.frames import Owner

_HANDLER = re.compile(
    r"<signal handler called>|(?:ucs|mxm)_(?:handle_error|debug_handle_error_signal"
    r"|debug_print_backtrace|fatal_error)|show_stackframe|print_backtrace"
    r"|error_sighandler|(?:Signal|signal_?|[Ss]egv_?|sigdie_|Segfault|segfault_)[Hh]andler"
    r"|JVM_handle_\w*signal|for__signal_handl|BLBackTrace|faulthandler_"
)
#: Where the kernel returns from a handler. A stripped libc names it after the nearest symbol.
_TRAMPOLINE = re.compile(r"restore_rt|sigreturn|sigtramp|killpg|sigaction|funlockfile|_L_unlock")
_THREAD_LIBRARY = re.compile(r"libpthread|libc[.-]")
#: In a stripped libc, the exported symbols nearest to memcpy are those of the name service.
_COPY = re.compile(r"mem(?:cpy|move)|nss_\w+_lookup")
_CORE_LIBRARY = re.compile(r"(.*)/(libuc[pst])(?:-\w+)?\.so")
#: Where Linux on x86-64 puts a program and its heap, fixed or not. The driver maps elsewhere.
_PROGRAM_IMAGES = range(0x40_0000, 1 << 32), range(0x5555_5555_0000, 0x6600_0000_0000)
#: A stack whose first frame is deeper than this has lost its top.
_DEEPEST_START = 8
#: Some handlers leave this many frames of their own out.
_HANDLER_DEPTH = 3
_WAITING = re.compile(
    r"(?:^|_)(?:e?p?poll|epoll_p?wait|select|nanosleep|cond_(?:timed)?wait|futex\w*|accept4?"
    r"|lock_wait)\b"
)


@dataclass
class Crash:
    signal: Signal
    #: From the faulting instruction outwards.
    frames: list[Frame]
    order: int
    #: The frames that were set aside.
    handler: list[Frame]

    @cached_property
    def site(self) -> Frame | None:
        """The innermost frame that is not in libc: the code that made the bad access."""
        site = next((f for f in self.frames if f.owner not in ("system", "unknown")), None)
        # Every stack has the application further out, so its frames alone show nothing.
        top_is_cut = not self.handler and self.first_depth > _HANDLER_DEPTH
        return None if site and top_is_cut and site.owner == "application" else site

    @property
    def first_depth(self) -> int:
        return next((frame.depth or 0 for frame in self.handler + self.frames), 0)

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
            and not self.in_program_image
        )

    @property
    def in_program_image(self) -> bool:
        return any((self.signal.address or 0) in image for image in _PROGRAM_IMAGES)

    @property
    def called_by_libc(self) -> bool:
        """A stripped `exit` shows as more of libc's frames under the program's than `main` has."""
        outer = self.frames[::-1]
        start = next((n for n, f in enumerate(outer[:3]) if "libc_start_main" in f.function), None)
        inside = [] if start is None else outer[start + 1 : start + 3]
        return len(inside) == 2 and all(f.owner == "system" for f in inside) and bool(self.site)

    def second_copy_of_ucx(self) -> Frame | None:
        copies: dict[str, set[str]] = {}
        # The handler's copy counts if the crash is in another, and no device pointer explains it.
        suspect = self.owner == "ucx" and self.signal.reason != "forbidden"
        for frame in (self.handler if suspect else []) + self.frames:
            if found := _CORE_LIBRARY.match(frame.place):
                copies.setdefault(found[2], set()).add(os.path.normpath(found[0]))
                if len(copies[found[2]]) > 1:
                    return frame
        return None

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
    """Every crash in the log: those with a whole native stack first, and otherwise in order."""

    def doubts(crash: Crash) -> tuple[bool, ...]:
        cut = crash.first_depth > _DEEPEST_START
        return not _has_native_frames(crash), cut, len(crash.frames) < 2

    return sorted(_crashes(log), key=doubts)


def is_idle(frames: list[Frame]) -> bool:
    return any(_WAITING.search(frame.function) for frame in frames[:2])


def _has_native_frames(crash: Crash) -> bool:
    return crash.site is not None and crash.site.style != "python"


def _crashes(log: Log) -> Iterator[Crash]:
    signals = [trace.signal for trace in log.traces if trace.signal]
    for trace in log.traces:
        frames = _under_handler(trace.frames)
        signal = trace.signal or _implied_signal(trace, signals, log)
        handler = trace.frames[: len(trace.frames) - len(frames)]
        if is_idle(frames):
            # A debugger lists the idle threads too.
            frames = []
        if signal and (trace.signal or frames):
            yield Crash(_best_informed(signal, signals), frames, trace.order, handler)


def _implied_signal(trace: Trace, signals: list[Signal], log: Log) -> Signal | None:
    """The signal behind a stack that was printed apart from it, or pasted without it."""
    frames = trace.frames
    if not frames:
        return None
    if signals:
        return signals[0]
    handler = [frame.line for frame in frames if _HANDLER.search(frame.function)]
    if told := [line for line in handler if "invalid permissions" in line.text]:
        return Signal("SIGSEGV", told[:1], "forbidden", caught_by_ucx=True)
    if any(re.search(r"ucs_fatal_error|abort$", frame.function) for frame in frames[:6]):
        return Signal("SIGABRT", [])
    if not (handler or log.has("segfault")):
        # A debugger also takes stacks of stuck processes, and those are in MPI or UCX.
        if log.timed_out or log.has("hang", "watchdog", "time-limit") or len(frames) < 2:
            return None
        inspected = frames[0].style in ("gdb", "py-spy") and "libucs" not in frames[0].place
        talking = any(f.owner in ("ucx", "mpi") for one in log.traces for f in one.frames)
        touching = any(re.search(rf"{_COPY.pattern}|ompi_op_", f.function) for f in frames[:2])
        if frames[0].style in ("python", "torch") or (inspected and talking and not touching):
            return None
    return Signal("SIGSEGV", log.lines("segfault"))


def _best_informed(signal: Signal, signals: list[Signal]) -> Signal:
    """A second handler, or a debugger, repeats a signal without the reason that the first gave."""
    if signal.reason != "unknown":
        return signal
    same = (other for other in signals if other.name == signal.name and other.reason != "unknown")
    return next(same, signal)


def _under_handler(frames: list[Frame]) -> list[Frame]:
    handler = [n for n, frame in enumerate(frames[:16]) if _HANDLER.search(frame.function)]
    trampoline = [n for n, frame in enumerate(frames[:8]) if _TRAMPOLINE.search(frame.function)]
    frames = frames[max(handler + trampoline, default=-1) + 1 :]
    frames = list(dropwhile(lambda frame: "libucs" in frame.place and not frame.function, frames))
    if trampoline or not frames or frames[0].owner == "system" or frames[0].style != "glibc":
        return frames
    # A stripped handler is a nameless frame or two above a nameless frame of libc. The bottom of
    # a stack looks the same, but has no more code below it.
    for n, frame in enumerate(takewhile(lambda frame: not frame.function, frames[:3])):
        if _THREAD_LIBRARY.search(frame.place):
            below = frames[n + 1 :]
            if below and below[0].owner != "system":
                return frames[n:]
            if len(below) > 3 and below[1].owner != "system":
                return frames[n:]
            break
    return frames
