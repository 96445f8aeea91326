"""Turning lines into the events of a Log."""

import re

from ucxdiag.diagnosis.logs import signs
from ucxdiag.diagnosis.logs.events import Frame, Line, Log, Message, Signal, Trace
from ucxdiag.diagnosis.logs.failures import failure_kind, is_chatter
from ucxdiag.diagnosis.logs.frames import parse_frame
from ucxdiag.diagnosis.logs.keywords import has_keyword
from ucxdiag.diagnosis.logs.signals import add_detail, is_detail, parse_signal

_ERRORS = signs.compiled(signs.ERRORS)
_WARNINGS = signs.compiled(signs.WARNINGS)
_CONTEXT = signs.compiled(signs.CONTEXT)
_SETTING = re.compile(
    r"\b((?:UCX|OMPI_MCA|MPICH|MPIR_CVAR|MV2)_\w{1,60})['\"]?(?:=|: (?=['\"]))['\"]?([\w,^:.\\/-]*)"
)
_MCA_OPTION = re.compile(r"-mca (\w{1,60}) ['\"]?([\w,^]+)")
_ADVICE = re.compile(r"(?i)^# ?export|\b(?:try|please|consider|suppress|e\.g\.)[ ,]")
_OPEN_MPI_PROCESS = re.compile(r"\[([\w.-]{1,80}:\d+)\] ")
_MOST_MESSAGES, _MOST_SETTINGS, _MOST_TRACES, _MOST_FRAMES = 4, 2000, 128, 120


class Parser:
    def __init__(self) -> None:
        self.log = Log()
        self._order = 0

    def feed(self, line: Line) -> None:
        self._order += 1
        frame = parse_frame(line)
        if frame:
            self._add_frame(frame)
        if not has_keyword(line.text):
            return
        lowered = line.text.lower()
        for name, pattern in _CONTEXT:
            if found := pattern.search(lowered):
                self._add(name, line, found[0])
        if signal := parse_signal(line):
            self._open_trace(line, signal)
        elif is_detail(line):
            self._add_detail(line)
        elif not frame or len(line.text) > 1000:
            self._add_settings(line)
            self._add_message(line, lowered)

    def _add_message(self, line: Line, lowered: str) -> None:
        kind = failure_kind(line.text)
        for name, pattern in _WARNINGS if is_chatter(line.text) else _ERRORS + _WARNINGS:
            if found := pattern.search(lowered):
                self._add(name, line, found[0])
                # A known line is a failure of its own only if UCX called it an error.
                if kind != "ucx-error" and name in signs.WARNINGS:
                    return
                break
        if kind:
            self._add(kind, line)

    def _add(self, name: str, line: Line, matched: str = "") -> None:
        message = self.log.latest[name] = Message(line, self._order, matched)
        kept = self.log.messages.setdefault(name, [])
        if len(kept) < _MOST_MESSAGES and all(matched != other.matched for other in kept):
            kept.append(message)

    def _add_settings(self, line: Line) -> None:
        if len(self.log.settings) > _MOST_SETTINGS or _ADVICE.search(line.text):
            return
        for name, value in _SETTING.findall(line.text):
            self.log.settings[name] = (value.rstrip(",.:"), line)
        for name, value in _MCA_OPTION.findall(line.text):
            self.log.settings[f"OMPI_MCA_{name}"] = (value, line)

    def _open_trace(self, line: Line, signal: Signal | None) -> Trace:
        trace = Trace(self._order, _process(line), signal)
        self.log.traces.append(trace)
        if len(self.log.traces) > _MOST_TRACES:
            # The first crashes and the latest are kept.
            del self.log.traces[_MOST_TRACES // 2]
        return trace

    def _traces_of(self, line: Line) -> list[Trace]:
        process = _process(line)
        return [trace for trace in self.log.traces if trace.process == process]

    def _add_detail(self, line: Line) -> None:
        signals = [trace.signal for trace in self._traces_of(line) if trace.signal]
        if not signals:
            signals = [Signal("SIGSEGV", [])]
            self._open_trace(line, signals[0])
        add_detail(signals[-1], line)

    def _add_frame(self, frame: Frame) -> None:
        trace = _trace_for(frame, self._traces_of(frame.line)) or self._open_trace(frame.line, None)
        if len(trace.frames) >= _MOST_FRAMES:
            # The outermost frames show an exit in progress, so it is the middle that goes.
            del trace.frames[_MOST_FRAMES // 2]
        trace.frames.append(frame)


def _process(line: Line) -> str:
    # Where two ranks' lines collide, the text belongs to the last label.
    labels = _OPEN_MPI_PROCESS.findall(line.text) or [line.rank]
    return f"{line.file} {labels[-1]}"


def _trace_for(frame: Frame, traces: list[Trace]) -> Trace | None:
    """The trace that a frame continues. Unlabelled ranks' frames are told apart by their depth."""
    begun = [trace for trace in traces if trace.frames and trace.frames[-1].style == frame.style]
    waiting = [trace for trace in traces if not trace.frames]
    if frame.depth is None:
        if waiting and waiting[-1] is traces[-1]:
            return waiting[-1]
        near = begun and frame.line.number - begun[-1].frames[-1].line.number <= _gap(frame)
        return begun[-1] if near else None
    behind = [
        (frame.depth - depth, trace) for trace in begun if (depth := _depth(trace)) < frame.depth
    ]
    if behind:
        # The nearest in depth, and among those the one that has waited longest.
        recent = [pair for pair in behind if _distance(frame, pair[1]) < 200] or behind
        return min(recent, key=lambda pair: pair[0])[1]
    return next((trace for trace in waiting if _distance(frame, trace) < 2000), None)


def _gap(frame: Frame) -> int:
    """How many lines may part two frames of a trace that has no depths."""
    return 50 if frame.line.rank else 2


def _depth(trace: Trace) -> int:
    depth = trace.frames[-1].depth
    return 10_000 if depth is None else depth


def _distance(frame: Frame, trace: Trace) -> int:
    """Lines since the trace last grew."""
    lines = [trace.frames[-1].line] if trace.frames else trace.signal.lines if trace.signal else []
    return frame.line.number - lines[-1].number if lines else 0
