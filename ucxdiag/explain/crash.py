"""Finding the crashes in a log, and what each stack trace shows below its signal handler."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile

from ucxdiag.explain.events import Frame, Line, Log, Signal, Trace
from ucxdiag.model.frames import ACTING_FOR_CALLER, Owner, is_libucs, list_stack_libraries
from ucxdiag.model.stack_libraries import StackLibrary

_HANDLER = re.compile(
    r"<signal handler called>|(?:ucs|mxm)_(?:handle_error|debug_handle_error_signal"
    r"|debug_print_backtrace|fatal_error)|show_stackframe|print_backtrace"
    r"|error_sighandler|(?:Signal|signal_?|[Ss]egv_?|sigdie_|Segfault|segfault_)[Hh]andler"
    r"|JVM_handle_\w*signal|for__signal_handl|BLBackTrace|faulthandler_"
)
#: The trampoline through which a handler returns. A stripped libc names the nearest symbol.
_TRAMPOLINE = re.compile(r"restore_rt|sigreturn|sigtramp|killpg|sigaction|funlockfile|_L_unlock")
_THREAD_LIBRARY = re.compile(r"libpthread|libc[.-]")
#: In a stripped libc, the exported symbols nearest to memcpy are those of the name service.
_COPY = re.compile(r"mem(?:cpy|move)|nss_\w+_lookup")
_CORE_LIBRARY = re.compile(r"(.*)/(libuc[pst])(?:-\w+)?\.so")
#: Where Linux on x86-64 puts a program and its heap, with or without PIE. GPU memory is elsewhere.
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
    """A fatal signal and the stack of the thread that got it."""

    signal: Signal
    #: The frames from the faulting instruction outwards.
    frames: list[Frame]
    order: int
    #: The frames of the signal handler, above those.
    handler: list[Frame]

    @cached_property
    def faulting_frame(self) -> Frame | None:
        """The innermost frame that is not acting for its caller, as libc does."""
        passed_over = (*ACTING_FOR_CALLER, "unknown")
        known = (frame for frame in self.frames if frame.owner not in passed_over)
        frame = next(known, None)
        # Every stack ends in the application, so that proves nothing where the top is missing.
        lacks_top = not self.handler and self.first_depth > _HANDLER_DEPTH
        return None if frame and lacks_top and frame.owner == "application" else frame

    @property
    def has_unknown_top(self) -> bool:
        """Whether the fault may lie in frames with no name, further in than `faulting_frame`."""
        inner = takewhile(lambda frame: frame is not self.faulting_frame, self.frames)
        unknown = sum(frame.owner == "unknown" for frame in inner)
        return unknown > (0 if self.handler else _HANDLER_DEPTH)

    @cached_property
    def libraries(self) -> list[StackLibrary]:
        """The communication libraries that the stack passes through, from the inside out."""
        return list_libraries(self.frames)

    @property
    def first_depth(self) -> int:
        """The number of the first frame that the log shows. Above 0, the top may be cut off."""
        return next((frame.depth or 0 for frame in self.handler + self.frames), 0)

    @property
    def owner(self) -> Owner:
        """Whose code made the bad access."""
        return self.faulting_frame.owner if self.faulting_frame else "unknown"

    @property
    def in_copy(self) -> bool:
        """Whether the crash is in memcpy or memmove."""
        return any(_COPY.search(frame.function) for frame in self.frames[:3])

    @property
    def may_be_device_access(self) -> bool:
        """Whether the signal fits a CPU access to GPU memory.

        Device memory is mapped without permissions, and never near address zero.
        """
        signal = self.signal
        return (
            signal.name == "SIGSEGV"
            and signal.reason in ("forbidden", "unknown")
            and (signal.address is None or signal.address >= 1 << 32)
            and not self.in_program_image
        )

    @property
    def in_program_image(self) -> bool:
        """Whether the fault address is in the program's own data or heap."""
        return any((self.signal.address or 0) in image for image in _PROGRAM_IMAGES)

    @property
    def looks_like_exit_handler(self) -> bool:
        """Whether the stack looks like that of an exit handler in a stripped libc.

        `exit` then shows only as more of libc's frames below the program's than `main` has.
        """
        outer = self.frames[::-1]
        start = next(
            (index for index, frame in enumerate(outer[:3]) if "libc_start_main" in frame.function),
            None,
        )
        inside = [] if start is None else outer[start + 1 : start + 3]
        return (
            len(inside) == 2
            and all(frame.owner == "system" for frame in inside)
            and bool(self.faulting_frame)
        )

    def find_second_ucx(self) -> Frame | None:
        """Return a frame that is in a second copy of one of UCX's libraries, if there is one."""
        copies: dict[str, set[str]] = {}
        # The handler's UCX counts only if the crash is in UCX and no device pointer explains it.
        suspect = self.owner == "ucx" and self.signal.reason != "forbidden"
        for frame in (self.handler if suspect else []) + self.frames:
            if found := _CORE_LIBRARY.match(frame.place):
                copies.setdefault(found[2], set()).add(os.path.normpath(found[0]))
                if len(copies[found[2]]) > 1:
                    return frame
        return None

    def find(self, pattern: str, depth: int | None = None) -> Frame | None:
        """Return the innermost of the first `depth` frames whose function or library matches."""
        named = (
            frame
            for frame in self.frames[:depth]
            if re.search(pattern, f"{frame.place} {frame.function}")
        )
        return next(named, None)

    def passes_through(self, *owners: Owner) -> bool:
        """Whether any frame belongs to one of these owners."""
        return any(frame.owner in owners for frame in self.frames)

    def evidence_lines(self) -> list[Line]:
        """Return the lines to quote: the signal, any copy or device library, and the fault."""
        copy = next((frame for frame in self.frames[:3] if _COPY.search(frame.function)), None)
        device = next((frame for frame in self.frames[:4] if frame.owner == "network"), None)
        quoted = (copy, device, self.faulting_frame)
        return [*self.signal.lines, *(frame.line for frame in quoted if frame)]


def find_crashes(log: Log) -> list[Crash]:
    """Return every crash in the log. Complete native stacks come first, then the log's order."""

    def weaknesses(crash: Crash) -> tuple[bool, ...]:
        lacks_top = crash.first_depth > _DEEPEST_START
        return not _has_native_frames(crash), lacks_top, len(crash.frames) < 2

    return sorted(_extract_crashes(log), key=weaknesses)


def list_libraries(frames: list[Frame]) -> list[StackLibrary]:
    """Return the communication libraries among a stack's native frames, from the inside out."""
    native = (frame for frame in frames if frame.style != "python")
    return list_stack_libraries((frame.function, frame.place) for frame in native)


def is_idle(frames: list[Frame]) -> bool:
    """Whether a stack is that of a thread that waits in a system call."""
    return any(_WAITING.search(frame.function) for frame in frames[:2])


def _has_native_frames(crash: Crash) -> bool:
    return crash.faulting_frame is not None and crash.faulting_frame.style != "python"


def _extract_crashes(log: Log) -> Iterator[Crash]:
    signals = [trace.signal for trace in log.traces if trace.signal]
    for trace in log.traces:
        frames = _strip_handler(trace.frames)
        signal = trace.signal or _infer_signal(trace, signals, log)
        handler = trace.frames[: len(trace.frames) - len(frames)]
        if is_idle(frames):
            # A debugger lists the idle threads too.
            frames = []
        if signal and (trace.signal or frames):
            yield Crash(_prefer_signal_with_reason(signal, signals), frames, trace.order, handler)


def _infer_signal(trace: Trace, signals: list[Signal], log: Log) -> Signal | None:
    """Return the signal behind a stack that was printed apart from it, or pasted without it."""
    frames = trace.frames
    if not frames:
        return None
    if signals:
        return signals[0]
    handler = [frame.line for frame in frames if _HANDLER.search(frame.function)]
    if with_reason := [line for line in handler if "invalid permissions" in line.text]:
        return Signal("SIGSEGV", with_reason[:1], "forbidden", caught_by_ucx=True)
    if any(re.search(r"ucs_fatal_error|abort$", frame.function) for frame in frames[:6]):
        return Signal("SIGABRT", [])
    if not (handler or log.has("segfault")):
        # A debugger also takes stacks of stuck processes, and those are in MPI or UCX.
        if log.timed_out or log.has("hang", "watchdog", "time-limit") or len(frames) < 2:
            return None
        from_debugger = frames[0].style in ("gdb", "py-spy") and not is_libucs(frames[0].place)
        in_communication = any(
            frame.owner in ("ucx", "mpi") for other in log.traces for frame in other.frames
        )
        accesses_buffer = any(
            re.search(rf"{_COPY.pattern}|ompi_op_", frame.function) for frame in frames[:2]
        )
        if frames[0].style in ("python", "torch") or (
            from_debugger and in_communication and not accesses_buffer
        ):
            return None
    return Signal("SIGSEGV", log.lines("segfault"))


def _prefer_signal_with_reason(signal: Signal, signals: list[Signal]) -> Signal:
    """A second handler, or a debugger, repeats a signal without the reason that the first gave."""
    if signal.reason != "unknown":
        return signal
    same = (other for other in signals if other.name == signal.name and other.reason != "unknown")
    return next(same, signal)


def _strip_handler(frames: list[Frame]) -> list[Frame]:
    handler = [index for index, frame in enumerate(frames[:16]) if _HANDLER.search(frame.function)]
    trampoline = [
        index for index, frame in enumerate(frames[:8]) if _TRAMPOLINE.search(frame.function)
    ]
    frames = frames[max(handler + trampoline, default=-1) + 1 :]
    frames = list(dropwhile(lambda frame: is_libucs(frame.place) and not frame.function, frames))
    if trampoline or not frames or frames[0].owner == "system" or frames[0].style != "glibc":
        return frames
    # A stripped handler is a nameless frame or two above a nameless frame of libc. The bottom of
    # a stack looks the same, but has no more code below it.
    for index, frame in enumerate(takewhile(lambda frame: not frame.function, frames[:3])):
        if _THREAD_LIBRARY.search(frame.place):
            below = frames[index + 1 :]
            if below and below[0].owner != "system":
                return frames[index:]
            if len(below) > 3 and below[1].owner != "system":
                return frames[index:]
            break
    return frames
