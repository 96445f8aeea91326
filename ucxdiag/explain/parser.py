"""Turning lines into the events of a Log."""

import re

from ucxdiag.explain.blocks import HelpTexts, Parameters, Tables
from ucxdiag.explain.complaints import SPEAKERS
from ucxdiag.explain.events import Frame, Line, Log, Message, Signal, Trace
from ucxdiag.explain.fatal_signals import add_detail, is_detail, parse_signal
from ucxdiag.explain.frames import parse_frame, trace_for
from ucxdiag.explain.knowledge import MESSAGES
from ucxdiag.explain.matching import Match, Matcher
from ucxdiag.explain.own_reports import OwnReports
from ucxdiag.explain.variables import parse_settings

_OPEN_MPI_PROCESS = re.compile(r"\[([\w.-]{1,80}:\d+)\] ")
_DEATHS = ("exception", "segfault", "oom-killed", "host-no-memory", "gpu-no-memory", "time-limit")
_MOST_MESSAGES, _MOST_SETTINGS, _MOST_TRACES, _MOST_FRAMES = 4, 2000, 128, 120


class Parser:
    def __init__(self) -> None:
        self.log = Log()
        self._matcher = Matcher()
        self._own_reports = OwnReports()
        self._order = 0
        #: Nothing orders the lines of different files in time.
        self._files_with_a_death: set[str] = set()
        self._tables, self._help_texts, self._parameters = Tables(), HelpTexts(), Parameters()

    def feed(self, line: Line) -> None:
        self._order += 1
        self.log.ends[line.file] = self._order
        if self._own_reports.holds(line) or self._parameters.describes(line):
            return
        frame = parse_frame(line)
        if frame:
            self._add_frame(frame)
        signal, detail = parse_signal(line), is_detail(line)
        if signal:
            self._open_trace(line, signal)
            self._files_with_a_death.add(line.file)
        elif detail:
            self._add_detail(line)
        # A piece of an overlong line may hold a frame and a message, and so may gdb's arguments.
        bare_frame = frame and len(line.text) < 1000 and '"Assertion `' not in line.text
        only_context = bool(signal or detail or bare_frame)
        matches = self._matcher.matches(
            self._tables.with_title(line.text), only_context=only_context
        )
        for match in self._without_aftermath(matches, line.file):
            self._add(match, line)
        if text := self._help_texts.closed_by(line, {match.name for match in matches}):
            self._note_help_text(*text)
        if not only_context:
            self._add_settings(line)

    def note_own_report(self) -> None:
        if self._own_reports.verdict:
            status, line = self._own_reports.verdict
            self._add(Match("own-no-go" if status == "critical" else "own-report"), line)

    def _note_help_text(self, lines: list[Line], names: set[str]) -> None:
        """One that no pattern knows is a complaint of MPI's, unless it calls itself a warning."""
        known = names & {*MESSAGES.errors, *MESSAGES.warnings, *MESSAGES.harmless, "ended"}
        warns = any("warning" in line.text.lower() for line in lines)
        if names & {"trouble", "error"} and not (known or warns):
            self._add(Match("help-text"), lines[0])

    def _without_aftermath(self, matches: list[Match], file: str) -> list[Match]:
        names = {match.name for match in matches if not match.mild}
        if file in self._files_with_a_death and not names.isdisjoint(MESSAGES.aftermath):
            return [one for one in matches if one.name not in (*MESSAGES.aftermath, *SPEAKERS)]
        died = not names.isdisjoint(_DEATHS) or {"ucx-error", "assertion"} <= names
        if died and names.isdisjoint(MESSAGES.aftermath):
            self._files_with_a_death.add(file)
        return matches

    def _add(self, match: Match, line: Line) -> None:
        message = self.log.latest[match.name] = Message(line, self._order, *match[1:])
        kept = self.log.messages.setdefault(match.name, [])
        room = len(kept) < _MOST_MESSAGES or all(other.mild > match.mild for other in kept)
        if room and all(message[2:] != other[2:] for other in kept):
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
