"""Turning lines into the events of a Log."""

import re

from ucxdiag.explain.blocks import HelpTexts, McaParameters, Notes, ProtocolTables
from ucxdiag.explain.complaints import LIBRARY_ERRORS
from ucxdiag.explain.events import Frame, Line, Log, Message, Signal, Trace
from ucxdiag.explain.fatal_signals import add_detail, is_detail, parse_signal
from ucxdiag.explain.frames import find_trace, parse_frame
from ucxdiag.explain.knowledge import MESSAGES
from ucxdiag.explain.matching import Match, Matcher
from ucxdiag.explain.own_reports import OwnReports
from ucxdiag.explain.variables import parse_settings
from ucxdiag.explain.versions import parse_versions

_OPEN_MPI_PROCESS = re.compile(r"\[([\w.-]{1,80}:\d+)\] ")
_FATAL_MESSAGES = (
    "exception",
    "segfault",
    "oom-killed",
    "host-no-memory",
    "gpu-no-memory",
    "time-limit",
)
_NOTICES = frozenset({*MESSAGES.warnings, *MESSAGES.harmless})
_DOUBTFUL = ("trouble", "library-trouble")
_MAX_MESSAGES, _MAX_RELEASES, _MAX_SETTINGS, _MAX_TRACES, _MAX_FRAMES = 4, 4, 2000, 128, 120


class Parser:
    """Builds a Log from the lines of all of a job's files."""

    def __init__(self) -> None:
        self.log = Log()
        self._matcher = Matcher()
        self._own_reports = OwnReports()
        self._notes = Notes()
        self._order = 0
        #: Deaths are tracked by file, because lines of different files have no order in time.
        self._files_with_a_death: set[str] = set()
        self._tables, self._help_texts, self._parameters = (
            ProtocolTables(),
            HelpTexts(),
            McaParameters(),
        )

    def feed(self, line: Line) -> None:
        """Add the events in one line to the log."""
        self._order += 1
        self.log.ends[line.file] = self._order
        if self._own_reports.includes(line) or self._parameters.is_description(line):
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
            self._tables.add_title(line.text), only_context=only_context
        )
        if self._notes.continues(line) or self._help_texts.is_in_notice(_NOTICES):
            # The rest of a notice only explains it.
            matches = [match for match in matches if match.name not in _DOUBTFUL]
        for match in self._drop_aftermath(matches, line.file):
            self._add(match, line)
        if text := self._help_texts.feed(line, {match.name for match in matches}):
            self._add_help_text(*text)
        if not only_context:
            self._add_settings(line)
        self._add_versions(line)

    def record_own_report(self) -> None:
        """Add the status of the last ucxdiag report in the log, if there was one."""
        if self._own_reports.verdict:
            status, line = self._own_reports.verdict
            self._add(Match("own-no-go" if status == "critical" else "own-report"), line)

    def _add_help_text(self, lines: list[Line], names: set[str]) -> None:
        """Count an unknown help text as a complaint of MPI's, unless it calls itself a warning."""
        known = names & {*MESSAGES.errors, *MESSAGES.warnings, *MESSAGES.harmless, "ended"}
        warns = any("warning" in line.text.lower() for line in lines)
        if names & {"trouble", "error"} and not (known or warns):
            self._add(Match("help-text"), lines[0])

    def _drop_aftermath(self, matches: list[Match], file: str) -> list[Match]:
        """Leave out the errors that a rank prints only because another process has died."""
        names = {match.name for match in matches if not match.is_only_warning}
        if file in self._files_with_a_death and not names.isdisjoint(MESSAGES.aftermath):
            ignored = (*MESSAGES.aftermath, *LIBRARY_ERRORS)
            return [match for match in matches if match.name not in ignored]
        died = not names.isdisjoint(_FATAL_MESSAGES) or {"ucx-error", "assertion"} <= names
        if died and names.isdisjoint(MESSAGES.aftermath):
            self._files_with_a_death.add(file)
        return matches

    def _add(self, match: Match, line: Line) -> None:
        message = Message(line, self._order, match.matched, match.is_only_warning)
        self.log.latest[match.name] = message
        kept = self.log.messages.setdefault(match.name, [])
        is_repeat = any(
            (other.matched, other.is_only_warning) == (match.matched, match.is_only_warning)
            for other in kept
        )
        is_first_error = not match.is_only_warning and all(other.is_only_warning for other in kept)
        if not is_repeat and (len(kept) < _MAX_MESSAGES or is_first_error):
            kept.append(message)

    def _add_settings(self, line: Line) -> None:
        if len(self.log.settings) <= _MAX_SETTINGS:
            for name, value in parse_settings(line.text).items():
                self.log.settings[name] = value, line

    def _add_versions(self, line: Line) -> None:
        for software, release in parse_versions(line.text):
            shown = self.log.versions.setdefault(software, set())
            if len(shown) < _MAX_RELEASES:
                shown.add(release)

    def _open_trace(self, line: Line, signal: Signal | None) -> Trace:
        trace = Trace(self._order, _identify_process(line), signal)
        self.log.traces.append(trace)
        if len(self.log.traces) > _MAX_TRACES:
            # The first crashes and the latest are kept.
            del self.log.traces[_MAX_TRACES // 2]
        return trace

    def _find_process_traces(self, line: Line) -> list[Trace]:
        process = _identify_process(line)
        return [trace for trace in self.log.traces if trace.process == process]

    def _add_detail(self, line: Line) -> None:
        signals = [trace.signal for trace in self._find_process_traces(line) if trace.signal]
        if not signals:
            signals = [Signal("SIGSEGV", [line])]
            self._open_trace(line, signals[0])
        add_detail(signals[-1], line)

    def _add_frame(self, frame: Frame) -> None:
        trace = find_trace(frame, self._find_process_traces(frame.line)) or self._open_trace(
            frame.line, None
        )
        if len(trace.frames) >= _MAX_FRAMES:
            # The outermost frames show an exit in progress, so it is the middle that goes.
            del trace.frames[_MAX_FRAMES // 2]
        trace.frames.append(frame)


def _identify_process(line: Line) -> str:
    # Where two ranks' lines collide, the text belongs to the last label.
    labels = _OPEN_MPI_PROCESS.findall(line.text) or [line.rank]
    return f"{line.file} {labels[-1]}"
