"""Deciding which stack a frame continues, when ranks print theirs at once and unlabelled."""

from ucxdiag.diagnosis.logs.events import Frame, Trace

#: A stack is not continued after this many lines of something else.
_LONGEST_GAP = 2000


def trace_for(frame: Frame, traces: list[Trace]) -> Trace | None:
    """One of the traces of the frame's process, or None if the frame begins a new one."""
    traces = [trace for trace in traces if frame.line.number - _last_line(trace) < _LONGEST_GAP]
    begun = [trace for trace in traces if trace.frames and trace.frames[-1].style == frame.style]
    waiting = [trace for trace in traces if not trace.frames]
    if frame.depth is None:
        if waiting and waiting[-1] is traces[-1]:
            return waiting[-1]
        gap = 50 if frame.line.rank else 2
        return begun[-1] if begun and frame.line.number - _last_line(begun[-1]) <= gap else None

    depth = frame.depth
    behind = [trace for trace in begun if (trace.frames[-1].depth or 0) < depth]
    if not behind:
        return waiting[0] if waiting else None
    newest = max(trace.frames[0].line.number for trace in begun)

    def unlikelihood(trace: Trace) -> tuple[bool, int, int]:
        # A stack that has not grown since the newest one began has probably ended.
        last = trace.frames[-1]
        ended = last.line.number < newest and bool(last.depth)
        return ended, depth - (last.depth or 0), last.line.number

    return min(reversed(behind), key=unlikelihood)


def _last_line(trace: Trace) -> int:
    if trace.frames:
        return trace.frames[-1].line.number
    return trace.signal.lines[-1].number if trace.signal and trace.signal.lines else 0
