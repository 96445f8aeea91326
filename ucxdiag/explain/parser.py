"""Turning lines into the events of a Log."""

import re

from ucxdiag.explain.events import Frame, Line, Log, Message, Signal, Trace
from ucxdiag.explain.fatal_signals import add_detail, is_detail, parse_signal
from ucxdiag.explain.frames import parse_frame, trace_for
from ucxdiag.explain.matching import Matcher, parse_settings

_OPEN_MPI_PROCESS = re.compile(r"\[([\w.-]{1,80}:\d+)\] ")
_MOST_MESSAGES, _MOST_SETTINGS, _MOST_TRACES, _MOST_FRAMES = 4, 2000, 128, 120


class Parser:
    def __init__(self) -> None:
        self.log = Log()
        self._matcher = Matcher()
        self._order = 0

    def feed(self, line: Line) -> None:
        self._order += 1
        frame = parse_frame(line)
        if frame:
            self._add_frame(frame)
        signal, detail = parse_signal(line), is_detail(line)
        if signal:
            self._open_trace(line, signal)
        elif detail:
            self._add_detail(line)
        # A piece of an overlong line may hold a frame and a message.
        only_context = bool(signal or detail or (frame and len(line.text) < 1000))
        for name, matched in self._matcher.matches(line.text, only_context=only_context):
            self._add(name, line, matched)
        if not only_context:
            self._add_settings(line)

    def _add(self, name: str, line: Line, matched: str = "") -> None:
        message = self.log.latest[name] = Message(line, self._order, matched)
        kept = self.log.messages.setdefault(name, [])
        if len(kept) < _MOST_MESSAGES and all(matched != other.matched for other in kept):
            kept.append(message)

    def _add_settings(self, line: Line) -> None:
        if len(self.log.settings) <= _MOST_SETTINGS:
            for name, value in parse_settings(line.text).items():
                self.log.settings[name] = value, line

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
            signals = [Signal("SIGSEGV", [line])]
            self._open_trace(line, signals[0])
        add_detail(signals[-1], line)

    def _add_frame(self, frame: Frame) -> None:
        trace = trace_for(frame, self._traces_of(frame.line)) or self._open_trace(frame.line, None)
        if len(trace.frames) >= _MOST_FRAMES:
            # The outermost frames show an exit in progress, so it is the middle that goes.
            del trace.frames[_MOST_FRAMES // 2]
        trace.frames.append(frame)


def _process(line: Line) -> str:
    # Where two ranks' lines collide, the text belongs to the last label.
    labels = _OPEN_MPI_PROCESS.findall(line.text) or [line.rank]
    return f"{line.file} {labels[-1]}"
